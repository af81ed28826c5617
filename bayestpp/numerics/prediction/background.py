"""The baseline with its trend and rhythm under several draws, over any stretch of time."""

from typing import NamedTuple

import numpy as np

from bayestpp.numerics.compiled import Floats, Ints, compiled, find, inlined, inner
from bayestpp.numerics.rhythm import NO_RHYTHM, Rhythm, advance, make_spans, mean_over, span_means


class Background(NamedTuple):
    """The rates of a sequence at level 1. The last step goes on for ever."""

    knots: Floats
    height: Floats
    """``[type, step, particle]``."""
    running: Floats
    """The integral of ``height`` up to each knot."""
    rhythm: Rhythm
    """Its rows go by particle, then by type."""


def make_background(knots: Floats, height: Floats, rhythm: Rhythm = NO_RHYTHM) -> Background:
    """From ``[particle, type, step]`` rates."""
    height = np.array(np.moveaxis(height, 0, -1), dtype=np.float64, order="C")
    running = np.zeros(height.shape)
    running[:, 1:] = np.cumsum(height[:, :-1] * np.diff(knots)[:, None], axis=1)
    return Background(np.array(knots, dtype=np.float64), height, running, rhythm)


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
    knots, height, running, rhythm = background
    result = np.empty((len(kind), height.shape[2]))
    for row in range(len(kind)):
        own, first, last = kind[row], _step_at(knots, low[row]), _step_at(knots, high[row])
        length = 1.0 if instant and low[row] == high[row] else high[row] - low[row]
        for particle in range(height.shape[2]):
            mass = height[own, first, particle] * length
            if rhythm.table.size and length:
                span = particle * len(height) + own, sequence[row], low[row], high[row] - low[row]
                mass = length * mean_over(rhythm, knots, height[own, :, particle], span)
            elif last > first:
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
    if background.rhythm.table.size:
        start = particle * len(background.height) + kind, sequence, time
        return advance(background.rhythm, knots, background.height[kind, :, particle], start, mass)
    for step in range(_step_at(knots, time), len(knots) - 1):
        height = background.height[kind, step, particle]
        if mass < height * (knots[step + 1] - time):
            return time + mass / height
        mass, time = mass - height * (knots[step + 1] - time), knots[step + 1]
    return time + mass / background.height[kind, len(knots) - 1, particle]


def peak_rates(background: Background, particle: Ints, time: Floats) -> tuple[Floats, Floats]:
    """The ``[row, type]`` rates at some times, at the rhythm's peak, and until when they hold."""
    ends = np.append(background.knots[1:], np.inf)
    step = np.searchsorted(ends, time, side="right")
    rates, table = background.height[:, step, particle].T, background.rhythm.table
    if table.size:
        rates = rates * table.max(axis=1).reshape(-1, rates.shape[1])[particle]
    return rates, ends[step]


def peak_shares(background: Background, particle: Ints, sequence: Ints, time: Floats) -> Floats:
    """The ``[row, type]`` shares of `peak_rates` that the rates reach at some times."""
    types, rhythm = len(background.height), background.rhythm
    if not rhythm.table.size:
        return np.ones((len(time), types))
    rows = particle[:, None] * types + np.arange(types)
    spans = make_spans(rows, sequence[:, None], time[:, None], np.zeros(1))
    values = span_means(rhythm, np.zeros(1), np.ones((len(rhythm.table), 1)), spans)
    return values.reshape(rows.shape) / rhythm.table.max(axis=1).clip(min=1e-300)[rows]
