"""Known and forbidden edges, given by the types' labels."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from bayestpp.data.risk import type_positions

Pairs = Iterable[tuple[Hashable, Hashable]]


def _as_pairs(pairs: Pairs, argument: str) -> tuple[tuple[Hashable, Hashable], ...]:
    items = list(pairs) if isinstance(pairs, Iterable) else [pairs]
    for item in items:
        if isinstance(item, str) or np.shape(np.array(item, dtype=object)) != (2,):
            raise ValueError(
                f"{argument} must list (source, target) pairs of types; it holds {item!r}."
            )
    return tuple((source, target) for source, target in items)


def check_pairs(graph: Pairs | None, forbid: Pairs | None) -> tuple[Pairs | None, Pairs]:
    """Return the known and the forbidden pairs as tuples, refusing a contradiction."""
    forbid = _as_pairs(() if forbid is None else forbid, "forbid")
    if graph is None:
        return None, forbid
    graph = _as_pairs(graph, "graph")
    for pair in set(graph) & set(forbid):
        raise ValueError(f"{pair!r} is in both graph and forbid.")
    return graph, forbid


def _matrix(types: Sequence[Hashable], pairs: Pairs, argument: str) -> NDArray[np.bool_]:
    labels = [label for pair in pairs for label in pair]
    matrix = np.zeros((len(types), len(types)), dtype=bool)
    position = type_positions(labels, tuple(types), argument)
    matrix[position[::2], position[1::2]] = True
    return matrix


def candidate_pairs(
    types: Sequence[Hashable], graph: Pairs | None, forbid: Pairs, argument: str = "graph"
) -> NDArray[np.bool_]:
    """The ``[source, target]`` pairs that are known or, with no graph, not forbidden."""
    allowed = ~_matrix(types, forbid, "forbid")
    return allowed if graph is None else allowed & _matrix(types, graph, argument)
