"""From weighted graphs to DAGs, and the paths that they hold."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from bayestpp.numerics.compiled import Floats, Ints, compiled

Bits = NDArray[np.bool_]


@compiled
def drop_cycles(weight: Floats, source: Ints, target: Ints, present: Bits) -> None:
    """In each row, keep the heaviest ``present`` edges that close no cycle. Loops stay."""
    types = max(source.max(), target.max()) + 1
    reaches = np.empty((types, (types + 63) // 64), np.uint64)
    one = np.uint64(1)
    for row in range(len(weight)):
        reaches[:] = 0
        for node in range(types):
            reaches[node, node // 64] = one << np.uint64(node % 64)
        edges = np.flatnonzero(present[row])
        for edge in edges[np.argsort(-weight[row][edges])]:
            start, end = source[edge], target[edge]
            word, bit = start // 64, one << np.uint64(start % 64)
            if reaches[end, word] & bit:
                present[row, edge] = start == end
                continue
            for node in range(types):
                if reaches[node, word] & bit:
                    for other in range(reaches.shape[1]):
                        reaches[node, other] |= reaches[end, other]


def paths_into(
    end: int, source: Ints, target: Ints, present: NDArray[np.uint8], most_edges: int, least: float
) -> Iterator[tuple[list[int], NDArray[np.uint8]]]:
    """Each path without a repeated type that more than ``least`` graphs hold, and which they are.

    ``present`` has a row of packed bits for each edge. A path is a list of edges, in order.
    """

    def extend(path: list[int], nodes: list[int], graphs: NDArray[np.uint8] | int) -> Iterator:
        for edge in np.flatnonzero(target == nodes[0]).tolist():
            held = present[edge] & graphs
            if source[edge] not in nodes and np.bitwise_count(held).sum() > least:
                yield [edge, *path], held
                if len(path) + 1 < most_edges:
                    yield from extend([edge, *path], [source[edge], *nodes], held)

    return extend([], [end], 255)
