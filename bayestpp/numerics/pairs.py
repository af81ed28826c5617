"""Pairs of a cause and an effect whose gap lies in a range."""

import numpy as np

from bayestpp.numerics.clock import shortest_gap
from bayestpp.numerics.compiled import Ints, compiled
from bayestpp.numerics.streams import Streams, first_from, search_start


@compiled
def _find_runs(
    streams: Streams, source: int, target: int, low: float, high: float, runs: Ints
) -> None:
    low = max(low, shortest_gap(streams, source, target))
    first = streams.effect_offsets[target, 0]
    for i in range(runs.shape[1]):
        sequence = streams.effect_sequence[first + i]
        stop = streams.cause_offsets[source, sequence + 1]
        for end, gap in enumerate((max(high, low), low)):
            time = streams.effect_time[first + i] - gap
            runs[end, i] = first_from(
                streams.cause_time, search_start(streams, source, sequence, time), stop, time
            )


def cause_runs(streams: Streams, source: int, target: int, low: float, high: float) -> Ints:
    """For each of the target's effects, the ``[start or stop]`` of its causes with such a gap."""
    runs = np.empty((2, np.ptp(streams.effect_offsets[target])), np.int64)
    _find_runs(streams, source, target, float(low), float(high), runs)
    return runs


def count_pairs(streams: Streams, source: int, target: int, low: float, high: float) -> Ints:
    """Each sequence's number of such pairs."""
    rows = slice(*streams.effect_offsets[target, [0, -1]])
    counts = np.diff(streams.cause_count[cause_runs(streams, source, target, low, high)], axis=0)[0]
    return np.bincount(
        streams.effect_sequence[rows], counts * streams.effect_weight[rows], streams.phase.shape[1]
    ).astype(np.int64)
