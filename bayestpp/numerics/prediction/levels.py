"""A sequence's levels given only its past, instant by instant.

Each event counts as background with its chance at the time. Given those counts and the shared
activity, a level is gamma. The activity is summed over nodes that follow its posterior.
"""

import math
from typing import NamedTuple

import numpy as np

from bayestpp.numerics.compiled import Floats, Ints, compiled, exp, fill, inner, log1p, total

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_LOG_WEIGHTS = np.log(_WEIGHTS) + _NODES**2 / 2


class LevelFilter(NamedTuple):
    """``[draw, type]`` values, but for the last, which are carried from block to block."""

    variance: Floats
    loading: Floats
    events: Floats
    exposure: Floats
    activity: Floats
    """``[draw, mean or deviation]``."""


class Arrivals(NamedTuple):
    """The scored events at some instants."""

    opens: np.ndarray
    """By instant, whether it is its sequence's first."""
    offsets: Ints
    type: Ints


@inner
def _weigh_nodes(state: LevelFilter, draw: int, means: Floats, weights: Floats) -> None:
    """Write each node's weight and ``[type, node]`` mean levels, once the nodes fit."""
    for _ in range(20):
        centre, spread = state.activity[draw, 0], state.activity[draw, 1]
        for n in range(len(_NODES)):
            weights[n] = _LOG_WEIGHTS[n] - (centre + spread * _NODES[n]) ** 2 / 2
        for kind in range(len(means)):
            variance, loading = state.variance[draw, kind], state.loading[draw, kind]
            count, exposure = state.events[draw, kind], state.exposure[draw, kind]
            for n in range(len(_NODES)):
                log_shared = loading * (centre + spread * _NODES[n] - loading / 2)
                shared = exp(log_shared)
                excess = variance * exposure * shared
                weights[n] += count * log_shared - (1 / variance + count) * log1p(excess)
                means[kind, n] = shared * (1 + variance * count) / (1 + excess)
        top, first, second = -math.inf, 0.0, 0.0
        for n in range(len(_NODES)):
            top = max(top, weights[n])
        for n in range(len(_NODES)):
            weights[n] = exp(weights[n] - top)
        mass = total(weights)
        for n in range(len(_NODES)):
            weights[n] /= mass
            first, second = first + weights[n] * _NODES[n], second + weights[n] * _NODES[n] ** 2
        state.activity[draw, 0] += spread * first
        state.activity[draw, 1] = min(spread * math.sqrt(max(second - first**2, 0.3)), 1.0)
        if abs(first) < 1:
            return


@compiled
def follow_levels(
    state: LevelFilter, arrivals: Arrivals, mass: Floats, background: Floats, excited: Floats
) -> tuple[Floats, Floats]:
    """The ``[instant, type, draw]`` mean and gamma shape of the levels, after each instant.

    ``mass`` is the background's integral since the instant before. The other two are the
    ``[event, draw]`` parts of the rate, and ``background`` is multiplied by the level of its time.
    """
    instants, types, draws = mass.shape
    level, shape = np.empty(mass.shape), np.empty(mass.shape)
    means, weights = np.empty((types, len(_NODES))), np.empty(len(_NODES))
    for i in range(instants):
        for draw in range(draws):
            if arrivals.opens[i]:
                fill(state.events[draw], 0.0)
                fill(state.exposure[draw], 0.0)
                state.activity[draw, 0], state.activity[draw, 1] = 0.0, 1.0
            for kind in range(types):
                state.exposure[draw, kind] += mass[i, kind, draw]
            if arrivals.offsets[i + 1] > arrivals.offsets[i]:
                _weigh_nodes(state, draw, means, weights)
            for event in range(arrivals.offsets[i], arrivals.offsets[i + 1]):
                kind, mean = arrivals.type[event], 0.0
                for n in range(len(_NODES)):
                    mean += weights[n] * means[kind, n]
                own = background[event, draw] = mean * background[event, draw]
                state.events[draw, kind] += own / (own + excited[event, draw] + 1e-300)
            _weigh_nodes(state, draw, means, weights)
            for kind in range(types):
                mean = square = 0.0
                for n in range(len(_NODES)):
                    mean += weights[n] * means[kind, n]
                    square += weights[n] * means[kind, n] ** 2
                square *= 1 + 1 / (1 / state.variance[draw, kind] + state.events[draw, kind])
                level[i, kind, draw] = mean
                shape[i, kind, draw] = 1 / max(square / (mean * mean + 1e-300) - 1, 1e-12)
    return level, shape
