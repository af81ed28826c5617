"""Random points for the integral of a rate over the gaps between events."""

import math
from typing import NamedTuple

import numpy as np

from bayestpp.numerics.compiled import Floats, Ints

_SHARES = np.r_[0.002, 0.01, 0.03, np.linspace(0.1, 0.9, 9), 0.97, 0.99]
_EVEN, _EARLY = 0.3, 0.1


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


def rough_hazard(gaps: Floats) -> Hazard:
    """The hazard of positive gaps, raised so that no quick or slow kernel is missed."""
    knots = np.unique(np.r_[0.0, np.quantile(gaps, _SHARES)])
    knots = knots[np.r_[True, knots[1:] > 1.01 * knots[:-1]]]
    exposure = np.diff([np.minimum(gaps, knot).sum() for knot in knots])
    rate = np.diff(np.searchsorted(np.sort(gaps), knots * (1 + 1e-6), side="right")) / exposure
    return Hazard(knots, np.append(rate + _EARLY / knots[1:], 0.0) + _EVEN / gaps.mean())


def gap_points(
    rng: np.random.Generator, length: Floats, hazard: Hazard, count: int
) -> tuple[Floats, Floats]:
    """``[gap, count]`` times since each gap's start, and weights that make a sum unbiased.

    The points follow the hazard, so after a burst most of them come early. Each is uniform within
    its own stratum, unless it is the only one.
    """
    integrals, total = hazard.integrals(), hazard.up_to(length)[:, None]
    within = rng.random((len(length), count))
    reached = total * (within if count == 1 else np.linspace(0, 1, count + 1))
    step = np.searchsorted(integrals, reached, side="right") - 1
    time = hazard.knots[step] + (reached - integrals[step]) / hazard.rate[step]
    if count == 1:
        return time, total / hazard.rate[step]
    return time[:, :-1] + within * np.diff(time), np.diff(time)


def choose_gaps(
    rng: np.random.Generator, length: Floats, hazard: Hazard, share: float
) -> tuple[Ints, Floats]:
    """A ``share`` of the gaps, in proportion to their hazard, and the weights that undo that."""
    total, count = hazard.up_to(length), math.ceil(share * len(length))
    ends = total.cumsum()
    chosen = np.searchsorted(ends[:-1], ends[-1:] * (np.arange(count) + rng.random()) / count)
    return chosen, ends[-1:] / count / total[chosen]
