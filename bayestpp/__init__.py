"""Bayesian point processes: what triggers what, how much later, and how sure."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayestpp.data import (
        Events,
        Records,
        fall_starts,
        flight_times,
        from_tick,
        level_rises,
        load_flights,
        mimic_lab_records,
        mimic_sepsis_records,
        oxcgrt_records,
        read_easytpp,
        read_events,
        read_mimic_labs,
        read_mimic_sepsis,
        read_oxcgrt,
        rising_spells,
        threshold_crossings,
        threshold_spells,
        to_tick,
    )
    from bayestpp.exceptions import (
        BayestppWarning,
        ConvergenceWarning,
        DataWarning,
        ExplosionWarning,
        InterruptWarning,
        LagRangeWarning,
        StorageWarning,
    )
    from bayestpp.inference.kernel import HawkesKernel
    from bayestpp.inference.variational.elbo import ProfileELBO
    from bayestpp.inference.variational.guide import HawkesGuide
    from bayestpp.models.delayed_hawkes import DelayedHawkes
    from bayestpp.models.mocha.mocha import Mocha
    from bayestpp.models.process import HawkesProcess
    from bayestpp.results.fit import Fit
    from bayestpp.results.loading import load

# Names are imported on first use, so that `bayestpp --help` need not wait for torch.
_HOMES = {
    "BayestppWarning": "exceptions",
    "ConvergenceWarning": "exceptions",
    "DataWarning": "exceptions",
    "DelayedHawkes": "models.delayed_hawkes",
    "Events": "data",
    "ExplosionWarning": "exceptions",
    "Fit": "results.fit",
    "HawkesGuide": "inference.variational.guide",
    "ProfileELBO": "inference.variational.elbo",
    "HawkesKernel": "inference.kernel",
    "HawkesProcess": "models.process",
    "InterruptWarning": "exceptions",
    "LagRangeWarning": "exceptions",
    "Mocha": "models.mocha.mocha",
    "Records": "data",
    "fall_starts": "data",
    "flight_times": "data",
    "from_tick": "data",
    "level_rises": "data",
    "StorageWarning": "exceptions",
    "load": "results.loading",
    "load_flights": "data",
    "mimic_lab_records": "data",
    "mimic_sepsis_records": "data",
    "oxcgrt_records": "data",
    "read_easytpp": "data",
    "read_events": "data",
    "read_mimic_labs": "data",
    "read_mimic_sepsis": "data",
    "read_oxcgrt": "data",
    "rising_spells": "data",
    "threshold_crossings": "data",
    "threshold_spells": "data",
    "to_tick": "data",
}
__all__ = [
    "BayestppWarning",
    "ConvergenceWarning",
    "DataWarning",
    "DelayedHawkes",
    "Events",
    "ExplosionWarning",
    "Fit",
    "HawkesGuide",
    "HawkesKernel",
    "HawkesProcess",
    "InterruptWarning",
    "LagRangeWarning",
    "Mocha",
    "ProfileELBO",
    "Records",
    "StorageWarning",
    "fall_starts",
    "flight_times",
    "from_tick",
    "level_rises",
    "load",
    "load_flights",
    "mimic_lab_records",
    "mimic_sepsis_records",
    "oxcgrt_records",
    "read_easytpp",
    "read_events",
    "read_mimic_labs",
    "read_mimic_sepsis",
    "read_oxcgrt",
    "rising_spells",
    "threshold_crossings",
    "threshold_spells",
    "to_tick",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("bayestpp")
    if name not in _HOMES:
        raise AttributeError(f"module 'bayestpp' has no attribute {name!r}")
    return getattr(import_module(f"bayestpp.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
