"""Forests in which each event points to its parent, or to itself, and their roots."""

from typing import NamedTuple

import numpy as np

from bayestpp.numerics.compiled import Floats, Ints, compiled

_MIX = 0x5851F42D4C957F2D


class Roots(NamedTuple):
    """By event."""

    root: Ints
    """The likeliest."""
    probability: Floats
    chains: list[tuple[int, ...]]
    """The likeliest chain from that root to the event."""
    chain_probability: Floats
    ages: Floats
    """``[event, forest]``: the time since the root."""


@compiled
def draw_parents(
    rng: np.random.Generator,
    rows: Ints,
    background: Floats,
    offsets: Ints,
    causes: Ints,
    chances: Floats,
    forests: np.ndarray,
    first: int,
    count: int,
) -> None:
    """Draw so many forests from one sparse matrix. The listed causes stand in for the rest."""
    for i in range(len(rows)):
        listed = chances[offsets[i] : offsets[i + 1]].sum()
        for forest in range(first, first + count * (listed > 0)):
            left = (rng.random() - background[i]) / (1 - background[i]) * listed
            if left > 0:
                place = offsets[i]
                while place + 1 < offsets[i + 1] and left > chances[place]:
                    left, place = left - chances[place], place + 1
                forests[rows[i], forest] = causes[place]


@compiled
def _descend(forests: np.ndarray, order: Ints, root: np.ndarray, code: np.ndarray) -> None:
    """Write each event's root, and a hash of its chain. Parents come first in ``order``."""
    for event in order:
        for forest in range(forests.shape[1]):
            parent = forests[event, forest]
            above = 0 if parent == event else code[parent, forest]
            root[event, forest] = event if parent == event else root[parent, forest]
            code[event, forest] = ((above + event + 1) * _MIX) >> 32


@compiled
def _commonest(values: np.ndarray, eligible: np.ndarray, best: Ints, counts: Ints) -> None:
    """For each row, a column that holds its commonest ``eligible`` value, and that one's count."""
    columns, tally = np.empty(values.shape[1], np.int64), np.empty(values.shape[1], np.int64)
    for row in range(len(values)):
        distinct = counts[row] = 0
        for column in range(values.shape[1]):
            if eligible[row, column]:
                place = 0
                while place < distinct and values[row, columns[place]] != values[row, column]:
                    place += 1
                if place == distinct:
                    columns[place], tally[place], distinct = column, 0, distinct + 1
                tally[place] += 1
                if tally[place] > counts[row]:
                    best[row], counts[row] = column, tally[place]


def trace_roots(forests: np.ndarray, order: Ints, time: Floats) -> Roots:
    """Sum up ``[event, forest]`` parents, which come before their children in ``order``."""
    root, code, events = np.empty_like(forests), np.empty_like(forests), np.arange(len(forests))
    _descend(forests, order, root, code)
    best, with_root, with_chain = (np.empty(len(forests), np.int64) for _ in range(3))
    _commonest(root, np.ones(root.shape, bool), best, with_root)
    likeliest = root[events, best].astype(np.int64)
    _commonest(code, root == likeliest[:, None], best, with_chain)
    chains: list[list[int]] = [[event] for event in events.tolist()]
    here = events
    while len(moving := np.flatnonzero(here != likeliest[events])):
        events = events[moving]
        here = forests[here[moving], best[events]]
        for event, parent in zip(events.tolist(), here.tolist(), strict=True):
            chains[event].append(parent)
    count, ages = forests.shape[1], time[:, None] - time[root]
    return Roots(
        likeliest, with_root / count, [tuple(c[::-1]) for c in chains], with_chain / count, ages
    )
