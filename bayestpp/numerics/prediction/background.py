"""The baseline with its trend under several draws, over any stretch of time."""

from typing import NamedTuple

import numpy as np

from bayestpp.numerics.compiled import Floats, Ints, compiled, find, inlined, inner


class Background(NamedTuple):
    """The rates of a sequence at level 1. The last step goes on for ever."""

    knots: Floats
    height: Floats
    """``[type, step, particle]``."""
    running: Floats
    """The integral of ``height`` up to each knot."""


def make_background(knots: Floats, height: Floats) -> Background:
    """From ``[particle, type, step]`` rates."""
    height = np.array(np.moveaxis(height, 0, -1), dtype=np.float64, order="C")
    running = np.zeros(height.shape)
    running[:, 1:] = np.cumsum(height[:, :-1] * np.diff(knots)[:, None], axis=1)
    return Background(np.array(knots, dtype=np.float64), height, running)


@inlined
def _step_at(knots: Floats, time: float) -> int:
    step = find(knots, time)
    return step + (step + 1 < len(knots) and knots[step + 1] <= time)


@compiled
def background_mass(
    background: Background, sequence: Ints, kind: Ints, low: Floats, high: Floats, instant: bool
) -> Floats:
    """The ``[row, particle]`` integral over each row's stretch.

    If ``instant``, a stretch of no length gives the rate there.
    """
    knots, height, running = background
    result = np.empty((len(kind), height.shape[2]))
    for row in range(len(kind)):
        own, first, last = kind[row], _step_at(knots, low[row]), _step_at(knots, high[row])
        length = 1.0 if instant and low[row] == high[row] else high[row] - low[row]
        for particle in range(height.shape[2]):
            mass = height[own, first, particle] * length
            if last > first:
                mass = running[own, last, particle] - running[own, first + 1, particle]
                mass += height[own, first, particle] * (knots[first + 1] - low[row])
                mass += height[own, last, particle] * (high[row] - knots[last])
            result[row, particle] = mass
    return result


@inner
def spend(
    background: Background, particle: int, sequence: int, kind: int, time: float, mass: float
) -> float:
    """When the integral from ``time`` reaches ``mass``."""
    knots = background.knots
    for step in range(_step_at(knots, time), len(knots) - 1):
        height = background.height[kind, step, particle]
        if mass < height * (knots[step + 1] - time):
            return time + mass / height
        mass, time = mass - height * (knots[step + 1] - time), knots[step + 1]
    return time + mass / background.height[kind, len(knots) - 1, particle]


def steady_rates(
    background: Background, particle: Ints, sequence: Ints, time: Floats
) -> tuple[Floats, Floats]:
    """The ``[row, type]`` rates at some times, and until when they hold."""
    ends = np.append(background.knots[1:], np.inf)
    step = np.searchsorted(ends, time, side="right")
    return background.height[:, step, particle].T, ends[step]
