"""Pyro programs and their distributions."""
