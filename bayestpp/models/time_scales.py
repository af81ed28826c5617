"""The defaults that follow the data's time scale: the longest lag, bursts and the trend's knots."""

import weakref
from collections.abc import Sequence

import numpy as np

from bayestpp.data import Events
from bayestpp.models.layout import FLAT
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.ragged import cells_of
from bayestpp.numerics.trend import time_shares

MAX_STEPS = 512
_BURSTS: weakref.WeakKeyDictionary[Events, float] = weakref.WeakKeyDictionary()


def default_max_lag(events: Events) -> float:
    """Ten mean gaps between events of one type, at most a quarter of the mean window."""
    gap = events.exposure * len(events.types) / max(len(events), 1)
    lag = min(10 * gap, float(events.duration.mean()) / 4)
    return max(lag, 4 * float(events.resolution.max())) or 1.0


def burstiness(events: Events) -> float:
    """In logs and less 1, how much shorter the short gaps are than steady events' would be."""
    if events not in _BURSTS:
        some = events.take(np.arange(0, len(events.sequences), 1 + len(events) // 50_000))
        gaps = np.diff(some.recorded[some.order])[
            np.diff(cells_of(some.offsets)[1][some.order]) == 0
        ]
        gaps = gaps[gaps > 1e-6 * events.resolution.max()]
        ratio = 0.05 * gaps.mean() / np.quantile(gaps, 0.05) if len(gaps) >= 100 else 1.0
        _BURSTS[events] = max(float(np.log(ratio)) - 1, 0.0)
    return _BURSTS[events]


def even_knots(steps: int, end: float) -> Floats:
    """The starts of equal steps over ``[0, end]``."""
    return np.linspace(0, end, steps, endpoint=False)


def place_knots(events: Events, knots: int | Sequence[float] | None) -> Floats:
    """The starts of the trend's steps: half follow the events, and half are spread evenly."""
    if knots is not None and not isinstance(knots, int):
        return np.array(knots, dtype=np.float64)
    end, times = float(events.duration.max()), events.time[events.scored]
    if end == 0 or len(times) == 0:
        return FLAT
    sample = np.sort(times[:: 1 + len(times) // 8192])
    share = (sample / end + (np.arange(len(sample)) + 0.5) / len(sample)) / 2
    curve = np.r_[0, share, 1], np.r_[0, sample, end]
    steps = knots or _count_steps(events, np.interp(np.arange(MAX_STEPS) / MAX_STEPS, *curve))
    starts = np.interp(np.arange(steps) / steps, *curve)
    tick = events.resolution.min()
    if tick > 0:  # A step shorter than a tick could not be seen.
        starts = np.floor(starts / tick + 0.499) * tick
    return np.unique(starts[starts < end])


def _count_steps(events: Events, finest: Floats) -> int:
    """Enough steps for a smooth trend, and more while finer detail repeats between sequences.

    Clusters of triggered events do not repeat, so they are not mistaken for detail.
    """
    types, (kind, sequence) = len(events.types), cells_of(events.offsets)
    most = 32 if len(events.sequences) > 3 else 128
    steps = int(np.clip(np.sqrt(events.counts[~events.exogenous].mean()), 4, most))
    step = np.searchsorted(finest[1:], events.time, side="right")
    cell = ((2 * kind + sequence % 2) * MAX_STEPS + step)[events.scored]
    counts = np.bincount(cell, minlength=2 * types * MAX_STEPS).reshape(types, 2, MAX_STEPS)
    time = time_shares(finest, events.duration)
    while len(time) > steps / 2:
        both, whole = counts[..., ::2] + counts[..., 1::2], time[::2] + time[1::2]
        share = np.divide(time[::2], whole, out=np.zeros_like(whole), where=whole > 0)
        # Where rates within a pair of steps differ, both halves of the data lean the same way.
        lean = (counts[..., ::2] - share * both) / np.sqrt(both + 1)
        agreement = lean[:, 0] * lean[:, 1]
        if agreement.sum() > 4 * np.sqrt(np.square(agreement).sum()):
            return min(2 * len(time), MAX_STEPS)
        counts, time = both, whole
    return steps
