"""The edges, types and sequence that a plot is asked to show."""

import warnings
from collections.abc import Hashable, Iterable, Sized
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.data import Events
from bayestpp.data.labels import locate, matching_columns
from bayestpp.data.risk import type_positions
from bayestpp.exceptions import BayestppWarning
from bayestpp.inference.draws import Pair
from bayestpp.models.graph import Pairs
from bayestpp.prediction.edits import _is_one_row

MOST_PANELS = 30
EDITS = ("add", "remove", "move")


def first_panels(items: list, argument: str) -> list:
    """As many as can be read in one figure, with a warning if that leaves some out."""
    if len(items) > MOST_PANELS:
        warnings.warn(
            f"The plot shows the first {MOST_PANELS} of {len(items)} {argument}. Choose others "
            f"with {argument}=.",
            BayestppWarning,
            stacklevel=4,
        )
    return items[:MOST_PANELS]


def chosen_edges(edges: Pairs | None, table: pd.DataFrame, types: tuple) -> list[Pair]:
    """The positions of the edges asked for, or by default of the edge table's likely ones."""
    ends = (type_positions(table[end], types, end) for end in ("source", "target"))
    chance = dict(zip(zip(*ends, strict=True), table["probability"], strict=True))
    if edges is None:
        return [pair for pair, probability in chance.items() if probability > 0.5]
    pairs = []
    for edge in edges:
        if isinstance(edge, str) or not isinstance(edge, Sized) or len(edge) != 2:
            raise ValueError(f"edges must be a list of (source, target) pairs; got {edges!r}.")
        source, target = type_positions(edge, types, "edges")
        if not chance.get((source, target)):
            raise ValueError(f"edges: no draw has the edge {tuple(edge)!r}.")
        pairs.append((source, target))
    return list(dict.fromkeys(pairs))


def chosen_types(types: Any, known: tuple, shown: Iterable) -> list:
    """The labels of the types asked for, or by default of all that can be ``shown``."""
    shown = list(dict.fromkeys(shown))
    if types is None:
        return first_panels([label for label in known if label in shown], "types")
    alone = isinstance(types, str) or not isinstance(types, Iterable)
    labels = [known[i] for i in type_positions([types] if alone else types, known, "types")]
    if not labels:
        raise ValueError("types is empty.")
    for label in labels:
        if label not in shown:
            raise ValueError(f"types: the fit has nothing to show for {label!r}.")
    return first_panels(labels, "types")


def one_sequence(events: Events, sequence: Hashable | None) -> Events:
    """The named sequence, or by default the first."""
    return events.take(np.arange(1)) if sequence is None else events.select([sequence])


def one_forecast(
    events: Events, sequence: Hashable | None, options: dict[str, Any]
) -> tuple[Events, dict[str, Any]]:
    """The sequence to forecast, and the options with only its own edits and schedule."""
    options, named = {name: x for name, x in options.items() if x is not None}, {}
    for name in (name for name in (*EDITS, "schedule") if name in options):
        rows = options[name]
        options[name] = table = pd.DataFrame([rows] if _is_one_row(rows) else rows)
        if len(table) and (columns := matching_columns(list(table), "sequence")):
            named[name] = labels = table.iloc[:, columns[0]]
            sequence = labels.iloc[0] if sequence is None and name in EDITS else sequence
    events = one_sequence(events, sequence)
    own = {name: options[name][locate(x, events.sequences) == 0] for name, x in named.items()}
    return events, options | own
