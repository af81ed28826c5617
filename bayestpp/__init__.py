"""Bayesian point processes: what triggers what, how much later, and how sure."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayestpp.data import Events, flight_times, load_flights, read_events
    from bayestpp.exceptions import (
        BayestppWarning,
        ConvergenceWarning,
        DataWarning,
        LagRangeWarning,
    )
    from bayestpp.inference.kernel import HawkesKernel
    from bayestpp.inference.variational.elbo import ProfileELBO
    from bayestpp.inference.variational.guide import HawkesGuide
    from bayestpp.models.delayed_hawkes import DelayedHawkes
    from bayestpp.models.mocha.mocha import Mocha
    from bayestpp.models.process import HawkesProcess
    from bayestpp.results.fit import Fit

# Names are imported on first use, so that `bayestpp --help` need not wait for torch.
_HOMES = {
    "BayestppWarning": "exceptions",
    "ConvergenceWarning": "exceptions",
    "DataWarning": "exceptions",
    "DelayedHawkes": "models.delayed_hawkes",
    "Events": "data",
    "Fit": "results.fit",
    "HawkesGuide": "inference.variational.guide",
    "ProfileELBO": "inference.variational.elbo",
    "HawkesKernel": "inference.kernel",
    "HawkesProcess": "models.process",
    "LagRangeWarning": "exceptions",
    "Mocha": "models.mocha.mocha",
    "flight_times": "data",
    "load_flights": "data",
    "read_events": "data",
}
__all__ = [
    "BayestppWarning",
    "ConvergenceWarning",
    "DataWarning",
    "DelayedHawkes",
    "Events",
    "Fit",
    "HawkesGuide",
    "HawkesKernel",
    "HawkesProcess",
    "LagRangeWarning",
    "Mocha",
    "ProfileELBO",
    "flight_times",
    "load_flights",
    "read_events",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("bayestpp")
    if name not in _HOMES:
        raise AttributeError(f"module 'bayestpp' has no attribute {name!r}")
    return getattr(import_module(f"bayestpp.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
