"""Whether a type comes more often than its rate says, at some time after another type.

Rescaled gaps barely notice a wrong lag, since self-excitation can mimic its clusters. But under the
true rate, ``sum(h / rate)`` over a type's events has the integral of ``h`` as its mean, for any
``h`` that the past decides. Here ``h`` counts a source's events in a range of gaps.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from bayestpp.numerics.clock import shortest_gap
from bayestpp.numerics.compiled import Floats, bare, fill
from bayestpp.numerics.scan import waiting_time
from bayestpp.numerics.streams import Streams, first_from, search_start

_BOUNDS = np.concatenate([[0.0], np.geomspace(1e-4, 1 / 32, 10), np.arange(1, 33) / 16])
_FEWEST = 10  # Events in a range, below which it is not tested.


class Excess(NamedTuple):
    """The clearest one."""

    source: int
    gap: float
    p_value: float
    """Allowing for all the sources and ranges that were tried."""


@bare
def _sum_counts(
    streams: Streams, source: int, target: int, rate: Floats, bounds: Floats, out: Floats
) -> None:
    """For each range, write the effects that have a cause there, the sum and its variance."""
    for row in range(3):
        fill(out[row], 0.0)
    for i in range(streams.effect_offsets[target, 0], streams.effect_offsets[target, -1]):
        sequence, weight, later = streams.effect_sequence[i], streams.effect_weight[i], 0.0
        start, stop = streams.cause_offsets[source, sequence : sequence + 2]
        for bound in range(len(bounds)):
            time = streams.effect_time[i] - bounds[bound]
            guess = search_start(streams, source, sequence, time)
            cause = first_from(streams.cause_time, guess, stop, time)
            if bound > 0 and later > streams.cause_count[cause]:
                term = (later - streams.cause_count[cause]) / rate[i]
                out[0, bound - 1] += weight
                out[1, bound - 1] += weight * term
                out[2, bound - 1] += weight * term * term
            later = streams.cause_count[cause]
            if cause == start:
                break


def clearest_excess(streams: Streams, target: int, rate: Floats, reach: float) -> Excess:
    """Search every source at gaps up to twice ``reach``, given the ``rate`` at all the effects."""
    tick, best, tried = streams.tick[target], (-math.inf, -1, math.nan), 0
    for source in range(len(streams.phase)):
        bounds = _BOUNDS * reach + max(shortest_gap(streams, source, target), 0.0)
        if tick > 0:  # Each range must hold whole ticks.
            bounds = np.unique(np.ceil(bounds / tick - 0.5) + 0.5) * tick
        if len(bounds) == 1:
            continue
        sums, time = np.empty((3, len(bounds) - 1)), np.zeros(len(bounds) - 1)
        _sum_counts(streams, source, target, rate, bounds, sums)
        waiting_time(streams, source, target, bounds + tick / 2, time)
        cells = np.flatnonzero(sums[0] >= _FEWEST)
        scores, tried = (sums[1] - time)[cells] / np.sqrt(sums[2, cells]), tried + len(cells)
        for score, cell in zip(scores.tolist(), cells, strict=True):
            best = max(best, (score, source, bounds[cell : cell + 2].mean()))
    chance = -math.expm1(tried * special.log_ndtr(best[0])) if tried else math.nan
    return Excess(best[1], best[2], chance)
