"""Each sequence's likelihood with its levels integrated out.

For one type, the product of its events' rates is a polynomial in the level, so the gamma factor
integrates exactly. The activity that all types share takes Gauss-Hermite quadrature about its mode.
"""

import math
from typing import NamedTuple

import numpy as np

from bayestpp.numerics.compiled import Floats, compiled, copy, exp, fill, inner, log, log1p, total
from bayestpp.numerics.likelihood import Rates
from bayestpp.numerics.streams import Streams

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(12)
_LOG_WEIGHTS = np.log(_WEIGHTS / math.sqrt(2 * math.pi)) + _NODES**2 / 2
_NEGLIGIBLE = 1e-150


class _Polynomials(NamedTuple):
    """One sequence's polynomials: ``terms[start:stop]`` weighs ``first``, ``first + 1``, ...
    background events, when the shared factor is 1.
    """

    terms: Floats
    start: np.ndarray
    stop: np.ndarray
    first: Floats
    expected: Floats
    """Background events at level 1."""
    variance: Floats
    loading: Floats


@inner
def _expand(
    background: Floats,
    excited: Floats,
    weight: Floats,
    expected: float,
    variance: float,
    out: Floats,
) -> tuple[int, int, float]:
    """Write log terms by number of background events. Returns their range and a log factor.

    The expansion is about the likeliest level, where dropping tiny terms is safe.
    """
    level = 1.0
    for _ in range(3 if len(weight) > 32 else 0):
        count = 0.0
        for i in range(len(weight)):
            count += weight[i] * level * background[i] / (level * background[i] + excited[i])
        level = (1 + variance * count) / (1 + variance * expected)
    low, high, log_factor, product = 0, 1, 0.0, 1.0
    out[0] = 1.0
    for i in range(len(weight)):
        rate = level * background[i] + excited[i]
        other = excited[i] / rate
        chance = level * background[i] / rate
        for _ in range(int(weight[i])):
            product *= rate
            if not 1e-100 < product < 1e100:
                log_factor, product = log_factor + log(product), 1.0
            band, previous = out[low : high + 1], 0.0
            band[high - low] = 0.0
            for k in range(len(band)):
                band[k], previous = band[k] * other + previous * chance, band[k]
            high += band[high - low] > _NEGLIGIBLE
            low += band[0] < _NEGLIGIBLE
    rising, log_level = 0.0, log(level)
    for k in range(high):
        if k >= low:
            out[k] = log(out[k]) + rising - k * log_level
        rising += log1p(k * variance)
    return low, high, log_factor + log(product)


@inner
def _log_integrand(
    polynomials: _Polynomials, activity: Floats, buffers: Floats, out: Floats
) -> None:
    """The log-likelihood plus log prior, up to a constant, at a few values of the activity."""
    log_ratio, top, sums = buffers[0], buffers[1], buffers[2]
    for n in range(len(activity)):
        out[n] = -(activity[n] ** 2) / 2
    for target in range(len(polynomials.first)):
        variance, loading = polynomials.variance[target], polynomials.loading[target]
        terms = polynomials.terms[polynomials.start[target] : polynomials.stop[target]]
        for n in range(len(activity)):
            log_shared = loading * (activity[n] - loading / 2)
            excess = log1p(variance * polynomials.expected[target] * exp(log_shared))
            log_ratio[n] = log_shared - excess
            out[n] += polynomials.first[target] * log_ratio[n] - excess / variance
        fill(top, -math.inf)
        fill(sums, 0.0)
        for k in range(len(terms)):
            for n in range(len(activity)):
                top[n] = max(top[n], terms[k] + k * log_ratio[n])
        for k in range(len(terms)):
            for n in range(len(activity)):
                sums[n] += exp(terms[k] + k * log_ratio[n] - top[n])
        for n in range(len(activity)):
            out[n] += top[n] + log(sums[n])


@inner
def _integrate_activity(polynomials: _Polynomials, buffers: Floats) -> float:
    """Move and scale the nodes until they sit on the integrand's bulk, then sum."""
    activity, logs = buffers[3], buffers[4]
    centre, scale, result = 0.0, 1.0, 0.0
    for _ in range(30):
        for n in range(len(_NODES)):
            activity[n] = centre + scale * _NODES[n]
        _log_integrand(polynomials, activity, buffers, logs)
        best = 0
        for n in range(len(_NODES)):
            best = n if logs[n] > logs[best] else best
        peak, middle = logs[best], min(max(best, 1), len(_NODES) - 2)
        # A parabola through the three highest nodes says where the bulk is.
        left = (logs[middle] - logs[middle - 1]) / (_NODES[middle] - _NODES[middle - 1])
        right = (logs[middle + 1] - logs[middle]) / (_NODES[middle + 1] - _NODES[middle])
        curvature = max(
            2 * (left - right) / (_NODES[middle + 1] - _NODES[middle - 1]), scale * scale
        )
        shift = (_NODES[middle] + _NODES[middle + 1]) / 2 + right / curvature
        for n in range(len(_NODES)):
            logs[n] = exp(logs[n] + _LOG_WEIGHTS[n] - peak)
        result = peak + math.log(scale * total(logs))
        if abs(shift) < 1 and 0.7 < curvature < 1.5:
            break
        centre += scale * min(max(shift, -6.0), 6.0)
        scale /= math.sqrt(min(curvature, 25.0))
    return result


@compiled
def without_levels(streams: Streams, rates: Rates, level_sd: Floats, activity_sd: Floats) -> Floats:
    """Each sequence's marginal log-likelihood, from ``rates`` computed at level 1."""
    types, sequences = rates.background_integral.shape
    result, buffers = np.empty(sequences), np.empty((5, len(_NODES)))
    polynomials = _Polynomials(
        np.empty(int(total(streams.effect_weight)) + 2 * types),
        np.empty(types, np.int64),
        np.empty(types, np.int64),
        np.empty(types),
        np.empty(types),
        np.empty(types),
        activity_sd,
    )
    for sequence in range(sequences):
        used, log_factor = 0, 0.0
        copy(rates.background_integral[:, sequence], polynomials.expected)
        for target in range(types):
            rows = slice(
                streams.effect_offsets[target, sequence],
                streams.effect_offsets[target, sequence + 1],
            )
            variance = polynomials.variance[target] = level_sd[target] ** 2
            low, high, factor = _expand(
                rates.background[rows],
                rates.excited[rows],
                streams.effect_weight[rows],
                polynomials.expected[target],
                variance,
                polynomials.terms[used:],
            )
            polynomials.start[target], polynomials.stop[target] = used + low, used + high
            polynomials.first[target] = low
            used += high
            log_factor += factor - rates.excited_integral[target, sequence]
        result[sequence] = log_factor + _integrate_activity(polynomials, buffers)
    return result


def likely_levels(streams: Streams, rates: Rates, spread: Floats) -> Floats:
    """Rough ``[type, sequence]`` levels, by a few steps of EM from ``rates`` at level 1."""
    level, variance = np.ones(rates.background_integral.shape), spread[:, None] ** 2
    cell = np.repeat(np.arange(level.size), np.diff(streams.effect_offsets).ravel())
    for _ in range(3):
        background = level.ravel()[cell] * rates.background
        counts = np.bincount(
            cell, streams.effect_weight * background / (background + rates.excited), level.size
        )
        level = (1 + variance * counts.reshape(level.shape)) / (
            1 + variance * rates.background_integral
        )
    return level
