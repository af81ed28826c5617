"""Each sequence's likelihood with its lags integrated out, by sequential importance sampling.

A target's edges are taken one by one. Each lag is summed over a grid and then drawn from it, while
the edges still to come stand in with their population's average kernel.
"""

import numpy as np

from bayestpp.numerics import likelihood
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.likelihood import Edges
from bayestpp.numerics.profile import lag_profile
from bayestpp.numerics.streams import Streams

PARTICLES = 3


def tail_heavy_shares(rng: np.random.Generator, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
    """Rising shares of a law along the last axis, at random offsets, and their weights.

    Even steps of an angle put more points in the tails than equal shares would.
    """
    angle = np.pi * (np.arange(shape[-1]) + rng.random((*shape[:-1], 1))) / shape[-1]
    return (1 - np.cos(angle)) / 2, np.pi / 2 * np.sin(angle) / shape[-1]


def blur(edges: Edges, lag_sd: Floats) -> Edges:
    """Edges whose wider onsets stand in for a ``[source, target]`` spread between sequences."""
    spread = np.sqrt(12) * lag_sd[edges.source, edges.target]
    return edges._replace(width=np.hypot(edges.width, spread))


def _choose(rng: np.random.Generator, logs: Floats) -> tuple[Floats, np.ndarray]:
    """Each row's log total, and an index drawn by its weights."""
    top = logs.max(axis=1, keepdims=True)
    cumulative = np.exp(logs - top).cumsum(axis=1)
    total = cumulative[:, -1:]
    return (top + np.log(total))[:, 0], (cumulative < total * rng.random(total.shape)).sum(axis=1)


def draw_weighted_lags(
    rng: np.random.Generator,
    streams: Streams,
    edges: Edges,
    blurred: Edges,
    level: Floats,
    shape: Floats,
    grids: Floats,
    log_weights: Floats,
    factors: Floats,
) -> tuple[Floats, Floats]:
    """Draw ``[edge, sequence]`` lags, with each sequence's log of prior over proposal.

    The likelihood at those lags, times that ratio, is unbiased for the marginal likelihood.
    ``factors``, by edge and for all sequences or each, multiply the grids.
    """
    sequences = np.arange(level.shape[1])
    lags, log_ratio = np.empty((len(edges.source), len(sequences))), np.zeros(len(sequences))
    background = likelihood.background_rates(streams, level, shape).background
    for target in np.unique(edges.target).tolist():
        parents = np.flatnonzero(edges.target == target).tolist()
        offsets = streams.effect_offsets[target]
        rows = slice(offsets[0], offsets[-1])
        stand_ins = [likelihood.edge_rate(streams, blurred, edge) for edge in parents[1:]]
        weights, totals, drawn = [], [], np.empty((PARTICLES, *lags.shape))
        for particle in range(PARTICLES if stand_ins else 1):
            rate = background[rows]
            integral = np.zeros(len(sequences))
            ratio = np.zeros(len(sequences))
            for done, edge in enumerate(parents):
                grid = grids[particle, edge] * factors[edge, :, None]
                kernel = (edges.branching[edge], edges.decay[edge], edges.width[edge])
                rest = sum((part for part, _ in stand_ins[done:]), start=rate)
                gains = lag_profile(streams, edges.source[edge], target, *kernel, rest, grid)
                total, index = _choose(rng, gains + log_weights[particle, edge])
                drawn[particle, edge] = grids[particle, edge, index] * factors[edge]
                ratio = ratio + total - gains[sequences, index]
                own_rate, own_integral = likelihood.edge_rate(
                    streams, edges._replace(lag=drawn[particle]), edge
                )
                rate, integral = rate + own_rate, integral + own_integral
            fit = -integral
            likelihood.add_by_sequence(offsets, streams.effect_weight[rows], np.log(rate), fit)
            weights.append(ratio + fit)
            totals.append(fit)
        total, particle_of = _choose(rng, np.column_stack(weights))
        lags[parents] = drawn[particle_of, :, sequences].T[parents]
        log_ratio += total - np.log(len(weights)) - np.array(totals)[particle_of, sequences]
    return lags, log_ratio
