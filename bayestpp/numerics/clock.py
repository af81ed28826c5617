"""Rounded clocks: events whose ticks overlap never excite each other.

An exogenous source is the exception, since its direction is known.
"""

import numpy as np

from bayestpp.numerics import kernel
from bayestpp.numerics.compiled import Floats, compiled, inlined
from bayestpp.numerics.streams import Streams


@inlined
def clearance(cause_tick: float, effect_tick: float) -> float:
    """The gap in recorded time past which two ticks do not overlap, allowing for rounding."""
    return cause_tick - max(0.01 * min(cause_tick, effect_tick), 1e-9 * cause_tick)


@inlined
def shortest_gap(streams: Streams, source: int, target: int) -> float:
    """The gap between the starts of two ticks past which the one's event acts on the other's."""
    if streams.exogenous[source]:
        return -streams.tick[target]
    return clearance(streams.tick[source], streams.tick[target])


@inlined
def past_boundary(time: float, tick: float, phase: float, margin: float) -> float:
    """How far ``time`` lies past the last tick boundary, counting one within ``margin`` ahead."""
    if tick == 0:
        return 0.0
    return time - phase - tick * np.floor((time + margin - phase) / tick)


@inlined
def first_chance(time: float, cause_tick: float, effect_tick: float, phase: float) -> float:
    """The time from a cause's record to the first instant at which it can have an effect."""
    if effect_tick == 0:
        return cause_tick
    gap = clearance(cause_tick, effect_tick)
    return gap - past_boundary(time + gap, effect_tick, phase, 0.0) + effect_tick


@compiled
def _cause_integral(
    table: Floats, decay: float, width: float, cause_tick: float, waits: Floats
) -> float:
    kernel.tabulate(table, decay, width, cause_tick, 0.0)
    result = 0.0
    for wait in waits:
        result += kernel.evaluate(table, wait, decay, True)[0]
    return result / len(waits)


def hidden_share(
    decay: float, lag: float, width: float, cause_tick: float, effect_tick: float
) -> float:
    """The share of an edge's effects whose tick overlaps their cause's, if the clocks line up."""
    starts = (
        np.arange(0.0, effect_tick, cause_tick)
        if 0 < effect_tick < 1e3 * cause_tick
        else (np.arange(64) + 0.5) / 64 * effect_tick
    )
    waits = np.array([first_chance(start, cause_tick, effect_tick, 0.0) for start in starts])
    return _cause_integral(
        np.empty(kernel.TABLE_SHAPE), decay, width, cause_tick, waits - (lag - width / 2)
    )
