"""The times that a user asks about, as times since each window's start."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayestpp.data import Events
from bayestpp.data.times import is_numeric
from bayestpp.data.units import convert
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.results.inference_data import coordinate

MAX_VALUES = 200_000_000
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


def time_grid(
    events: Events, unit: str | None, at: Any, since_start: bool, values_each: int
) -> Grid:
    """Read ``at`` on the clock of ``events``, as `Fit.graph` says, and give it in ``unit``."""
    if at is None:
        at, since_start = np.linspace(0, events.duration.max(), _DEFAULT_TIMES), True
    labels = pd.Index(at if np.ndim(at) else [at])
    size = len(events.sequences) * len(labels) * values_each
    if size > MAX_VALUES:
        raise ValueError(
            f"The result would have {size:,} values, and the limit is {MAX_VALUES:,}. "
            "Ask for fewer times, or for fewer sequences with events.select."
        )
    try:
        if not (pd.api.types.is_numeric_dtype(labels) or isinstance(labels, pd.TimedeltaIndex)):
            labels = pd.DatetimeIndex(labels)
        time = _since_start(events, labels, since_start)
    except (TypeError, ValueError, KeyError):
        time = np.full(1, np.nan)
    if not (np.isfinite(time).all() and len(labels)):
        dated = "date-times like the events', or times since the start"
        raise ValueError(
            f"at must be one or more {'numbers' if is_numeric(events.origin) else dated}; got "
            f"{at!r}."
        )
    time = np.broadcast_to(time, (len(events.sequences), len(labels)))
    coordinates = {
        "sequence": coordinate(events.sequences),
        "time": labels.rename("time"),
        "observed": (("sequence", "time"), (time >= 0) & (time <= events.duration[:, None])),
    }
    time = convert(time, events.unit, unit) if events.unit and unit else time
    return Grid(np.repeat(np.arange(len(time)), len(labels)), time.ravel(), coordinates)


def _since_start(events: Events, labels: pd.Index, already: bool) -> Floats:
    if is_numeric(labels):
        absolute = is_numeric(events.origin) and not already
        return labels.to_numpy(np.float64) - (events.origin.to_numpy()[:, None] if absolute else 0)
    spans = (
        [labels]
        if isinstance(labels, pd.TimedeltaIndex)
        else [labels - start for start in events.origin]
    )
    return convert(
        np.array([span / pd.Timedelta(1, "s") for span in spans]), "s", events.unit or ""
    )
