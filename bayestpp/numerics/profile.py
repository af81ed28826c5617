"""The lag profile: each sequence's likelihood on a grid of lags for one edge, the rest held.

Between two gaps, the excitation at an effect is a constant times ``exp(decay * lag)``. One pass
over the events therefore gives the whole grid, by multiply-adds that vectorise.
"""

import numpy as np

from bayestpp.numerics import likelihood
from bayestpp.numerics.clock import clearance
from bayestpp.numerics.compiled import Floats, at, compiled, exp, fill, find, inlined, inner, log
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
from bayestpp.numerics.streams import Streams, first_from, search_start

_MAX_EXPONENT = 300.0  # A stretch of the grid is short enough that exp(decay * span) is finite.
_FACTORS_PER_LOG = 12


@inlined
def _spread(
    streams: Streams,
    source: int,
    sequence: int,
    memory: Floats,
    shape: Shape,
    time: float,
    lead: float,
    least_gap: float,
    lags: Floats,
    growth: Floats,
    out: Floats,
) -> None:
    """Write the kernel's sum over the causes before ``time``, for each of the rising ``lags``."""
    offsets, times = streams.cause_offsets[source], streams.cause_time
    start, stop = offsets[sequence], offsets[sequence + 1]
    in_tail = time - (shape.head - lead)  # At lag x, causes before `in_tail - x` are in the tail.
    top = lags[len(lags) - 1]
    before = min(in_tail - top, time - least_gap)
    k = first_from(times, search_start(streams, source, sequence, before), stop, before)
    age = in_tail - top - at(times, max(k - 1, 0))
    tail = (
        shape.tail[0] * at(memory, k - offsets[0]) * exp(-shape.decay * age if k > start else -1e3)
    )
    complete = streams.cause_count[k] - streams.cause_count[start] if shape.integral else 0.0
    for g in range(len(lags)):
        out[g] = tail * growth[g] + complete
    latest = time - max(lags[0] - lead, least_gap)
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
    rest: Floats,
    memory: Floats,
    lags: Floats,
    buffers: Floats,
    out: Floats,
) -> None:
    """Add the log of each effect's rate over ``rest``; factors are multiplied a few at a time."""
    growth, excited, product = buffers[0], buffers[1], buffers[2]
    offsets = streams.effect_offsets[target]
    lead = shape.width / 2 + streams.tick[target]
    least_gap = clearance(streams.tick[source], streams.tick[target])
    for first in range(offsets[sequence], offsets[sequence + 1], _FACTORS_PER_LOG):
        fill(product[: len(lags)], 1.0)
        for effect in range(first, min(first + _FACTORS_PER_LOG, offsets[sequence + 1])):
            time, weight = at(streams.effect_time, effect), at(streams.effect_weight, effect)
            _spread(
                streams,
                source,
                sequence,
                memory,
                shape,
                time,
                lead,
                least_gap,
                lags,
                growth,
                excited,
            )
            scale = branching / at(rest, effect - offsets[0])
            if weight == 1:
                for g in range(len(lags)):
                    product[g] *= 1 + scale * excited[g]
            else:
                for g in range(len(lags)):
                    out[g] += weight * log(1 + scale * excited[g])
        for g in range(len(lags)):
            out[g] += log(product[g])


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
    memory, growth, excited = scratch.memory, buffers[0], buffers[1]
    remember(streams, source, decay, memory)
    cause_tick, effect_tick = streams.tick[source], streams.tick[target]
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
            _add_logs(
                streams,
                source,
                target,
                sequence,
                branching,
                shape,
                rest,
                memory,
                lags,
                buffers,
                part,
            )
            low = high
            if alone:
                terms = integrate(
                    streams, source, target, sequence, memory, None, integral_shape, lags[0]
                )
                part[0] -= branching * terms[0]
                continue
            bounds = streams.bound_offsets[target]
            for bound in range(bounds[sequence], bounds[sequence + 1]):
                time = streams.bound_time[bound]
                if time > streams.cause_time[streams.cause_offsets[source, sequence]]:
                    _spread(
                        streams,
                        source,
                        sequence,
                        memory,
                        integral_shape,
                        time,
                        width / 2,
                        0.0,
                        lags,
                        growth,
                        excited,
                    )
                    scale = -branching if bound & 1 else branching
                    for g in range(len(lags)):
                        part[g] += scale * excited[g]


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
    """The rate at each target's effects from the edges that are ``on``, less any one."""

    def __init__(
        self,
        streams: Streams,
        edges: likelihood.Edges,
        on: np.ndarray,
        level: Floats,
        shape: Floats,
    ) -> None:
        self._streams, self._edges, self._on = streams, edges, on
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
            lags,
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
