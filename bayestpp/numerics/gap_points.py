"""Random points for the integral of a rate over the gaps between events."""

import math
from typing import NamedTuple

import numpy as np

from bayestpp.numerics.compiled import Floats, Ints

_RATIO, _MOST_KNOTS = 1.6, 60
_CAUTION = 0.3  # The share of the points that ignore where the rate was found to be high.


class Hazard(NamedTuple):
    """A rough rate by time since the last event, which is constant between its knots."""

    knots: Floats
    rate: Floats

    def integrals(self) -> Floats:
        """Up to each knot."""
        return np.r_[0.0, np.cumsum(self.rate[:-1] * np.diff(self.knots))]

    def up_to(self, time: Floats) -> Floats:
        """The integral up to each time."""
        step = np.searchsorted(self.knots, time, side="right") - 1
        return self.integrals()[step] + self.rate[step] * (time - self.knots[step])


def first_hazard(lengths: Floats, shortest: float) -> Hazard:
    """A hazard that neglects no time scale: half even in time, and half in log time."""
    longest = max(lengths.max(initial=0.0), 2 * shortest)
    count = min(math.ceil(math.log(longest / shortest) / math.log(_RATIO)), _MOST_KNOTS)
    knots = np.r_[0.0, np.geomspace(shortest, longest, count + 1)[:-1]]
    early = Hazard(knots, 1 / knots.clip(min=shortest))
    lengths = np.append(lengths, shortest)
    return Hazard(knots, early.rate / early.up_to(lengths).mean() + 1 / lengths.mean())


def refined_hazard(first: Hazard, power: Floats) -> Hazard:
    """Mostly the root mean square of the rate, which leaves the least variance.

    ``power`` has the integrals of the squared rate and of 1, in each step of ``first``.
    """
    squared, time = power
    rate = np.sqrt(squared / time.clip(min=1e-200))
    if not (0 < rate @ time < np.inf and np.count_nonzero(time) > 1):
        return first
    return Hazard(
        first.knots,
        _CAUTION * first.rate + (1 - _CAUTION) * rate * (first.rate @ time) / (rate @ time),
    )


def gap_points(
    rng: np.random.Generator, length: Floats, hazard: Hazard, count: int
) -> tuple[Floats, Floats]:
    """``[gap, count]`` times since each gap's start, and weights that make a sum unbiased.

    The points are stratified, and follow the hazard: after a burst, most of them come early.
    """
    integrals, total = hazard.integrals(), hazard.up_to(length)[:, None]
    reached = total * (np.arange(count) + rng.random((len(length), count))) / count
    step = np.searchsorted(integrals, reached, side="right") - 1
    time = hazard.knots[step] + (reached - integrals[step]) / hazard.rate[step]
    return time, total / count / hazard.rate[step]


def choose_gaps(
    rng: np.random.Generator, length: Floats, hazard: Hazard, share: float
) -> tuple[Ints, Floats]:
    """A ``share`` of the gaps, in proportion to their hazard, and the weights that undo that."""
    total, count = hazard.up_to(length), math.ceil(share * len(length))
    ends = total.cumsum()
    chosen = np.searchsorted(ends[:-1], ends[-1:] * (np.arange(count) + rng.random()) / count)
    return chosen, ends[-1:] / count / total[chosen]
