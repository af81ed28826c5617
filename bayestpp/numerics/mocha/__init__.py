"""MOCHA's intensity as functions of arrays and tensors."""
