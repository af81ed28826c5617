"""From `Events` to the arrays of the compiled passes, and the defaults that follow the data."""

import weakref
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayestpp.data import Events
from bayestpp.models.lag_by import Covariate, design_of, event_periods
from bayestpp.models.periodic import Repeat, rhythm_of
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.mocha.timeline import Timeline, build_timeline
from bayestpp.numerics.ragged import cells_of
from bayestpp.numerics.streams import Streams, build_streams, with_periods
from bayestpp.numerics.trend import time_shares

MAX_STEPS = 512
FLAT = np.zeros(1)  # The knots of a constant baseline.

# Events never change, so their last layout is kept for as long as they live.
_LAYOUTS: weakref.WeakKeyDictionary[Events, Streams] = weakref.WeakKeyDictionary()
_EXTENDED: weakref.WeakKeyDictionary[Events, tuple[tuple, Streams]] = weakref.WeakKeyDictionary()
_TIMELINES: weakref.WeakKeyDictionary[Events, Timeline] = weakref.WeakKeyDictionary()
_BATCHES: weakref.WeakKeyDictionary[Events, tuple[Ints, Events]] = weakref.WeakKeyDictionary()
_BURSTS: weakref.WeakKeyDictionary[Events, float] = weakref.WeakKeyDictionary()
_MARKED: weakref.WeakKeyDictionary[Events, Events] = weakref.WeakKeyDictionary()


def with_exogenous(events: Events, marked: np.ndarray) -> Events:
    """The events with these types as the exogenous ones. Repeated calls give the same object."""
    if np.array_equal(events.exogenous, marked):
        return events
    if events not in _MARKED or not np.array_equal(_MARKED[events].exogenous, marked):
        _MARKED[events] = replace(events, exogenous=marked)
    return _MARKED[events]


def streams_of(
    events: Events,
    knots: Floats,
    lag_by: tuple[Covariate, ...] = (),
    periodic: tuple[Repeat, ...] = (),
) -> Streams:
    """Lay out ``events`` for a trend with these knots, and for resolved settings."""
    if not (lag_by or periodic):
        return _plain_streams(events, knots)
    key = knots.tobytes(), lag_by, periodic
    if events not in _EXTENDED or _EXTENDED[events][0] != key:
        streams = _plain_streams(events, knots)._replace(
            design=design_of(lag_by, events), rhythm=rhythm_of(periodic, events)
        )
        if len(streams.design.periods):
            period = event_periods(lag_by, events)
            streams = with_periods(streams, events.time, events.offsets, period)
        _EXTENDED[events] = key, streams
    return _EXTENDED[events][1]


def _plain_streams(events: Events, knots: Floats) -> Streams:
    streams = _LAYOUTS.get(events)
    if streams is None or not np.array_equal(streams.knots, knots):
        streams = _LAYOUTS[events] = build_streams(
            events.time,
            events.offsets,
            events.scored,
            events.intervals,
            events.halved,
            events.resolution,
            events.phase,
            events.exogenous,
            knots,
        )
    return streams


def timeline_of(events: Events) -> Timeline:
    """Lay out ``events`` for MOCHA."""
    if events not in _TIMELINES:
        _TIMELINES[events] = build_timeline(
            events.time,
            events.offsets,
            events.scored,
            events.intervals,
            events.resolution,
            events.phase,
        )
    return _TIMELINES[events]


def minibatch(events: Events, batch: Ints) -> Events:
    """The sequences at these positions. A guide and its model get the same object."""
    if np.array_equal(batch, np.arange(len(events.sequences))):
        return events
    last = _BATCHES.get(events)
    if last is None or not np.array_equal(last[0], batch):
        last = _BATCHES[events] = batch.copy(), events.take(batch)
    return last[1]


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
    types, sizes = len(events.types), np.diff(events.offsets)
    steps = int(
        np.clip(
            np.sqrt(events.counts[~events.exogenous].mean()),
            4,
            32 if len(events.sequences) > 3 else 128,
        )
    )
    half = np.repeat(
        (2 * np.arange(types)[:, None] + np.arange(sizes.shape[1]) % 2).ravel(), sizes.ravel()
    )
    cell = (half * MAX_STEPS + np.searchsorted(finest[1:], events.time, side="right"))[
        events.scored
    ]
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
