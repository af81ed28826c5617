"""The law of the wait for the next event, by steps that adapt to its survival curve.

Each step's expected events are exact, so no spike is missed. Within a step the rate is taken as
constant, and a step is refused if it holds too much of the probability.
"""

import math
from typing import NamedTuple

import numpy as np

from bayestpp.numerics.compiled import Floats, Ints, compiled, exp, inner, log1p, total

_MOST_DROP, _AT_A_QUANTILE, _LEAST_DROP = 0.1, 0.025, 1e-3
_DONE = 1e-7


class Waiting(NamedTuple):
    """Each row's walk so far."""

    wait: Floats
    longest: Floats
    step: Floats
    """To be tried next; 0 once the walk is over."""
    survival: Floats
    """``[row, particle]``, summing to 1 at first."""
    level: Floats
    shape: Floats
    """With the above, the ``[row, type, particle]`` gamma law of the levels."""
    chance: Floats
    """``[row, type]``: that the next event has come, and is of this type."""
    moment: Floats
    """The sum of wait times probability."""
    quantiles: Floats


@inner
def _record(
    state: Waiting, row: int, shares: Floats, tick: float, alive: float, drop: float
) -> None:
    """Spread a step's probability over it, on whole ticks if there is a ``tick``."""
    wait, step = state.wait[row], state.step[row]
    hazard = max(-math.log1p(-min(drop / alive, 1 - 1e-15)), 1e-6)
    scale = -tick / math.expm1(-hazard * tick / step) if tick else step / hazard
    state.moment[row] += drop * (wait + scale - step / math.expm1(hazard))
    for q in range(len(shares)):
        beyond = shares[q] - (1 - alive)
        if state.quantiles[row, q] == math.inf and beyond <= drop:
            within = min(-step * math.log1p(-max(beyond, 0.0) / alive) / hazard, step)
            whole = tick * max(np.ceil(within / tick), 1.0) if tick else within
            state.quantiles[row, q] = wait + whole


@compiled
def take_steps(
    state: Waiting, rows: Ints, background: Floats, excited: Floats, shares: Floats, tick: float
) -> None:
    """Take or refuse each row's step, given its ``[row, type, particle]`` expected events."""
    types, particles = background.shape[1:]
    mass, drops = np.empty(particles), np.empty(particles)
    for i in range(len(rows)):
        row, level, shape = rows[i], state.level[rows[i]], state.shape[rows[i]]
        longest = state.longest[row]
        for k in range(particles):
            mass[k] = 1e-300
        for kind in range(types):
            for k in range(particles):
                ratio = level[kind, k] * background[i, kind, k] / shape[kind, k]
                excited[i, kind, k] += shape[kind, k] * log1p(ratio)
                mass[k] += excited[i, kind, k]
        for k in range(particles):
            drops[k] = state.survival[row, k] * (1 - exp(-mass[k]))
        alive, drop, step = total(state.survival[row]), total(drops), state.step[row]
        limit = max(min(_MOST_DROP, 0.6 * alive), _LEAST_DROP)
        for q in range(len(shares)):
            beyond = shares[q] - (1 - alive)
            if beyond > 0:  # Come close to each quantile before crossing it.
                limit = min(limit, max(beyond + _AT_A_QUANTILE / 2, _AT_A_QUANTILE))
        factor = min(0.75 * limit / (drop + 1e-300), 3.0)
        if drop > limit and step > max(1.5 * tick, 1e-4 * state.wait[row], 1e-13 * longest):
            step *= min(max(factor, 0.05), 0.5)
        else:
            _record(state, row, shares, tick, alive, drop)
            for kind in range(types):
                for k in range(particles):
                    state.chance[row, kind] += drops[k] * excited[i, kind, k] / mass[k]
                    level[kind, k] /= 1 + level[kind, k] * background[i, kind, k] / shape[kind, k]
            for k in range(particles):
                state.survival[row, k] -= drops[k]
            state.wait[row] += step
            step = min(step * max(factor, 0.3), 1.5 * max(state.wait[row], step))
            left = longest - state.wait[row]
            step = min(step, left)
            if alive - drop < _DONE or left <= max(1e-12 * longest, 0.999 * tick):
                state.step[row] = 0.0
                continue
        state.step[row] = tick * max(np.floor(step / tick + 1e-9), 1.0) if tick else step
