"""Bayesian point processes: what triggers what, how much later, and how sure."""
