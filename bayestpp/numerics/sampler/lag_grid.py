"""A grid through each sequence's current lag, over which that lag is summed out or redrawn.

The grid is even in ``asinh((lag - centre) / scale)``, so it is finest where the population's lags
lie. Given its offset, a lag is a discrete variable with weight law * Jacobian * likelihood, so the
grid adds no error. A lag outside the grid's window stays where it is.
"""

import math
from typing import NamedTuple

from numpy.random import Generator

from bayestpp.numerics import lag_law
from bayestpp.numerics.compiled import Floats, exp, fill, inner, log, summing, total
from bayestpp.numerics.lag_law import Law

POINTS = 32
LAGS, LOG_CELLS, PROFILE, TRIAL_PROFILE, SHIFTED = range(5)  # Planes of `Work.grid`.


class Warp(NamedTuple):
    """Where a grid is finest, over what distance, and how many such distances it reaches."""

    centre: float
    scale: float
    reach: float


@inner
def lay(
    rng: Generator, warp: Warp, law: Law, max_lag: float, lags: Floats, fresh: bool, grid: Floats
) -> int:
    """Lay each sequence's grid through its lag, or at random if ``fresh``. Counts lags outside."""
    skew = 1.0 if law.family == lag_law.NORMAL else 2.0
    low = math.asinh(max(-warp.centre / warp.scale, -warp.reach))
    high = math.asinh(min((max_lag - warp.centre) / warp.scale, skew * warp.reach))
    step, outside = (high - low) / POINTS, 0
    for sequence in range(len(lags)):
        points, log_cells = grid[LAGS, sequence], grid[LOG_CELLS, sequence]
        position = (math.asinh((lags[sequence] - warp.centre) / warp.scale) - low) / step
        position = rng.random() if fresh else position
        if not (step > 0 and 0 < position < POINTS):
            fill(points, lags[sequence])
            fill(log_cells, -math.inf)
            log_cells[0] = 0.0
            outside += 1
            continue
        first = low + step * (position - int(position))
        for g in range(len(points)):
            rising = exp(first + step * g)
            points[g] = min(
                max(warp.centre + warp.scale * (rising - 1 / rising) / 2, 1e-300), max_lag
            )
            log_cells[g] = log(step * warp.scale * (rising + 1 / rising) / 2)
    return outside


@summing
def _exponentiate(values: Floats, top: float) -> float:
    result = 0.0
    for g in range(len(values)):
        values[g] = exp(values[g] - top)
        result += values[g]
    return result


@inner
def weigh(
    law: Law, grid: Floats, profile: Floats, power: float, sequence: int, weights: Floats
) -> float:
    """Write one sequence's unnormalised ``weights``, and return the log of their true sum."""
    points, log_cells, gains = grid[LAGS, sequence], grid[LOG_CELLS, sequence], profile[sequence]
    for g in range(len(points)):
        weights[g] = lag_law.log_density(law, points[g]) + log_cells[g] + power * gains[g]
    top = -math.inf
    for g in range(len(points)):
        top = weights[g] if weights[g] > top else top
    return top + log(_exponentiate(weights, top))


@inner
def summed_out(law: Law, grid: Floats, profile: Floats, weights: Floats) -> float:
    """What the edge adds to the log-likelihood, with every sequence's lag summed out."""
    result = 0.0
    for sequence in range(len(profile)):
        result += weigh(law, grid, profile, 1.0, sequence, weights)
    return result


@inner
def draw(rng: Generator, law: Law, grid: Floats, power: float, lags: Floats) -> None:
    """Draw each sequence's lag from its grid. The probabilities go to the `TRIAL_PROFILE` plane."""
    for sequence in range(len(lags)):
        weights = grid[TRIAL_PROFILE, sequence]
        weigh(law, grid, grid[PROFILE], power, sequence, weights)
        scale, left, index = 1 / total(weights), rng.random(), 0
        for g in range(len(weights)):
            weights[g] *= scale
            left -= weights[g]
            index += left > 0
        lags[sequence] = grid[LAGS, sequence, min(index, POINTS - 1)]
