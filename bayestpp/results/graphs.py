"""The graph at given moments, and the paths that lead to a target."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayestpp import limits
from bayestpp.data.risk import type_positions
from bayestpp.inference.draws import Arrays
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.dags import Bits, drop_cycles, paths_into
from bayestpp.results.edge_table import interval_shares, with_ends


class Graphs(NamedTuple):
    """The graphs of some draws at some moments, over the pairs that any draw has."""

    source: Ints
    target: Ints
    draws: Arrays
    """``[draw, pair]`` values."""
    factor: Floats
    """``[moment, pair]``: the dynamic weight over the branching."""
    relative: Floats
    """By pair, the unit in which weights are compared."""
    least: float
    """The weight, in those units, that an edge must exceed."""
    acyclic: bool

    def each(self) -> Iterator[tuple[Floats, Bits, Bits]]:
        """Each draw's ``[moment, pair]`` weights, the edges over the threshold, and those kept."""
        for branching in self.draws["branching"]:
            weight = self.factor * branching
            scaled = np.ascontiguousarray(weight / self.relative)
            over = scaled > self.least
            kept = over.copy()
            if self.acyclic and len(self.source):
                drop_cycles(scaled, self.source, self.target, kept)
            yield weight, over, kept


def summarise_graphs(graphs: Graphs, types: int) -> tuple[Floats, Floats, Floats]:
    """``[moment, source, target]`` probabilities and mean weights, and the weight removed."""
    moments, count = len(graphs.factor), len(graphs.draws["branching"])
    held, removed = np.zeros(graphs.factor.shape), np.zeros(moments)
    for weight, over, kept in graphs.each():
        held += kept
        removed += np.einsum("mp,mp->m", weight, over & ~kept)
    probability, weight = np.zeros((2, moments, types, types))
    probability[:, graphs.source, graphs.target] = held / count
    weight[:, graphs.source, graphs.target] = graphs.factor * graphs.draws["branching"].mean(axis=0)
    return probability, weight, removed / count


def _paths(
    graphs: Graphs, end: int, most_edges: int, least: float
) -> list[tuple[list[int], Floats]]:
    """Each path's edges, and for each draw the share of moments at which it holds."""
    draws, moments = len(graphs.draws["branching"]), len(graphs.factor)
    bits = np.stack([np.packbits(kept.T, axis=1) for *_, kept in graphs.each()], axis=1)
    every = paths_into(end, graphs.source, graphs.target, bits, most_edges, least * draws * moments)
    found = [
        (edges, np.bitwise_count(held).sum(axis=1) / moments)
        for edges, held in islice(every, limits.MAX_PATHS + 1)
    ]
    if len(found) > limits.MAX_PATHS:
        raise ValueError(
            f"More paths of up to {most_edges} edges lead to this type than the limit of "
            f"{limits.MAX_PATHS:,}. Ask for shorter paths, or for likelier ones."
        )
    return found


def path_table(
    graphs: Graphs, types: tuple, end: int, most_edges: int, least: float, interval: float
) -> pd.DataFrame:
    """One row for each path into ``end`` whose probability is over ``least``."""
    shares, rows = interval_shares(interval), []
    combine: dict[str, tuple[str, Any]] = {
        "strength": ("branching", np.prod),
        "delay": ("delay", np.sum),
    }
    combine = {name: rule for name, rule in combine.items() if rule[0] in graphs.draws}
    for edges, share in _paths(graphs, end, most_edges, least):
        path = tuple(types[node] for node in [*graphs.source[edges], end])
        exists = graphs.draws["branching"][:, edges].all(axis=1)
        row = [path, path[0], path[-1], len(edges), share.mean(), exists.mean()]
        for variable, rule in combine.values():
            row.extend(np.quantile(rule(graphs.draws[variable][exists][:, edges], axis=1), shares))
        rows.append(row)
    columns = ["path", "source", "target", "order", "probability", "edge_probability"]
    table = pd.DataFrame(rows, columns=columns + with_ends(*combine))
    order = np.lexsort(
        (-table["strength"].to_numpy(float), -table["probability"].to_numpy(float).round(2))
    )
    return table.iloc[order].reset_index(drop=True)


class PathMatch(NamedTuple):
    """How the graphs, just before each event of a path's target, compare with reference paths."""

    rate: float
    """The paper's matching rate: the share of the graphs that hold a path, averaged over paths."""
    precision: float
    """The share of reference paths among all that the graphs hold into the same targets. Only
    paths no longer than a target's longest reference count."""
    paths: pd.DataFrame
    """Each ``path`` and its own ``rate``."""


def reference_paths(paths: Iterable[Sequence[Hashable]], types: tuple) -> list[tuple[int, ...]]:
    """The distinct paths, as positions of types."""
    found = []
    for path in paths:
        nodes = (
            ()
            if isinstance(path, str) or not isinstance(path, Iterable)
            else tuple(type_positions(path, types, "paths").tolist())
        )
        if len(set(nodes)) < max(len(nodes), 2):
            raise ValueError(f"paths must each list two or more distinct types; got {path!r}.")
        found.append(nodes)
    if not found:
        raise ValueError("paths is empty.")
    return list(dict.fromkeys(found))


def match_paths(
    graphs: dict[int, Graphs], reference: list[tuple[int, ...]], types: tuple
) -> PathMatch:
    """``graphs`` has those just before each target's events."""
    held = {}
    for end, own in graphs.items():
        longest = max(len(path) for path in reference if path[-1] == end) - 1
        for edges, share in _paths(own, end, longest, 0.0):
            held[*own.source[edges].tolist(), end] = share.mean()
    rates = [held.get(path, 0.0) for path in reference]
    table = pd.DataFrame(
        {"path": [tuple(types[node] for node in path) for path in reference], "rate": rates}
    )
    return PathMatch(
        float(np.mean(rates)), float(sum(rates) / sum(held.values())) if held else np.nan, table
    )
