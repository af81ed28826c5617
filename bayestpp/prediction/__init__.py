"""Predictions, attributions and checks, written against the `Outlook` that each model gives."""
