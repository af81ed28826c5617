"""The time scales that MOCHA's networks take from the data, so that no unit of time is special."""

import math
from typing import NamedTuple

import numpy as np

from bayestpp.data import Events
from bayestpp.models.layout import timeline_of
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.gap_points import Hazard, first_hazard
from bayestpp.numerics.mocha.kernels import PEAK_RATIO, PEAK_STAGES
from bayestpp.numerics.mocha.scorers import Frame, counted_rates

AGE_STEPS, TIME_STEPS = 15, 8
_RATIO, _MOST_RATES, _MOST_PEAKED_RATES = 3.0, 10, 64


class Scales(NamedTuple):
    """All times but the first are in multiples of ``unit``."""

    unit: float
    """The mean gap between events."""
    hazard: Hazard
    """In the data's unit. The points of an integral follow it."""
    pace: float
    """The reciprocal of a typical rate at an event."""
    rates: Floats
    frame: Frame
    relative: Floats
    """``[source, target]``: the branching at which a source would explain all of a rarer target.

    It is at most 1, but infinite for a source that never occurs, which no penalty then reaches.
    """


def peaked_rates(shortest: float, longest: float) -> Floats:
    """Rates whose peaked densities have means between these times."""
    count = math.log(max(longest / shortest, 1)) / math.log(PEAK_RATIO) + PEAK_STAGES + 3
    return 2.5 / longest * PEAK_RATIO ** np.arange(int(count))


def _rising(knots: Floats, least: float) -> Floats:
    steps = least * np.arange(len(knots))
    return np.maximum.accumulate(knots - steps) + steps


def measure_scales(events: Events, max_lag: float, peaked: bool, counted: bool) -> Scales:
    """The scales of ``events``, for kernels whose slowest part has a mean of about ``max_lag``.

    The scorer sees decayed counts only if the kernel has ``counted`` them.
    """
    timeline, count = timeline_of(events), len(events)
    unit = events.exposure / max(count, 1) or max_lag
    gaps = np.diff(timeline.release[timeline.order])[np.diff(timeline.keys.real) == 0] / unit
    gaps = np.append(gaps[gaps > 1e-9], 1.0)
    longest = max_lag / unit
    shortest = min(max(np.quantile(gaps, 0.02), events.resolution.min() / unit), longest / 9)
    steps = min(math.ceil(math.log(longest / shortest) / math.log(_RATIO)) + 1, _MOST_RATES)
    rates = 1 / np.geomspace(longest, shortest, steps)
    if peaked:
        rates = peaked_rates(3 * shortest, longest)[:_MOST_PEAKED_RATES]
    sample = np.arange(0, count, 1 + count // 2**16)
    moments, shares = timeline.events.take(sample), (np.arange(256) + 0.5) / 256
    age_knots = []
    for kind, rows in enumerate(timeline.last[:, moments.seen]):
        ages = (moments.time - timeline.release[rows]) / unit + events.resolution[kind] / unit
        # Knots go where this type's age is when it comes again, and when anything else comes.
        groups = (ages[(rows < count) & (timeline.type[sample] == kind)], ages[rows < count], gaps)
        logs = [
            np.log(np.quantile(own, shares).clip(min=shortest / 4)) for own in groups if len(own)
        ]
        pooled = np.concatenate([*logs, np.linspace(np.min(logs), np.max(logs), 256)])
        age_knots.append(_rising(np.quantile(pooled, np.linspace(0, 1, AGE_STEPS + 1)), 0.02))
    times = np.append(events.time[events.scored], [0, events.duration.max()]) / unit
    sizes = np.bincount(timeline.type, minlength=len(events.types)) + 1.0
    time_knots = _rising(np.quantile(times, np.linspace(0, 1, TIME_STEPS + 1)), 0.1)
    usual_counts = np.log1p(sizes[:, None] / sizes.sum() / (rates + 1 / (1 + times.mean())))
    return Scales(
        unit=unit,
        hazard=first_hazard(timeline.gaps.moments.span, shortest * unit / 2),
        pace=float(1 / np.mean(1 / gaps.clip(min=np.quantile(gaps, 0.1)))),
        rates=rates,
        frame=Frame(
            np.array(age_knots),
            time_knots,
            usual_counts[:, counted_rates(len(rates))][:, : len(rates) * counted],
        ),
        relative=np.where(sizes[:, None] > 1, np.minimum(sizes / sizes[:, None], 1.0), np.inf),
    )
