"""The times that a user asks about, as times since each window's start."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayestpp import limits
from bayestpp.data import Events
from bayestpp.data.units import convert
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.results.inference_data import coordinate

_DEFAULT_TIMES = 25


class Grid(NamedTuple):
    """Each sequence at each of some times, flattened."""

    sequence: Ints
    time: Floats
    coordinates: dict[str, Any]

    def labelled(self, values: np.ndarray, **others: Any) -> xr.DataArray:
        """Values by moment, with further dimensions named and labelled by keywords."""
        shape = self.coordinates["observed"][1].shape
        dimensions = ("sequence", "time", *others)
        return xr.DataArray(
            values.reshape(*shape, *values.shape[1:]), self.coordinates | others, dimensions
        )


def check_size(size: float, fewer: str) -> None:
    """Refuse a result by sequence that has too many values."""
    limits.check_values(size, f"Ask for fewer {fewer}, or for fewer sequences with events.select.")


def time_grid(
    events: Events, unit: str | None, at: Any, since_start: bool, values_each: int
) -> Grid:
    """Read ``at`` on the clock of ``events``, as `Fit.graph` says, and give it in ``unit``."""
    if at is None:
        at, since_start = np.linspace(0, events.duration.max(), _DEFAULT_TIMES), True
    check_size(len(events.sequences) * np.size(at) * values_each, "times")
    labels, time = events.since_start(at, since_start)
    coordinates = {
        "sequence": coordinate(events.sequences),
        "time": labels.rename("time"),
        "observed": (("sequence", "time"), (time >= 0) & (time <= events.duration[:, None])),
    }
    time = convert(time, events.unit, unit) if events.unit and unit else time
    return Grid(np.repeat(np.arange(len(time)), len(labels)), time.ravel(), coordinates)
