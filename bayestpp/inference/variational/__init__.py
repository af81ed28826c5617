"""Guides, the Transformer encoder, the ELBO, and the SVI loop."""
