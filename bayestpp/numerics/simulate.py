"""Exact simulation by clusters: background events, then each event's effects in turn."""

import math

import numpy as np

from bayestpp.numerics.compiled import Floats, Ints, compiled, find, inlined, inner
from bayestpp.numerics.likelihood import Edges

_NO_ROOM = -1


@inner
def _add_background(
    rng: np.random.Generator,
    rate: float,
    knots: Floats,
    shape: Floats,
    end: float,
    label: int,
    times: Floats,
    labels: Ints,
    count: int,
) -> int:
    """Append one type's background events, by spending unit exponentials along the steps."""
    wait = rng.standard_exponential()
    for step in range(find(knots, end) + 1):
        time, height = knots[step], rate * shape[step]
        stop = min(knots[step + 1], end) if step + 1 < len(knots) else end
        while wait < height * (stop - time):
            if count == len(times):
                return _NO_ROOM
            time += wait / height
            times[count], labels[count] = time, label
            count += 1
            wait = rng.standard_exponential()
        wait -= height * (stop - time)
    return count


@inlined
def _sort_into(
    times: Floats, labels: Ints, end: float, cells: Ints, sizes: Ints, out: Floats
) -> None:
    """Sort one sequence by type and time: deal into one bucket per event, then tidy up."""
    for label in range(len(sizes)):
        sizes[label] = 0
    for label in labels:
        sizes[label] += 1
    first, buckets = cells[: len(sizes)], cells[len(sizes) : len(sizes) + len(times) + 1]
    running = 0
    for label in range(len(sizes)):
        first[label] = running
        running += sizes[label]
    for i in range(len(buckets)):
        buckets[i] = 0
    for i in range(len(times)):
        size = sizes[labels[i]]
        labels[i] = first[labels[i]] + min(int(times[i] / end * size), size - 1)
        buckets[labels[i] + 1] += 1
    for i in range(len(times)):
        buckets[i + 1] += buckets[i]
    for i in range(len(times)):
        out[buckets[labels[i]]] = times[i]
        buckets[labels[i]] += 1
    for label in range(len(sizes)):
        _shell_sort(out[first[label] : first[label] + sizes[label]])


@inner
def _shell_sort(values: Floats) -> None:
    """Insertion sort, which widens its stride if the values prove to be far from sorted."""
    stride, patience = 1, 16 * len(values)
    while stride > 0:
        next_stride = stride // 3
        for i in range(stride, len(values)):
            value, j = values[i], i
            while j >= stride and values[j - stride] > value:
                values[j] = values[j - stride]
                j -= stride
            values[j] = value
            if patience > 0:
                patience -= i - j
                if patience <= 0:
                    while 3 * next_stride + 1 < len(values):
                        next_stride = 3 * next_stride + 1
                    break
        stride = next_stride


@compiled
def _simulate_sequences(
    rng: np.random.Generator,
    edges: Edges,
    edge_offsets: Ints,
    level: Floats,
    knots: Floats,
    shape: Floats,
    duration: Floats,
    sizes: Ints,
    out: Floats,
) -> int:
    """Fill ``out``, sorted by sequence, type and time. Returns the count, or `_NO_ROOM`."""
    times, labels = np.empty(len(out)), np.empty(len(out), np.int64)
    cells = np.empty(len(out) + len(level) + 1, np.int64)
    # The edges out of a type share one unit Poisson process, of which each cause takes a stretch.
    reach = np.empty(len(edges.branching))
    for label in range(len(level)):
        running = 0.0
        for edge in range(edge_offsets[label], edge_offsets[label + 1]):
            running = reach[edge] = running + edges.branching[edge]
    written, wait = 0, rng.standard_exponential()
    for sequence in range(len(duration)):
        end, column = duration[sequence], min(sequence, edges.lag.shape[1] - 1)
        room, count = times[: len(out) - written], 0
        for label in range(len(level)):
            rate = level[label, sequence]
            count = _add_background(rng, rate, knots, shape[label], end, label, room, labels, count)
            if count == _NO_ROOM:
                return _NO_ROOM
        cause = 0
        while cause < count:
            edge, stop = edge_offsets[labels[cause]], edge_offsets[labels[cause] + 1]
            branching = reach[stop - 1] if stop > edge else 0.0
            while wait < branching:
                while reach[edge] <= wait:
                    edge += 1
                lag = edges.lag[edge, column]
                time = times[cause] + lag + rng.standard_exponential() / edges.decay[edge]
                if edges.width[edge] > 0:
                    time += min(edges.width[edge], 2 * lag) * (rng.random() - 0.5)
                if time < end:
                    if count == len(room):
                        return _NO_ROOM
                    times[count], labels[count] = time, edges.target[edge]
                    count += 1
                wait += rng.standard_exponential()
            wait -= branching
            cause += 1
        _sort_into(times[:count], labels[:count], end, cells, sizes[sequence], out[written:])
        written += count
    return written


@compiled
def _by_type(times: Floats, sizes: Ints, offsets: Ints, out: Floats) -> None:
    """Reorder from sequence by sequence to type by type."""
    read = running = 0
    for label in range(len(offsets)):
        offsets[label, 0] = running
        for sequence in range(len(sizes)):
            running = offsets[label, sequence + 1] = running + sizes[sequence, label]
    for sequence in range(len(sizes)):
        for label in range(len(offsets)):
            for i in range(offsets[label, sequence], offsets[label, sequence + 1]):
                out[i] = times[read]
                read += 1


def simulate(
    rng: np.random.Generator,
    edges: Edges,
    level: Floats,
    knots: Floats,
    shape: Floats,
    duration: Floats,
    max_events: int,
) -> tuple[Floats, Ints]:
    """Draw events on ``[0, duration]``; return times by type and sequence, and their offsets."""
    types, sequences = level.shape
    order = np.argsort(edges.source, kind="stable")
    edges = Edges._make(column[order] for column in edges)
    edge_offsets = np.searchsorted(edges.source, np.arange(types + 1))
    sizes = np.empty((sequences, types), np.int64)
    seed = rng.integers(2**63)
    # Untouched memory costs nothing, and a rerun from the same seed repeats the same draws.
    room = 1024 + 16 * float((level * duration).sum(axis=1) @ shape.mean(axis=1))
    while True:
        out = np.empty(math.ceil(min(room, max_events)))
        stream = np.random.default_rng(seed)
        count = _simulate_sequences(
            stream, edges, edge_offsets, level, knots, shape, duration, sizes, out
        )
        if count != _NO_ROOM:
            break
        if room >= max_events:
            raise ValueError(
                f"The simulation was stopped at max_events={max_events:,} events. The spectral "
                f"radius of branching is {_spectral_radius(edges, types):.3g}, and at 1 or more "
                "the process explodes. Lower it, shorten the windows, or raise max_events."
            )
        room *= 16
    times, offsets = np.empty(count), np.empty((types, sequences + 1), np.int64)
    _by_type(out, sizes, offsets, times)
    return times, offsets


def _spectral_radius(edges: Edges, types: int) -> float:
    matrix = np.zeros((types, types))
    matrix[edges.source, edges.target] = edges.branching
    return float(spectral_radius(matrix))


def spectral_radius(branching: Floats) -> Floats:
    """The spectral radius of each matrix. A process is stationary where it is below 1."""
    return np.abs(np.linalg.eigvals(branching)).max(axis=-1)


def floor_to_ticks(time: Floats, offsets: Ints, tick: Floats, phase: Floats) -> Floats:
    """Record true times on each type's clock."""
    if not tick.any():
        return time
    sizes = np.diff(offsets)
    step, shift = np.repeat(tick, sizes.sum(axis=1)), np.repeat(phase.ravel(), sizes.ravel())
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(step > 0, shift + step * np.floor((time - shift) / step), time)
