"""Slow, direct computations that share no code with the package."""

import itertools
import math

import numpy as np
import pandas as pd
from scipy import integrate, stats

import bayestpp as bt

NODES, WEIGHTS = np.polynomial.legendre.leggauss(24)


def average(function, width, breaks):
    """The mean of ``function`` over [0, width], by Gauss-Legendre between its breakpoints."""
    if width == 0:
        return function(0.0)
    points = sorted({0.0, width, *(point for point in breaks if 0 < point < width)})
    total = 0.0
    for low, high in itertools.pairwise(points):
        nodes = low + (high - low) * (NODES + 1) / 2
        total += (
            (high - low) / 2 * sum(w * function(x) for w, x in zip(WEIGHTS, nodes, strict=True))
        )
    return total / width


def delay_cdf(gap, decay, lag, width):
    """P(delay < gap) for a lag uniform in its box, plus an exponential."""
    early = gap - lag + width / 2
    if early <= 0:
        return 0.0
    if width == 0:
        return -math.expm1(-decay * early)
    inside = min(early, width)
    return (
        inside + math.exp(-decay * (early - inside)) * math.expm1(-decay * inside) / decay
    ) / width


def delay_density(gap, decay, lag, width):
    early = gap - lag + width / 2
    if early <= 0:
        return 0.0
    if width == 0:
        return decay * math.exp(-decay * early)
    inside = min(early, width)
    return -math.exp(-decay * (early - inside)) * math.expm1(-decay * inside) / width


def over_cause(function, gap, cause_tick, decay, lag, width):
    """Average a function of the true gap over the cause's place in its tick."""
    corners = [
        gap - lag + side * width / 2 - scale / decay for side in (1, -1) for scale in (0, 4, 16, 40)
    ]
    return average(lambda x: function(gap - x, decay, lag, width), cause_tick, corners)


def log_likelihood(parameters, events, lag_factor=None, rhythm=None, breaks=None):
    """Each sequence's log-likelihood by a double loop over events.

    ``lag_factor(sequence, source, target, cause)`` multiplies a cause's lag. The baseline is
    multiplied by ``rhythm(sequence, target, times)``, which jumps only at ``breaks[sequence]``.
    """
    types, sequences = len(events.types), len(events.sequences)
    pair = (types, types)

    def full(name, shape, default):
        return np.broadcast_to(parameters.get(name, default), shape)

    branching, decay = full("branching", pair, 0), full("decay", pair, 1)
    lags = full("sequence_lag", (sequences, *pair), parameters.get("lag", 0.0))
    level = full("level", (sequences, types), 1.0) * parameters["baseline"]
    knots = np.asarray(parameters.get("knots", [0.0]))
    trend = full("trend", (types, len(knots)), 1.0)

    def trend_area(target, low, high):
        edges = np.unique(np.clip([*knots, *(breaks[s] if rhythm else ()), np.inf], low, high))
        return height(target, (edges[1:] + edges[:-1]) / 2) @ np.diff(edges)

    def height(target, times):
        steps = trend[target, np.searchsorted(knots, times, side="right") - 1]
        return steps * rhythm(s, target, times) if rhythm and len(times) else steps

    result = np.zeros(sequences)
    for s, target in itertools.product(range(sequences), range(types)):
        tick, rows = events.resolution[target], slice(*events.offsets[target, s : s + 2])
        effects = events.time[rows][events.scored[rows]]
        spans = slice(*events.intervals.offsets[target, s : s + 2])
        intervals = list(
            zip(events.intervals.low[spans], events.intervals.high[spans], strict=True)
        )
        if tick:
            rates = np.array([trend_area(target, t, t + tick) / tick for t in effects])
        else:
            rates = height(target, effects)
        rates = rates * level[s, target]
        result[s] -= level[s, target] * sum(trend_area(target, *span) for span in intervals)
        for source in np.flatnonzero(branching[:, target]):
            own_tick = events.resolution[source]
            for cause in events.time[slice(*events.offsets[source, s : s + 2])]:
                lag = lags[s, source, target]
                lag *= lag_factor(s, source, target, cause) if lag_factor else 1.0
                width = min(full("onset_width", pair, 0.0)[source, target], 2 * lag)
                kernel = own_tick, decay[source, target], lag, width
                known = events.exogenous[source]
                free = -np.inf if known else cause + own_tick
                for i, effect in enumerate(effects):
                    if (effect <= cause - known * tick) or effect < free - 1e-9 * own_tick:
                        continue
                    gap = effect - cause
                    if tick:
                        value = over_cause(delay_cdf, gap + tick, *kernel) - over_cause(
                            delay_cdf, gap, *kernel
                        )
                        rates[i] += branching[source, target] * value / tick
                    else:
                        rates[i] += branching[source, target] * over_cause(
                            delay_density, gap, *kernel
                        )
                if tick and not known:
                    phase = events.phase[target, s]
                    free = phase + tick * math.ceil((free - phase) / tick - 1e-9)
                for low, high in intervals:
                    if high > max(low, free):
                        mass = over_cause(delay_cdf, high - cause, *kernel)
                        mass -= over_cause(delay_cdf, max(low, free) - cause, *kernel)
                        result[s] -= branching[source, target] * mass
        result[s] += np.log(rates).sum()
    return result


def rescaled_gaps(parameters, events, target):
    """Gaps of one type's compensator, with sequences laid end to end. They are Exp(1) if exact."""
    types = len(events.types)
    knots = np.asarray(parameters.get("knots", [0.0]))
    trend = np.broadcast_to(parameters.get("trend", 1.0), (types, len(knots)))[target]
    points, before = [0.0], 0.0
    for s, end in enumerate(events.duration):
        times = [*events.time[slice(*events.offsets[target, s : s + 2])], end]
        level = parameters["level"][s, target] if "level" in parameters else 1.0
        area = [trend @ np.diff(np.minimum(np.append(knots, np.inf), t)) for t in times]
        total = parameters["baseline"][target] * level * np.array(area)
        for source in np.flatnonzero(parameters["branching"][:, target]):
            lag = (
                parameters["sequence_lag"][s] if "sequence_lag" in parameters else parameters["lag"]
            )
            width = np.broadcast_to(parameters.get("onset_width", 0.0), (types, types))[
                source, target
            ]
            lag = lag[source, target]
            kernel = parameters["decay"][source, target], lag, min(width, 2 * lag)
            causes = events.time[slice(*events.offsets[source, s : s + 2])]
            mass = [sum(delay_cdf(t - cause, *kernel) for cause in causes) for t in times]
            total += parameters["branching"][source, target] * np.array(mass)
        points.extend(before + total[:-1])
        before += total[-1]
    return np.diff(points)


def clusters(rng, values, duration, lag_factor, rhythm=None):
    """A few exact events with a constant baseline, or one thinned by ``rhythm`` (at most 4)."""
    types, cells = len(values["baseline"]), []
    for s, end in enumerate(duration):
        waiting = [
            (time, kind)
            for kind, rate in enumerate(values["baseline"])
            for time in rng.uniform(0, end, rng.poisson(4 * rate * end))
            if 4 * rng.random() < (rhythm(s, kind, time) if rhythm else 1.0)
        ]
        for time, source in waiting:
            cells.append((source, s, time))
            for target in np.repeat(range(types), rng.poisson(values["branching"][source])):
                lag = values["lag"][s, source, target] * lag_factor(s, source, target, time)
                box = min(values["onset_width"][source, target], 2 * lag) * (rng.random() - 0.5)
                effect = time + lag + box + rng.exponential(1 / values["decay"][source, target])
                waiting += [(effect, target)] * int(effect < end)
    kind, sequence, time = np.reshape(sorted(cells), (-1, 3)).T
    rows = np.arange(types)[:, None] * len(duration) + np.arange(len(duration) + 1)
    offsets = np.searchsorted(kind * len(duration) + sequence, rows)
    return bt.Events.from_arrays(time.copy(), offsets, duration, range(types))


def assert_uniform(shares):
    """Assert that each ``[draw, ...]`` array is uniform. Pooling elements sharpens the test."""
    for moment, expected in ((lambda x: x, 0.5), (lambda x: np.square(x - 0.5), 1 / 12)):
        means = [moment(share).reshape(len(share), -1).mean(axis=1) for share in shares]
        assert_agrees(np.column_stack(means), expected)


def untruncated_law(family, mean, sd):
    if family == "lognormal":
        variance = np.log1p((sd / mean) ** 2)
        return stats.lognorm(np.sqrt(variance), scale=mean * np.exp(-variance / 2))
    return stats.norm(mean, sd) if family == "normal" else stats.expon(scale=mean)


def quadrature(function, low, high):
    return integrate.quad(function, low, high, epsabs=0, epsrel=1e-9, limit=200)[0]


def make_events(rows, **keywords):
    """Events from ``(time, type)`` or ``(sequence, time, type)`` rows."""
    columns = ["sequence", "time", "type"][-len(rows[0]) :]
    return bt.Events.from_frame(pd.DataFrame(rows, columns=columns), **keywords)


def random_problem(seed, ticks=(0.0, 0.0, 0.0), smooth=False, flexible=False, start=1.0):
    """Three types in three sequences, with history and ties, and parameters for them."""
    rng = np.random.default_rng(seed)
    rows = []
    for sequence, (label, tick) in itertools.product(range(3), enumerate(ticks)):
        times = rng.uniform(0, 9, rng.integers(1, 6))
        times = np.append(times, times[0])
        rows += [(sequence, t // tick * tick if tick else t, label) for t in times]
    events = make_events(rows, start=start, end=9.3, resolution=dict(enumerate(ticks)))
    parameters = {
        "baseline": rng.uniform(0.1, 1, 3),
        "branching": rng.uniform(0.1, 0.8, (3, 3)) * (rng.random((3, 3)) < 0.8),
        "decay": rng.uniform(0.3, 5, (3, 3)),
        "lag": rng.uniform(0.05, 3, (3, 3)),
    }
    if smooth:
        parameters["onset_width"] = rng.uniform(0.05, 1.9, (3, 3)) * parameters["lag"]
    if flexible:
        parameters |= {
            "level": rng.uniform(0.5, 2, (3, 3)),
            "knots": [0, 1.3, 1.6, 5],
            "trend": rng.uniform(0.3, 2, (3, 4)),
        }
    return parameters, events


def assert_agrees(draws, expected, expected_error=0.0, limit=4.5):
    """Assert that the means of ``[draw, column]`` values match, within their batch-means error."""
    draws = np.asarray(draws, dtype=float)
    batches = np.array([batch.mean(axis=0) for batch in np.array_split(draws, 40)])
    error = np.hypot(batches.std(axis=0, ddof=1) / np.sqrt(len(batches)), expected_error)
    scores = (draws.mean(axis=0) - expected) / (error + 1e-12)
    assert np.abs(scores).max() < limit, (
        f"z = {scores.round(1)}, means = {draws.mean(axis=0)}, expected {expected}"
    )


def assert_calibrated(probability, happened, bins=5):
    """Within each range of probabilities, as many things happen as were expected."""
    probability, happened = np.asarray(probability), np.asarray(happened)
    for cell in range(bins):
        own = np.minimum(probability * bins // 1, bins - 1) == cell
        error = np.sqrt((probability[own] * (1 - probability[own])).sum())
        assert abs((happened[own] - probability[own]).sum()) <= 4 * error + 1, cell
