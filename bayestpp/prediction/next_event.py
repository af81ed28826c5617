"""The next event after each of some moments: by quadrature, or for one type by simulation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayestpp.data import Events
from bayestpp.data.grids import single_intervals
from bayestpp.data.risk import clipped
from bayestpp.models.plans import at_risk_at, force_ahead, known_by, make_plan, tick_ends
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.mocha.timeline import floor_to
from bayestpp.numerics.prediction.waiting import Waiting, take_steps
from bayestpp.prediction.filtering import JUST_BEFORE, Instants, follow
from bayestpp.prediction.outlook import Outlook, Own

_SCHEDULED_STEPS = 1000  # How far ahead a simulation reads a schedule: 50 of the mean waits.


class Question(NamedTuple):
    """What is asked at every origin."""

    wanted: np.ndarray
    """By type, whether its next event ends the wait."""
    relaying: np.ndarray
    """The types that can pass influence on to those. If there are any, futures are simulated."""
    shares: Floats
    first_step: float
    longest: float
    scheduled: bool
    """Whether later exogenous events are known."""
    paths: int
    events_each: float
    """About how many events a path has."""


class Origins(NamedTuple):
    """Moments from which to look ahead."""

    sequence: Ints
    time: Floats
    known: Floats
    start: Floats
    """``[origin, type]``: the true time from which a new event can come."""
    able: np.ndarray
    """``[origin, type]``: whether it can come at all."""


class Answer(NamedTuple):
    """By origin."""

    mean: Floats
    """Given that the event comes."""
    quantiles: Floats
    chance: Floats
    """``[origin, type]``."""


def make_origins(events: Events, sequence: Ints, time: Floats, at_end: bool) -> Origins:
    """Just after the records at some times, or else where the windows end."""
    known = known_by(events, time)
    start = events.bounds[1].T[sequence] if at_end else tick_ends(events, sequence, time)
    able = at_risk_at(events, sequence, start) & (events.first_times().T[sequence] > known)
    return Origins(sequence, time, known, start, able & ~events.exogenous)


def predict(
    outlook: Outlook,
    question: Question,
    sequence: Ints,
    time: Floats,
    at_end: bool,
    rng: np.random.Generator,
) -> Answer:
    """Answer at some instants, which are in order."""
    instants, types = Instants(outlook.events), len(question.wanted)
    position, inverse = np.unique(instants.find(sequence, time), return_inverse=True)
    parts = [Answer(np.empty(0), np.empty((0, len(question.shares))), np.empty((0, types)))]
    method: Callable[..., Answer] = _by_quadrature
    size = len(position) + 1
    if question.relaying.any():
        method, size = _by_simulation, outlook.origins_at_once(question.paths, question.events_each)
    for block in follow(outlook, instants):
        rows = block.holding(position)[1]
        for first in range(0, len(rows), size):
            some = rows[first : first + size]
            moments = instants.sequence[block.rows][some], instants.time[block.rows][some]
            origins = make_origins(outlook.events, *moments, at_end)
            parts.append(method(outlook, question, origins, block.own.take(some), rng))
    return Answer._make(np.concatenate(column)[inverse] for column in zip(*parts, strict=True))


def _whole_ticks(length: float, tick: float) -> float:
    return tick * np.ceil(length / tick - 1e-6) if tick else length


def _by_quadrature(
    outlook: Outlook, question: Question, origins: Origins, own: Own, _rng: np.random.Generator
) -> Answer:
    events, (sequence, time, known, start, able) = outlook.events, origins
    finest = np.where(question.wanted, events.resolution, np.inf).argmin()
    tick, able, count = float(events.resolution[finest]), able & question.wanted, len(time)
    known = np.where(events.exogenous & question.scheduled, np.inf, known)
    pending = outlook.pending(sequence, known, own.lags)
    # On a clock, the walk goes from one recorded time to another.
    first = floor_to(start[:, finest], tick, events.phase[finest, sequence]) + events.shift[finest]
    wait = first - tick - time
    state = Waiting(
        wait=wait,
        longest=np.minimum(question.longest, wait + _whole_ticks(question.longest, tick)),
        step=able.any(axis=1) * (tick or min(question.first_step, question.longest)),
        survival=np.full((count, outlook.particles), 1 / outlook.particles),
        level=own.level,
        shape=own.shape,
        chance=np.zeros(able.shape),
        moment=np.zeros(count),
        quantiles=np.full((count, len(question.shares)), np.inf),
    )
    reached = start.copy()
    while len(rows := np.flatnonzero(state.step)):
        low, wait, owner = reached[rows], state.wait[rows], sequence[rows]
        ends = tick_ends(events, owner, time[rows] + wait + state.step[rows] + JUST_BEFORE * tick)
        high = np.where(able[rows], np.maximum(ends, low), low)
        masses = outlook.background_over(owner, low, high), pending(rows, low, high)
        take_steps(state, rows, *masses, question.shares, tick)
        taken = state.wait[rows] > wait
        reached[rows[taken]] = high[taken]
    with np.errstate(invalid="ignore"):
        return Answer(state.moment / state.chance.sum(axis=1), state.quantiles, state.chance)


def _by_simulation(
    outlook: Outlook, question: Question, origins: Origins, own: Own, rng: np.random.Generator
) -> Answer:
    events, (sequence, time, known, start, able) = outlook.events, origins
    (stop,), count, paths = np.flatnonzero(question.wanted), len(time), question.paths
    able = able & (question.wanted | question.relaying) & able[:, [stop]]
    end = tick_ends(events, sequence, time + question.longest)[:, [stop]]
    end = np.minimum(
        end, start[:, [stop]] + _whole_ticks(question.longest, events.resolution[stop])
    )
    whole = single_intervals(start.T, np.where(able, end, start).T)
    intervals = clipped(whole, start.T, np.full(start.T.shape, np.inf))
    given = events.exogenous & question.scheduled
    reach = np.minimum(end, time[:, None] + _SCHEDULED_STEPS * question.first_step)
    forced = force_ahead(events, sequence, known, np.where(given, reach, known))
    most = max(1000, 100 * question.events_each)
    plan = make_plan(sequence, known, intervals, events.once | events.ends_spell, most, forced)
    drawn = outlook.futures(rng, plan._replace(stop=int(stop)), own, paths)
    origin, waits = drawn.path // paths, np.full((count, paths), np.inf)
    began = floor_to(drawn.time, events.resolution[stop], events.phase[stop, sequence[origin]])
    waits.ravel()[drawn.path] = began + events.shift[stop] - time[origin]
    waits.sort(axis=1)
    came = np.isfinite(waits)
    # These ranks give a new draw the right chance of falling below each quantile.
    rank = (question.shares * (paths + 1) - 1).clip(0, paths - 1)
    below, above = waits[:, np.floor(rank).astype(int)], waits[:, np.ceil(rank).astype(int)]
    with np.errstate(invalid="ignore"):
        share = np.rint(rank % 1) if events.resolution[stop] else rank % 1
        quantiles = np.where(above < np.inf, below + share * (above - below), np.inf)
        mean = waits.sum(axis=1, where=came) / came.sum(axis=1)
    return Answer(mean, quantiles, came.mean(axis=1)[:, None] * question.wanted)
