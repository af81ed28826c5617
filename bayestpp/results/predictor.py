"""Predictions, attributions and checks, written once for both models."""

from bayestpp.results.posterior import Posterior


class Predictor(Posterior):
    """The part of a `Fit` that is put to work on events."""
