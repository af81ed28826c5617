"""What a simulator of either model is asked for, and what it returns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayestpp.numerics.compiled import Floats, Ints

NO_TYPE = -1


class Forced(NamedTuple):
    """Events that are given and not drawn, by origin and time."""

    offsets: Ints
    time: Floats
    type: Ints
    key: Ints
    """Events with one key have the same effects, as far as a simulator can see to it."""
    arms: Ints
    """A bit for each arm that has the event."""


class Plan(NamedTuple):
    """Futures to draw from some origins, each of which is a moment in a sequence.

    A future has one path in each arm. Its arms differ in their forced events, but share their luck.
    """

    sequence: Ints
    known: Floats
    """``[origin, type]``: the history is the events whose ticks start by this time."""
    start: Floats
    end: Floats
    low: Floats
    high: Floats
    offsets: Ints
    """With the two above, the intervals of each ``[type, origin]`` in which events are drawn."""
    single: NDArray[np.bool_]
    """The types that come at most once in a path, forced or not."""
    forced: Forced
    arms: int
    stop: int
    """The type whose first event ends a path, or `NO_TYPE`."""
    most: int
    """A path is cut off at about this many events."""


class Drawn(NamedTuple):
    """New events, in the order of time within each path. Paths go by origin, future and arm."""

    path: Ints
    time: Floats
    type: Ints
    cut_off: NDArray[np.bool_]
    """By path."""
