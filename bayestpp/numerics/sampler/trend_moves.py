"""Moves on the trend or a rhythm: random walks in logs, given each step's background events."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from bayestpp.numerics import trend
from bayestpp.numerics.compiled import Floats, add_scaled, compiled, copy, dot, exp, inner, total
from bayestpp.numerics.sampler.random import accept, slice_step
from bayestpp.numerics.sampler.state import (
    BASELINE,
    ROUGHNESS,
    Priors,
    State,
    Work,
    is_fixed,
    log_prior,
)
from bayestpp.numerics.streams import Streams

_LEAPFROG_STEPS = 8

Counts = tuple[Floats, Floats, Floats]
"""By step: the events, those expected under a flat trend, and the share of time."""


@inner
def _log_likelihood(counts: Counts, logs: Floats, scale: float, heights: Floats) -> float:
    """Write the trend of mean 1 whose logs are ``scale * logs``, and score it."""
    events, expected, shares = counts
    top = -math.inf
    for step in range(len(logs)):
        top = max(top, scale * logs[step])
    for step in range(len(logs)):
        heights[step] = exp(scale * logs[step] - top)
    mean = dot(shares, heights)
    for step in range(len(logs)):
        heights[step] /= mean
    return (
        scale * dot(events, logs) - total(events) * (top + math.log(mean)) - dot(expected, heights)
    )


@inner
def _squared_steps(logs: Floats) -> float:
    result = 0.0
    for step in range(1, len(logs)):
        result += (logs[step] - logs[step - 1]) ** 2
    return result


@inner
def _log_density(
    counts: Counts, precision: float, logs: Floats, heights: Floats, gradient: Floats
) -> float:
    events, expected, shares = counts
    result = _log_likelihood(counts, logs, 1.0, heights) - precision * _squared_steps(logs) / 2
    surplus = dot(expected, heights) - total(events)
    for step in range(len(logs)):
        gradient[step] = events[step] + (surplus * shares[step] - expected[step]) * heights[step]
    for step in range(1, len(logs)):
        pull = precision * (logs[step] - logs[step - 1])
        gradient[step] -= pull
        gradient[step - 1] += pull
    return result


@inner
def _solve(inverse_pivot: Floats, precision: float, momentum: Floats, velocity: Floats) -> None:
    """Solve with the tridiagonal mass matrix."""
    carried = 0.0
    for step in range(len(momentum)):
        velocity[step] = momentum[step] + carried
        carried = precision * inverse_pivot[step] * velocity[step]
    carried = 0.0
    for step in range(len(momentum) - 1, -1, -1):
        carried = velocity[step] = (velocity[step] + precision * carried) * inverse_pivot[step]


@inner
def _hamiltonian_step(
    rng: Generator, counts: Counts, precision: float, size: float, logs: Floats, buffers: Floats
) -> bool:
    """One trajectory. The mass matrix is the prior's precision plus the counts."""
    inverse_pivot, momentum, velocity = buffers[0], buffers[1], buffers[2]
    position, heights, gradient = buffers[3], buffers[4], buffers[5]
    events, last = counts[0], len(logs) - 1
    floor = min(0.3, (total(events) + 1) / len(logs))
    excess = carried = 0.0
    for step in range(len(logs)):
        excess = events[step] + floor + precision * excess / (precision + excess)
        pivot = excess + (precision if step < last else 0.0)
        noise = math.sqrt(pivot) * rng.standard_normal()
        inverse_pivot[step], momentum[step] = 1 / pivot, noise + carried
        carried = -precision / pivot * noise
    copy(logs, position)
    start = density = _log_density(counts, precision, position, heights, gradient)
    for leap in range(_LEAPFROG_STEPS + 2):
        if leap > 0:
            add_scaled(momentum, size if 1 < leap <= _LEAPFROG_STEPS else size / 2, gradient)
        _solve(inverse_pivot, precision, momentum, velocity)
        if leap == 0:
            start -= dot(momentum, velocity) / 2
        elif leap <= _LEAPFROG_STEPS:
            add_scaled(position, size, velocity)
            density = _log_density(counts, precision, position, heights, gradient)
    if not accept(rng, density - dot(momentum, velocity) / 2 - start):
        return False
    for step in range(len(logs)):
        logs[step] = position[step] - position[0]
    return True


@inner
def _roughness_log_density(step: float, given: Any) -> float:
    """With the roughness times ``exp(step)``, and the trend either held or stretched with it."""
    priors, target, roughness, stretch, counts, logs, heights = given
    moved = roughness * math.exp(step)
    prior = log_prior(priors, ROUGHNESS, 0, target, moved) + step
    if stretch:
        return prior + _log_likelihood(counts, logs, math.exp(step), heights)
    return prior - (len(logs) - 1) * step - len(logs) * _squared_steps(logs) / (2 * moved * moved)


@inner
def _update_walk(
    rng: Generator,
    priors: Priors,
    target: int,
    counts: Counts,
    walk: tuple[float, Floats, Floats],
    log_size: Floats,
    gain: float,
    buffers: Floats,
) -> float:
    """Update one type's ``walk``: its roughness, which is returned, its logs and its heights."""
    roughness, logs, heights = walk
    size = math.exp(log_size[target]) * (0.3 + rng.random())
    accepted = _hamiltonian_step(rng, counts, len(logs) / roughness**2, size, logs, buffers)
    log_size[target] = min(log_size[target] + gain * (accepted - 0.85), -0.7)
    for turn in range(0 if is_fixed(priors, ROUGHNESS, 0, target) else 2):
        given = priors, target, roughness, turn == 1, counts, logs, buffers[0]
        factor = math.exp(slice_step(rng, _roughness_log_density, given, 3.0))
        roughness *= factor
        for step in range(len(logs) if turn == 1 else 0):
            logs[step] *= factor
    _log_likelihood(counts, logs, 1.0, heights)
    return roughness


@compiled
def update_walks(
    rng: Generator,
    priors: Priors,
    counts: Counts,
    walks: tuple[Floats, Floats, Floats],
    log_size: Floats,
    gain: float,
) -> None:
    """Update any walk of each type. All arrays but the shares of time have a row for each."""
    (events, expected, shares), (roughness, logs, heights) = counts, walks
    buffers = np.empty((6, len(shares)))
    for target in range(len(events)):
        own, walk = (
            (events[target], expected[target], shares),
            (roughness[target], logs[target], heights[target]),
        )
        roughness[target] = _update_walk(rng, priors, target, own, walk, log_size, gain, buffers)


@compiled
def update_trends(
    rng: Generator,
    streams: Streams,
    priors: Priors,
    state: State,
    work: Work,
    events: Floats,
    log_size: Floats,
    gain: float,
) -> None:
    """Update each type's trend, with no rhythm. ``gain`` steers the leapfrog's ``log_size``."""
    for target in range(len(events)):
        values, logs, expected = state.values[0, target], state.log_trend[target], work.steps[6]
        trend.step_exposure(streams, target, state.level[target], work.steps[0], expected)
        for step in range(len(expected)):
            expected[step] = max(expected[step], 0.0) * values[BASELINE]
        counts = events[target], expected, priors.time_shares
        walk = values[ROUGHNESS], logs, state.trend[target]
        values[ROUGHNESS] = _update_walk(
            rng, priors, target, counts, walk, log_size, gain, work.steps
        )
