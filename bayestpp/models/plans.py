"""From `Events` to the plans that the simulators follow."""

from dataclasses import replace

import numpy as np

from bayestpp.data import Events, Intervals
from bayestpp.data.risk import clipped
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.prediction.plan import NO_TYPE, Forced, Plan
from bayestpp.numerics.ragged import cells_of, last_at_most, ranges


def known_by(events: Events, time: Floats) -> Floats:
    """``[row, type]``: the latest start of a tick whose event is recorded by each time."""
    return time[:, None] - events.shift + 1e-6 * events.resolution


def tick_ends(events: Events, sequence: Ints, time: Floats) -> Floats:
    """``[row, type]``: the true time up to which the records at each ``time`` reach."""
    tick = events.resolution
    if not tick.any():
        return np.repeat(time[:, None], len(tick), axis=1)
    phase, known = events.phase.T[sequence], known_by(events, time)
    count = np.floor((known - phase) / np.where(tick > 0, tick, 1.0))
    return np.where(tick > 0, phase + (count + 1) * tick, known)


def force(
    origins: int, origin: Ints, time: Floats, kind: Ints, key: Ints, arms: Ints | int = -1
) -> Forced:
    """Events that are given, by default in every arm."""
    order = np.lexsort((time, origin))
    offsets = np.searchsorted(origin[order], np.arange(origins + 1))
    return Forced(offsets, time[order], kind[order], key[order], np.full(len(key), arms)[order])


def make_plan(
    sequence: Ints,
    known: Floats,
    intervals: Intervals,
    single: np.ndarray,
    most: float,
    forced: Forced | None = None,
) -> Plan:
    """A plan with one arm, whose paths span each origin's ``intervals``."""
    origin, none = cells_of(intervals.offsets)[1], np.empty(0, np.int64)
    start, end = np.full(len(sequence), np.inf), np.full(len(sequence), -np.inf)
    np.minimum.at(start, origin, intervals.low)
    np.maximum.at(end, origin, intervals.high)
    low, high, offsets = map(np.array, intervals)
    return Plan(
        sequence=np.array(sequence, dtype=np.int64),
        known=np.ascontiguousarray(known),
        start=np.where(start < end, start, 0.0),
        end=np.where(start < end, end, 0.0),
        low=low,
        high=high,
        offsets=np.ascontiguousarray(offsets),
        single=np.array(single),
        forced=forced or force(len(sequence), none, np.empty(0), none, none),
        arms=1,
        stop=NO_TYPE,
        most=int(most),
    )


def replica_plan(events: Events, most: int) -> Plan:
    """Draw the scored events again, given the history, the exogenous events and who is at risk."""
    (kind, sequence), (low, high) = cells_of(events.offsets), events.bounds
    first = np.maximum(events.opens, 0.0 if events.has_start else 1e-300).clip(max=1e300)
    known = np.repeat(np.nextafter(first, -np.inf)[:, None], len(events.types), axis=1)
    given = np.flatnonzero(events.exogenous[kind] & (events.time > known[sequence, kind]))
    forced = force(len(known), sequence[given], events.time[given], kind[given], given)
    barred = events.exogenous[:, None] | (events.first_times() <= known.T)
    # Spells that an event ended stay as they were, and any number of events may fall in them.
    spells = replace(events, once=events.once & False).intervals
    intervals = clipped(spells, low, np.where(barred, low, high))
    return make_plan(np.arange(len(known)), known, intervals, events.once, most, forced)


def force_ahead(events: Events, sequence: Ints, after: Floats, up_to: Floats) -> Forced:
    """The observed events within each ``[origin, type]`` range of times."""
    search, kind = last_at_most(events.time, events.offsets), np.arange(len(events.types))
    first = events.offsets.T[sequence]
    start, stop = (
        np.maximum(search(kind, sequence[:, None], time) + 1, first) for time in (after, up_to)
    )
    stop = np.maximum(start, stop)
    rows = ranges(start.ravel(), stop.ravel())
    origin, own = np.divmod(np.arange(start.size).repeat((stop - start).ravel()), len(kind))
    return force(len(sequence), origin, events.time[rows], own, rows)


def _open_spells(events: Events) -> Intervals:
    """The at-risk intervals, where one that only the window's end cut short goes on for ever."""
    (low, high, offsets), window = events.spells, events.bounds[1]
    cell, tick = cells_of(offsets), events.resolution[:, None]
    margin = (0.01 * tick + 1e-9 * window)[cell]
    cut_short = (np.abs(high - window[cell]) <= tick[cell[0], 0] + margin) & (
        high >= events.duration[cell[1]] - margin
    )
    cut_short[events.closed[events.closed >= 0]] = False
    cut_short &= np.arange(len(low)) + 1 == offsets[cell[0], cell[1] + 1]
    return Intervals(low, np.where(cut_short, np.inf, high), offsets)


def at_risk_at(events: Events, sequence: Ints, time: Floats) -> np.ndarray:
    """Whether each type can occur from a ``[row, type]`` true time on."""
    if events.risk is None:
        return np.ones(time.shape, bool)
    (low, high, offsets), time = _open_spells(events), time + 0.01 * events.resolution
    row = last_at_most(low, offsets)(np.arange(time.shape[1]), sequence[:, None], time)
    return time < np.append(high, -np.inf)[row]


def spells_ahead(events: Events, start: Floats, end: Floats) -> Intervals:
    """The at-risk intervals between ``[sequence, type]`` times.

    Intervals that end in their type's event are outcomes, not plans. For those types, only the
    first that is open from the start on counts, if it opened within the window, and it lasts.
    """
    low, high, offsets = _open_spells(events)
    cell = cells_of(offsets)
    margin = 0.01 * events.resolution[cell[0]]
    first = start.T[cell] + margin < high
    first[1:] &= ~first[:-1] | (np.arange(len(low)) == offsets[cell])[1:]
    lasting = np.where(first & (low <= events.bounds[1][cell] + margin), np.inf, low)
    spells = Intervals(low, np.where(events.ends_spell[cell[0]], lasting, high), offsets)
    return clipped(spells, start.T, end.T)
