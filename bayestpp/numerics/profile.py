"""The lag profile: each sequence's likelihood on a grid of lags for one edge, the rest held.

Between two gaps, the excitation at an effect is a constant times ``exp(decay * lag)``. One pass
over the events therefore gives the whole grid, by multiply-adds that vectorise.
"""

from typing import NamedTuple

import numpy as np

from bayestpp.numerics import likelihood
from bayestpp.numerics.clock import shortest_gap
from bayestpp.numerics.compiled import (
    Floats,
    add_scaled,
    at,
    compiled,
    exp,
    fill,
    find,
    inlined,
    inner,
    log,
    signed,
)
from bayestpp.numerics.excitation import (
    INTEGRAL,
    RATE,
    Scratch,
    Shape,
    integrate,
    kernel_at,
    make_scratch,
    make_shape,
    remember,
)
from bayestpp.numerics.streams import Streams, first_from, of_type, search_start

_MAX_EXPONENT = 300.0  # A stretch of the grid is short enough that exp(decay * span) is finite.
_FACTORS_PER_LOG = 12


class _Stretch(NamedTuple):
    """Rising lags of one sequence that share a kernel's shape."""

    lags: Floats
    growth: Floats
    """``exp(decay * (lag - last lag))``."""
    stop: int
    """The end of the sequence's causes."""


@inner
def _find_tails(
    streams: Streams,
    source: int,
    target: int,
    decay: float,
    margin: float,
    grid: Floats,
    scratch: Scratch,
) -> None:
    """For each effect, find the causes that are over ``margin`` older than the grid's last lag.

    Their end goes to ``scratch.searches[0]``, and their weight, decayed from that age on, to
    ``scratch.tails[0]``.
    """
    time = of_type(streams.effect_time, streams.effect_offsets, target)
    sequences = of_type(streams.effect_sequence, streams.effect_offsets, target)
    offsets, ends, stride = streams.cause_offsets[source], scratch.searches[0], int(len(grid) > 1)
    weight, before = scratch.tails[0], scratch.tails[1]
    for i in range(len(time)):
        before[i] = time[i] - margin - grid[sequences[i] * stride, grid.shape[1] - 1]
        ends[i] = search_start(streams, source, sequences[i], before[i])
    for i in range(len(time)):
        start, stop = offsets[sequences[i]], offsets[np.uint64(sequences[i] + 1)]
        k = ends[i] = first_from(streams.cause_time, signed(ends[i]), stop, before[i])
        weight[i] = at(scratch.memory, k - offsets[0]) * (k > start)
        before[i] = abs(before[i] - at(streams.cause_time, max(k - 1, 0)))
    for i in range(len(time)):
        weight[i] *= exp(-decay * before[i])


@inlined
def _spread(
    streams: Streams,
    shape: Shape,
    stretch: _Stretch,
    k: int,
    tail: float,
    complete: float,
    in_tail: float,
    latest: float,
    out: Floats,
) -> None:
    """Write the kernel's sum over the causes before ``latest``, for each lag.

    Those before ``k`` add up to ``complete``, plus ``tail`` at the last lag. At a lag ``x``, a
    cause is in the kernel's tail if it comes before ``in_tail - x``.
    """
    (lags, growth, stop), times = stretch, streams.cause_time
    top = lags[len(lags) - 1]
    for g in range(len(lags)):
        out[g] = tail * growth[g] + complete
    while (latest - at(times, k)) * (stop - k) > 0:
        weight, reach = at(streams.cause_weight, k), in_tail - at(times, k)
        tail = shape.tail[0] * weight * exp(min(shape.decay * (top - reach), _MAX_EXPONENT))
        complete = weight if shape.integral else 0.0
        for g in range(len(lags)):
            out[g] += tail * growth[g] + complete if lags[g] < reach else 0.0
        if shape.head > 0:
            g = find(lags, reach)
            g += at(lags, g) < reach
            while g < len(lags) and at(lags, g) < reach + shape.head:
                out[g] += weight * kernel_at(shape, reach + shape.head - at(lags, g))
                g += 1
        k += 1


@inner
def _add_logs(
    streams: Streams,
    source: int,
    target: int,
    sequence: int,
    branching: float,
    shape: Shape,
    stretch: _Stretch,
    found_at: float,
    rest: Floats,
    scratch: Scratch,
    buffers: Floats,
    out: Floats,
) -> None:
    """Add the log of each effect's rate over ``rest``; factors are multiplied a few at a time.

    ``found_at`` is the age from which `_find_tails` decayed its weights.
    """
    lags, excited, product = stretch.lags, buffers[1], buffers[2]
    offsets, lead = streams.effect_offsets[target], shape.width / 2 + streams.tick[target]
    least_gap = max(lags[0] - lead, shortest_gap(streams, source, target))
    height = shape.tail[0] * exp(
        min(shape.decay * (lags[len(lags) - 1] + shape.head - lead - found_at), 0.0)
    )
    for first in range(offsets[sequence], offsets[sequence + 1], _FACTORS_PER_LOG):
        fill(product[: len(lags)], 1.0)
        for effect in range(first, min(first + _FACTORS_PER_LOG, offsets[sequence + 1])):
            time, weight = at(streams.effect_time, effect), at(streams.effect_weight, effect)
            row = np.uint64(effect - offsets[0])
            k, tail = signed(scratch.searches[0, row]), height * scratch.tails[0, row]
            _spread(
                streams,
                shape,
                stretch,
                k,
                tail,
                0.0,
                time + lead - shape.head,
                time - least_gap,
                excited,
            )
            scale = branching / rest[row]
            if weight == 1:
                for g in range(len(lags)):
                    product[g] *= 1 + scale * excited[g]
            else:
                for g in range(len(lags)):
                    out[g] += weight * log(1 + scale * excited[g])
        for g in range(len(lags)):
            out[g] += log(product[g])


@inner
def _subtract_integral(
    streams: Streams,
    source: int,
    target: int,
    sequence: int,
    branching: float,
    shape: Shape,
    stretch: _Stretch,
    memory: Floats,
    total: Floats,
    out: Floats,
) -> None:
    """Subtract the expected effects, at lags long enough that none falls in its cause's tick."""
    offsets = streams.cause_offsets[source]
    bounds = streams.bound_offsets[target]
    lags = stretch.lags
    start, times = offsets[sequence], streams.cause_time
    for bound in range(bounds[sequence], bounds[sequence + 1]):
        time = streams.bound_time[bound]
        if time <= times[start]:
            continue
        in_tail = time + shape.width / 2 - shape.head
        before = in_tail - lags[len(lags) - 1]
        k = first_from(times, search_start(streams, source, sequence, before), stretch.stop, before)
        faded = exp(-shape.decay * (before - times[k - 1])) if k > start else 0.0
        tail = shape.tail[0] * memory[k - offsets[0]] * faded
        complete = streams.cause_count[k] - streams.cause_count[start]
        _spread(
            streams,
            shape,
            stretch,
            k,
            tail,
            complete,
            in_tail,
            time + shape.width / 2 - lags[0],
            total,
        )
        add_scaled(out, -branching * streams.bound_weight[bound], total[: len(lags)])


@inner
def add_profile(
    streams: Streams,
    source: int,
    target: int,
    kernel: tuple[float, float, float],
    rest: Floats,
    grid: Floats,
    scratch: Scratch,
    buffers: Floats,
    out: Floats,
) -> None:
    """Add to ``out`` what the edge adds to each sequence's log-likelihood at each lag.

    ``kernel`` is the branching, decay and onset width. ``rest`` is the rate at the target's effects
    without this edge. ``grid`` (rising along each row) and ``out`` have a row per sequence, or one
    for all. ``buffers`` is three such rows.
    """
    branching, decay, width = kernel
    memory, growth = scratch.memory, buffers[0]
    remember(streams, source, decay, memory, None)
    cause_tick, effect_tick = streams.tick[source], streams.tick[target]
    margin = width / 2 + cause_tick
    _find_tails(streams, source, target, decay, margin, grid, scratch)
    shape = make_shape(scratch, RATE, decay, width, cause_tick, effect_tick)
    integral_shape = make_shape(scratch, INTEGRAL, decay, width, cause_tick, effect_tick)
    for sequence in range(streams.cause_offsets.shape[1] - 1):
        if streams.cause_offsets[source, sequence] == streams.cause_offsets[source, sequence + 1]:
            continue
        row, sums = grid[min(sequence, len(grid) - 1)], out[min(sequence, len(out) - 1)]
        low = 0
        while low < len(row):
            own_width = min(width, 2 * row[low])
            if abs(own_width - shape.width) > 0:
                shape = make_shape(scratch, RATE, decay, own_width, cause_tick, effect_tick)
                integral_shape = make_shape(
                    scratch, INTEGRAL, decay, own_width, cause_tick, effect_tick
                )
            # A lag that caps the width, or reaches the cause's own tick, takes a turn alone.
            alone = row[low] - width / 2 < cause_tick + effect_tick
            high = low + 1
            if not alone:
                high += find(row[low:], row[low] + _MAX_EXPONENT / decay)
            lags, part = row[low:high], sums[low:high]
            for g in range(len(lags)):
                growth[g] = exp(decay * (lags[g] - row[high - 1]))
            stretch = _Stretch(lags, growth, streams.cause_offsets[source, sequence + 1])
            found_at = row[len(row) - 1] + margin
            _add_logs(
                streams,
                source,
                target,
                sequence,
                branching,
                shape,
                stretch,
                found_at,
                rest,
                scratch,
                buffers,
                part,
            )
            if alone:
                terms = integrate(
                    streams, source, target, sequence, memory, None, integral_shape, lags[0]
                )
                part[0] -= branching * terms[0]
            else:
                _subtract_integral(
                    streams,
                    source,
                    target,
                    sequence,
                    branching,
                    integral_shape,
                    stretch,
                    memory,
                    buffers[1],
                    part,
                )
            low = high


@compiled
def _add_profile(
    streams: Streams,
    source: int,
    target: int,
    kernel: tuple[float, float, float],
    rest: Floats,
    grid: Floats,
    scratch: Scratch,
    buffers: Floats,
    out: Floats,
) -> None:
    add_profile(streams, source, target, kernel, rest, grid, scratch, buffers, out)


def lag_profile(
    streams: Streams,
    source: int,
    target: int,
    branching: float,
    decay: float,
    width: float,
    rest: Floats,
    lags: Floats,
    by_sequence: bool = True,
) -> Floats:
    """What the edge adds to the log-likelihood: ``[sequence, lag]``, or one row for their sum."""
    grid = np.array(lags, dtype=np.float64, ndmin=2, order="C")
    rows = streams.cause_offsets.shape[1] - 1 if by_sequence else 1
    out, buffers = np.zeros((rows, grid.shape[1])), np.empty((3, grid.shape[1]))
    kernel = float(branching), float(decay), float(width)
    _add_profile(streams, source, target, kernel, rest, grid, make_scratch(streams), buffers, out)
    return out


class Rest:
    """The rate at each target's effects from the edges that are ``on``, less any one.

    ``factors``, by edge and for all sequences or each, multiply the lags of a `profile`.
    """

    def __init__(
        self,
        streams: Streams,
        edges: likelihood.Edges,
        on: np.ndarray,
        level: Floats,
        shape: Floats,
        factors: Floats,
    ) -> None:
        self._streams, self._edges, self._on, self._factors = streams, edges, on, factors
        self._rates = likelihood.background_rates(streams, level, shape)
        self._parts: dict[int, Floats] = {}

    def profile(self, edge: int, lags: Floats, by_sequence: bool, factor: float = 1.0) -> Floats:
        """`lag_profile` of one edge, with its target's background multiplied by ``factor``."""
        source, target, branching, decay, _, width = (column[edge] for column in self._edges)
        return lag_profile(
            self._streams,
            source,
            target,
            branching,
            decay,
            width,
            self._rate(edge, factor),
            lags * self._factors[edge, :, None],
            by_sequence,
        )

    def background_gain(self, edge: int, factor: float, other_factor: float) -> float:
        """The log-likelihood without an edge at one background factor, less that at another."""
        target = self._edges.target[edge]
        weight = self._streams.effect_weight[slice(*self._streams.effect_offsets[target, [0, -1]])]
        logs = np.log(self._rate(edge, factor) / self._rate(edge, other_factor))
        return float(
            (weight * logs).sum()
            - (factor - other_factor) * self._rates.background_integral[target].sum()
        )

    def _rate(self, edge: int, factor: float) -> Floats:
        target = self._edges.target[edge]
        rate = (
            factor * self._rates.background[slice(*self._streams.effect_offsets[target, [0, -1]])]
        )
        for other in np.flatnonzero(self._on & (self._edges.target == target)).tolist():
            if other != edge:
                if other not in self._parts:
                    self._parts[other] = likelihood.edge_rate(self._streams, self._edges, other)[0]
                rate += self._parts[other]
        return rate
