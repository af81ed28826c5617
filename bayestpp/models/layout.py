"""From `Events` to the arrays of the compiled passes."""

import weakref
from dataclasses import replace

import numpy as np

from bayestpp.data import Events
from bayestpp.models.lag_by import Covariate, design_of, event_periods
from bayestpp.models.periodic import Repeat, rhythm_of
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.mocha.timeline import Timeline, build_timeline
from bayestpp.numerics.streams import Streams, build_streams, with_periods

FLAT = np.zeros(1)  # The knots of a constant baseline.

# Events never change, so their last layout is kept for as long as they live.
_LAYOUTS: weakref.WeakKeyDictionary[Events, Streams] = weakref.WeakKeyDictionary()
_EXTENDED: weakref.WeakKeyDictionary[Events, tuple[tuple, Streams]] = weakref.WeakKeyDictionary()
_TIMELINES: weakref.WeakKeyDictionary[Events, Timeline] = weakref.WeakKeyDictionary()
_BATCHES: weakref.WeakKeyDictionary[Events, tuple[Ints, Events]] = weakref.WeakKeyDictionary()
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
