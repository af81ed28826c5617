"""The baseline's trend: a step function of time since a window's start."""

import numpy as np
from scipy import ndimage

from bayestpp.numerics.compiled import Floats, at, compiled, fill, inlined, inner, signed
from bayestpp.numerics.rhythm import Spans, mean_over, span_slopes
from bayestpp.numerics.streams import Streams, effect_spans, observed_spans, of_type


@inlined
def tick_share(streams: Streams, target: int, effect: int, step: int) -> float:
    """The share of an effect's tick that lies in one of the steps that it touches."""
    first, last = streams.effect_steps[effect, 0], streams.effect_steps[effect, 1]
    if first == last:
        return 1.0
    time, tick = streams.effect_time[effect], streams.tick[target]
    low = time if step == first else streams.knots[step]
    high = time + tick if step == last else streams.knots[step + 1]
    return (high - low) / tick


@inlined
def effect_span(streams: Streams, target: int, effect: int) -> tuple[int, int, float, float]:
    """An effect's tick, as a row of `rhythm.Spans`."""
    sequence = signed(streams.effect_sequence[effect])
    return target, sequence, streams.effect_time[effect], streams.tick[target]


@inner
def trend_at_effects(
    streams: Streams, target: int, trend: Floats, scale: Floats, out: Floats
) -> None:
    """Write each effect's tick-averaged trend and rhythm, times its sequence's ``scale``."""
    begin = streams.effect_offsets[target, 0]
    sequences = of_type(streams.effect_sequence, streams.effect_offsets, target)
    if streams.rhythm.table.size:
        for i in range(len(sequences)):
            span = effect_span(streams, target, begin + i)
            out[i] = scale[sequences[i]] * mean_over(streams.rhythm, streams.knots, trend, span)
        return
    steps = streams.effect_steps[begin:]
    for i in range(len(sequences)):
        value = at(trend, steps[i, 0])
        if steps[i, 0] != steps[i, 1]:
            value = 0.0
            for step in range(steps[i, 0], steps[i, 1] + 1):
                value += trend[step] * tick_share(streams, target, begin + i, step)
        out[i] = scale[sequences[i]] * value


@inner
def sequence_exposure(
    streams: Streams, target: int, trend: Floats, running: Floats, out: Floats
) -> None:
    """Write each sequence's integral of trend times rhythm. ``running`` is scratch."""
    knots, offsets = streams.knots, streams.bound_offsets[target]
    if streams.rhythm.table.size:
        for sequence in range(len(offsets) - 1):
            out[sequence] = 0.0
            for bound in range(offsets[sequence], offsets[sequence + 1], 2):
                length = streams.bound_time[bound + 1] - streams.bound_time[bound]
                length *= streams.bound_weight[bound + 1]
                span = target, sequence, streams.bound_time[bound], length
                out[sequence] += length * mean_over(streams.rhythm, knots, trend, span)
        return
    running[0] = 0.0
    for step in range(1, len(knots)):
        running[step] = running[step - 1] + trend[step - 1] * (knots[step] - knots[step - 1])
    for sequence in range(len(offsets) - 1):
        area = 0.0
        for bound in range(offsets[sequence], offsets[sequence + 1]):
            step = streams.bound_step[bound]
            up_to = running[step] + trend[step] * (streams.bound_time[bound] - knots[step])
            area += streams.bound_weight[bound] * up_to
        out[sequence] = max(area, 0.0)


@inner
def step_exposure(
    streams: Streams, target: int, scale: Floats, running: Floats, out: Floats
) -> None:
    """Write the observed time in each step, with sequences weighed by ``scale``."""
    knots, offsets = streams.knots, streams.bound_offsets[target]
    fill(running[: len(knots)], 0.0)
    fill(out[: len(knots)], 0.0)
    for sequence in range(len(offsets) - 1):
        for bound in range(offsets[sequence], offsets[sequence + 1]):
            step = streams.bound_step[bound]
            weight = streams.bound_weight[bound] * scale[sequence]
            out[step] += weight * (streams.bound_time[bound] - knots[step])
            running[step] += weight
    covering = 0.0
    for step in range(len(knots) - 2, -1, -1):
        covering += running[step + 1]
        out[step] += covering * (knots[step + 1] - knots[step])


@compiled
def _trend_gradient(
    streams: Streams, scale: Floats, inverse_rate: Floats, gradient: Floats, running: Floats
) -> None:
    for target in range(len(scale)):
        row, offsets = gradient[target], streams.effect_offsets[target]
        step_exposure(streams, target, scale[target], running, row)
        for step in range(len(row)):
            row[step] = -row[step]
        for effect in range(offsets[0], offsets[-1]):
            pull = scale[target, streams.effect_sequence[effect]] * inverse_rate[effect]
            for step in range(streams.effect_steps[effect, 0], streams.effect_steps[effect, 1] + 1):
                row[step] += pull * tick_share(streams, target, effect, step)


def shape_gradient(
    streams: Streams, trend: Floats, scale: Floats, inverse_rate: Floats
) -> tuple[Floats, Floats]:
    """The log-likelihood's gradient in the trend and in the rhythm's table.

    ``scale`` is each sequence's background rate times its weight in the total, and
    ``inverse_rate`` each effect's weight over its rate.
    """
    if not streams.rhythm.table.size:
        by_trend = np.zeros_like(trend)
        _trend_gradient(streams, scale, inverse_rate, by_trend, np.empty(trend.shape[1]))
        return by_trend, streams.rhythm.table.copy()
    observed = observed_spans(streams)
    spans = Spans._make(map(np.concatenate, zip(effect_spans(streams), observed, strict=True)))
    weight = np.r_[inverse_rate, -observed.length] * scale[spans.kind, spans.sequence]
    return span_slopes(streams.rhythm, streams.knots, trend, spans, weight)


def time_shares(knots: Floats, duration: Floats) -> Floats:
    """Each step's share of all observed time: the weights under which a trend has mean 1."""
    ordered = np.sort(duration)
    shorter = np.searchsorted(ordered, knots)
    before = np.concatenate([[0.0], np.cumsum(ordered)])
    up_to = before[shorter] + knots * (len(ordered) - shorter)
    time = np.maximum(np.diff(up_to, append=before[-1]), 0.0)
    return time / time.sum() if time.sum() > 0 else np.full(len(knots), 1 / len(knots))


def pseudo_events(streams: Streams) -> Floats:
    """``[type, step]`` exponents that keep the trend's prior away from zero where a type occurs.

    In logs there is endless room near zero, which would favour any edge that can stand in for the
    trend in its troughs. The exponent is 2 at most, and fades out where the type is absent.
    """
    steps, rows = len(streams.knots), streams.effect_offsets[:, [0, -1]]
    counts = [
        np.bincount(streams.effect_steps[a:b, 0], streams.effect_weight[a:b], steps)
        for a, b in rows
    ]
    nearby = ndimage.uniform_filter1d(
        np.array(counts, dtype=np.float64), 1 + 2 * (steps // 48), axis=1
    )
    return np.clip(nearby / 8, 0.0, 2.0)
