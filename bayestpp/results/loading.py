"""Open a saved fit, as the class that suits its model."""

import os
from typing import Any

from bayestpp.models.mocha.mocha import Mocha
from bayestpp.models.model import Model
from bayestpp.results.fit import Fit
from bayestpp.results.hawkes_fit import HawkesFit
from bayestpp.results.mocha_fit import MochaFit
from bayestpp.results.storage import files


def load(path: str | os.PathLike) -> Any:
    """Read the fit that `Fit.save` wrote. Nothing in the file is run as code.

    Returns
    -------
    Fit
        It has the same events, model and draws, and so gives the same answers.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, not a saved fit, or of a newer format.
    """
    return files.read(path, _fit_of)


def _fit_of(model: Model, *rest: Any) -> Fit:
    return (MochaFit if isinstance(model, Mocha) else HawkesFit)(model, *rest)
