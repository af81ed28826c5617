"""The nested lists of the library tick, in both directions."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayestpp.data.events import Events
from bayestpp.data.labels import as_index
from bayestpp.exceptions import DataWarning


def from_tick(
    realizations: Sequence,
    end_times: ArrayLike | None = None,
    *,
    types: Iterable | None = None,
    **options: Any,
) -> Events:
    """Build events from realizations, as tick's learners take them.

    Parameters
    ----------
    realizations : list of list of numpy.ndarray
        ``realizations[s][d]`` holds the times of type d in sequence s. One sequence may be given
        without the outer list.
    end_times : float or array, optional
        The ends of the windows, which open at 0. By default each sequence's last event.
    types : iterable, optional
        Labels for the types, which are otherwise numbered from 0.
    **options
        Keywords of `Events.from_frame`, such as ``unit``.
    """
    shape = "realizations must be a list with, for each sequence, one array of times for each type."
    if not len(realizations) or not all(hasattr(item, "__len__") for item in realizations):
        raise ValueError(shape)
    if all(np.isscalar(time) for item in realizations for time in item[:1]):
        realizations = [realizations]
    cells = [np.asarray(times, dtype=float) for sequence in realizations for times in sequence]
    if len(set(map(len, realizations))) > 1 or any(times.ndim != 1 for times in cells):
        raise ValueError(shape)
    count, width = len(realizations), len(realizations[0])
    labels = as_index(range(width) if types is None else types)
    if len(labels) != width:
        raise ValueError(f"types has {len(labels)} labels, but each sequence has {width} arrays.")
    if end_times is not None and np.size(end_times) not in (1, count):
        raise ValueError(f"end_times has {np.size(end_times)} values for {count} sequences.")
    sequence, type_code = np.divmod(np.repeat(np.arange(len(cells)), [*map(len, cells)]), width)
    frame = pd.DataFrame(
        {"sequence": sequence, "time": np.concatenate(cells), "type": labels[type_code]}
    )
    end = None if end_times is None else pd.Series(np.full(count, end_times, dtype=float))
    window = {"start": pd.Series(np.zeros(count)), "end": end}
    return Events.from_frame(frame, types=labels, **window | options)


def to_tick(events: Events) -> tuple[list[list[np.ndarray]], np.ndarray]:
    """Return the realizations and their ``end_times``, as tick's learners take them.

    Times count from each window's start, and types come in the order of ``events.types``. tick
    takes times as exact and every type as always at risk. It has no history, so events before a
    window's start are left out, with a `DataWarning`.
    """
    if early := np.count_nonzero(events.time < 0):
        warnings.warn(
            f"tick has no history, so the events before their windows ({early:,}) are left out.",
            DataWarning,
            stacklevel=2,
        )
    realizations = []
    for first, last in zip(events.offsets.T[:-1], events.offsets.T[1:], strict=True):
        cells = [events.time[a:b] for a, b in zip(first, last, strict=True)]
        realizations.append([times[times >= 0] for times in cells])
    return realizations, events.duration.copy()
