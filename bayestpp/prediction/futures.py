"""Futures that continue each sequence, as it is and as it is edited, and their counts."""

import numpy as np
from scipy import special

from bayestpp.data import Events
from bayestpp.models.plans import force, make_plan, spells_ahead
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.mocha.timeline import floor_to
from bayestpp.numerics.prediction.plan import Drawn, Plan
from bayestpp.prediction.edits import BOTH, Given, joined, observed


def window_ends(events: Events) -> Floats:
    """By sequence, the true time from which a horizon counts."""
    return events.bounds[1][~events.exogenous].min(axis=0)


def departures(events: Events, given: Given) -> Floats:
    """By sequence, when the earliest edit of its past is; infinity if that is left as it was."""
    first = np.full(len(events.sequences), np.inf)
    past = (given.key >= 0) | (given.time < events.duration[given.sequence])
    edited = given.take(past & (given.arms != BOTH))
    np.minimum.at(first, edited.sequence, edited.time)
    return first


def plan_futures(events: Events, given: Given, horizon: float, most: float) -> Plan:
    """Go on from each window's end, or from its earliest edit. Edits give the plan two arms."""
    first, (low, high), tick = departures(events, given)[:, None], events.bounds, events.resolution
    edited, cut = first < np.inf, np.where(first < np.inf, first, 0.0)
    known = np.where(edited, np.nextafter(cut - (1 - 1e-6) * tick, -np.inf), np.inf)
    start = np.where(edited, floor_to(cut, tick, events.phase.T).clip(low.T, high.T), high.T)
    end = window_ends(events) + horizon
    barred = events.exogenous | (np.minimum(known, 1e300) > events.first_times().T)
    intervals = spells_ahead(events, start, np.where(barred, start, end[:, None]))
    seen = observed(events)
    kept = ~events.scored & (seen.time > known[seen.sequence, seen.type])
    kept[given.key[given.key >= 0]] = False
    given = joined(given, seen.take(kept))
    forced = force(len(end), given.sequence, given.time, given.type, given.key, given.arms)
    known = np.minimum(known, events.duration[:, None] + tick)
    single = events.once | events.ends_spell
    plan = make_plan(np.arange(len(end)), known, intervals, single, most, forced)
    return plan._replace(arms=1 + int((given.arms != BOTH).any()))


def count_events(events: Events, drawn: Drawn, horizons: Floats, arms: int) -> Ints:
    """``[arm, sequence, horizon, type, future]`` counts up to each of the rising ``horizons``."""
    shape = len(events.sequences), len(drawn.cut_off) // len(events.sequences) // arms, arms
    sequence, future, arm = np.unravel_index(drawn.path, shape)
    step = np.searchsorted(horizons[:-1], drawn.time - window_ends(events)[sequence], side="right")
    cells = arms, shape[0], len(horizons), len(events.types), shape[1]
    flat = np.ravel_multi_index((arm, sequence, step, drawn.type, future), cells)
    return np.bincount(flat, minlength=np.prod(cells)).reshape(cells).cumsum(axis=2, dtype=np.int32)


def summarise(counts: Ints, shares: list[float]) -> list[np.ndarray]:
    """Over the last axis: the mean, the quantiles, and the chance of any event."""
    ranks = np.ceil(np.array(shares) * counts.shape[-1] - 1e-9).astype(int).clip(min=1) - 1
    quantiles = np.moveaxis(np.sort(counts)[..., ranks], -1, 0)
    return [counts.mean(axis=-1), *quantiles, (counts > 0).mean(axis=-1)]


def expected_difference(difference: Ints, particles: int, shares: list[float]) -> list[Floats]:
    """The mean over the last axis, and quantiles of its expectation under the posterior.

    The particles' means are shrunk until the simulation's noise is gone from their spread. The
    interval then takes in the error of the overall mean instead.
    """
    by_particle = difference.reshape(*difference.shape[:-1], -1, particles)
    means, each = by_particle.mean(axis=-2), by_particle.shape[-2]
    mean, noise = means.mean(axis=-1), by_particle.var(axis=-2, ddof=1).mean(axis=-1) / each
    spread = means.var(axis=-1, ddof=1)
    kept = np.sqrt((1 - noise / spread.clip(min=1e-300)).clip(min=0))
    ends = []
    for share, quantile in zip(shares, np.quantile(means, shares, axis=-1), strict=True):
        error = special.ndtri(share) * np.sqrt(noise / particles)
        ends.append(mean + np.sign(share - 0.5) * np.hypot(kept * (quantile - mean), error))
    return [mean, *ends]
