"""A sequence's lags given only its past, on a grid for each edge.

An edge's likelihood takes its target's other edges at their mean, so one parent is exact.
"""

import math
from typing import NamedTuple

import numpy as np

from bayestpp.numerics.compiled import Floats, Ints, bare, copy, dot, exp, inner, total
from bayestpp.numerics.prediction.levels import Arrivals
from bayestpp.numerics.prediction.pending import Links, link_mass
from bayestpp.numerics.streams import Streams

_GOLDEN = (math.sqrt(5) - 1) / 2


class LagFilter(NamedTuple):
    """``[link, point]`` values for the links of distinct draws, which come first."""

    grid: Floats
    prior: Floats
    weight: Floats
    """Carried from block to block."""
    share: Floats
    """For every link, the quantile at which its lag is read. It moves within a stratum."""
    stratum: Floats
    factor: Floats
    """``[link, sequence]`` or ``[link, 1]``, for every link: what the covariates make of a lag."""


@inner
def _normalise(weight: Floats) -> None:
    mass = total(weight)
    for g in range(len(weight)):
        weight[g] = weight[g] / mass + 1e-200


def follow_lags(
    streams: Streams,
    links: Links,
    state: LagFilter,
    particles: int,
    sequence: Ints,
    low: Floats,
    high: Floats,
    arrivals: Arrivals,
    time: Floats,
    background: Floats,
) -> Floats:
    """One ``[instant, link]`` draw of the lags after each instant.

    ``low`` and ``high`` bound what each type has observed since the instant before. The arrivals
    are at ``time``, with an ``[event, draw]`` ``background`` rate, which is overwritten.
    """
    lags, terms = np.empty((len(sequence), len(links.source))), np.empty(state.grid.shape)
    steps = sequence, low, high
    _follow(streams, links, state, particles, steps, arrivals, time, background, terms, lags)
    return lags


@bare
def _follow(
    streams: Streams,
    links: Links,
    state: LagFilter,
    particles: int,
    steps: tuple[Ints, Floats, Floats],
    arrivals: Arrivals,
    time: Floats,
    rates: Floats,
    terms: Floats,
    lags: Floats,
) -> None:
    (count, points), grid, weight = state.grid.shape, state.grid, state.weight
    sequence, low, high = steps
    for i in range(len(sequence)):
        own = sequence[i]
        factor = state.factor[:, min(own, state.factor.shape[1] - 1)]
        for link in range(count):
            if arrivals.opens[i]:
                copy(state.prior[link], weight[link])
            start, end, least = low[i, links.target[link]], high[i, links.target[link]], math.inf
            if end > start:
                for g in range(points):
                    lag = grid[link, g] * factor[link]
                    mass = link_mass(streams, links, link, own, math.inf, lag, start, end)
                    terms[link, g], least = mass, min(least, mass)
                for g in range(points):
                    weight[link, g] *= exp(least - terms[link, g])
                _normalise(weight[link])
        for event in range(arrivals.offsets[i], arrivals.offsets[i + 1]):
            kind, start = arrivals.type[event], time[event]
            end = start + streams.tick[kind]
            for link in range(count):
                if links.target[link] == kind:
                    for g in range(points):
                        lag = grid[link, g] * factor[link]
                        mass = link_mass(streams, links, link, own, math.inf, lag, start, end)
                        terms[link, g] = mass / (streams.tick[kind] or 1.0)
                    rates[event, links.particle[link]] += dot(weight[link], terms[link])
            for link in range(count):
                if links.target[link] == kind:
                    rate = rates[event, links.particle[link]]
                    rest = max(rate - dot(weight[link], terms[link]), 1e-12 * rate + 1e-100)
                    for g in range(points):
                        weight[link, g] *= rest + terms[link, g]
                    _normalise(weight[link])
        for link in range(len(links.source)):
            share = state.share[link] = 0.5 if arrivals.opens[i] else state.share[link] + _GOLDEN
            left, g = (state.stratum[link] + share % 1) / particles, 0
            while g < points - 1 and left > weight[link % count, g]:
                left, g = left - weight[link % count, g], g + 1
            lags[i, link] = grid[link % count, g] * factor[link]
