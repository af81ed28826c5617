"""When each type can occur at all: its at-risk intervals, and what is left of them in a window."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.data.grids import Intervals, single_intervals
from bayestpp.data.labels import column_position, listing, locate, matching_columns
from bayestpp.data.ticks import TOLERANCE
from bayestpp.data.windows import since_origin
from bayestpp.exceptions import DataWarning
from bayestpp.numerics.ragged import cells_of, last_at_most, offsets_of

CONVENTIONS = ("at_ends", "at_starts", "ends_spell")


def always(shape: tuple[int, ...]) -> Intervals:
    """At risk at all times, for ``[type, sequence]`` cells."""
    return single_intervals(np.full(shape, -np.inf), np.full(shape, np.inf))


def read_risk(
    table: pd.DataFrame,
    names: tuple[Hashable, Hashable],
    types: tuple,
    sequences: pd.Index,
    origin: pd.Index,
    time_format: str | None,
    decimal: str | None,
    listed: bool,
) -> Intervals:
    """The intervals of an ``at_risk`` table, in recorded time since each window's start.

    ``names`` are the events' own sequence and type columns. If the windows have ``listed`` the
    sequences, the table may hold others.
    """
    if not isinstance(table, pd.DataFrame):
        raise ValueError("at_risk must be a table with the columns sequence, type, start and end.")
    columns = list(table.columns)

    def column(name: str, other: Hashable = None) -> pd.Series:
        own = other if other is not None and matching_columns(columns, other) else name
        return table.iloc[:, column_position(columns, own, f"at_risk's {name}")]

    kind = type_positions(column("type", names[1]), types, "at_risk")
    named = any(matching_columns(columns, name) for name in ("sequence", names[0]))
    sequence = np.zeros(len(table), np.int64)
    if named or len(sequences) > 1:
        labels = column("sequence", names[0])
        sequence = locate(labels, sequences)
        if (sequence < 0).any() and not listed:
            warnings.warn(
                "at_risk names sequences with no events: "
                f"{listing(labels[sequence < 0].unique(), 5)}"
                ". They are left out, unless a Series for start or end names them.",
                DataWarning,
                stacklevel=4,
            )
    free = np.setdiff1d(np.arange(len(types)), kind)
    kept = sequence >= 0
    kind, sequence, ends = kind[kept], sequence[kept], []
    # A finite start tells a type that is named, but always at risk, from one that is not named.
    for name, blank in (("start", -1e200), ("end", np.inf)):
        cells, time = column(name)[kept], np.full(len(kind), blank)
        filled = (cells.notna() & ~cells.isin(["", np.inf, -np.inf])).to_numpy(bool)
        time[filled] = since_origin(
            cells[filled], origin[sequence[filled]], "at_risk", time_format, decimal
        )
        ends.append(time)
    if (backwards := ends[1] < ends[0]).any():
        raise ValueError(f"at_risk: row {table.index[kept][backwards.argmax()]} ends too early.")
    rest = always((len(free), len(sequences)))
    other, owner = cells_of(rest.offsets)
    kind, sequence = np.r_[kind, free[other]], np.r_[sequence, owner]
    low, high = np.r_[ends[0], rest.low], np.r_[ends[1], rest.high]
    order = np.lexsort((low, sequence, kind))
    offsets = offsets_of(kind, sequence, (len(types), len(sequences)))
    return Intervals(low[order], high[order], offsets)


def type_positions(labels: Any, types: tuple, argument: str) -> np.ndarray:
    """The positions of one or more types, each of which must exist."""
    labels = [labels] if np.isscalar(labels) else list(labels)
    if not labels:  # Every run of a Pyro program comes here, and an index is slow to build.
        return np.zeros(0, np.int64)
    position = locate(labels, types)
    if (position < 0).any():
        raise ValueError(
            f"{argument}: type {listing([labels[position.argmin()]])} is unknown. The types are "
            f"{listing(types)}."
        )
    return position


def read_align(align: Any, types: tuple) -> np.ndarray:
    """Where in its tick each type is recorded, from 0 for the start to 1 for the end."""
    places, shares = {"start": 0.0, "middle": 0.5, "end": 1.0}, np.zeros(len(types))
    given = align if isinstance(align, Mapping) else dict.fromkeys(types, align or "start")
    for kind, place in zip(type_positions(given, types, "align"), given.values(), strict=True):
        if place not in list(places):
            raise ValueError(f"align must be {listing(places)}, or a dict by type; got {place!r}.")
        shares[kind] = places[place]
    return shares


def no_conventions(types: int) -> dict[str, Any]:
    """`read_conventions` for types that are always at risk."""
    return {name: np.zeros(types, bool) for name in CONVENTIONS}


def read_conventions(
    risk: Intervals, recorded: np.ndarray, offsets: np.ndarray, tick: np.ndarray
) -> dict[str, np.ndarray]:
    """By type, how the events lie in their intervals: those fields of `Events`."""
    kind, sequence = cells_of(offsets)
    margin = TOLERANCE * tick[kind] + 1e-9 * np.abs(recorded)
    row = last_at_most(risk.low, risk.offsets)(kind, sequence, recorded - margin - 1e-300)
    beyond = np.where(row >= 0, recorded - np.append(risk.high, 0.0)[row], np.inf)
    closing, opening, every = (
        np.bincount(kind[marked & (recorded >= 0)], minlength=len(tick))
        for marked in (np.abs(beyond) <= margin, beyond > margin, True)
    )
    return dict(zip(CONVENTIONS, (closing > 0, opening > 0, 2 * closing > every), strict=True))


def in_true_time(
    risk: Intervals, tick: np.ndarray, shift: np.ndarray, at_ends: np.ndarray, at_starts: np.ndarray
) -> Intervals:
    """Disjoint intervals in true time.

    Where a type's events are recorded ``at_ends`` of its intervals, those are on its clock too.
    Each then takes in the tick at its end, and the one at its start only if events occur there.
    """
    (own, owner), offsets = cells_of(risk.offsets), risk.offsets
    low = risk.low + (at_ends * (tick * ~at_starts - shift))[own]
    high = risk.high + (at_ends * (tick - shift))[own]
    cell = own * (offsets.shape[1] - 1) + owner
    reach = pd.Series(high).groupby(cell).cummax().to_numpy()
    first = np.flatnonzero(np.r_[True, (np.diff(cell) > 0) | (low[1:] > reach[:-1])][: len(low)])
    last = np.append(first, len(low))[1:] - 1
    return Intervals(low[first], reach[last], np.searchsorted(first, offsets))


def closed_by(
    spells: Intervals, time: np.ndarray, offsets: np.ndarray, tick: np.ndarray
) -> np.ndarray:
    """For each event, the row of the interval that ends with its tick, or -1."""
    kind, sequence = cells_of(offsets)
    row = last_at_most(spells.low, spells.offsets)(kind, sequence, time + tick[kind] / 2)
    after = np.append(spells.high, np.inf)[row] - time - tick[kind]
    return np.where(np.abs(after) <= TOLERANCE * tick[kind] + 1e-9 * np.abs(time), row, -1)


def clipped(intervals: Intervals, low: np.ndarray, high: np.ndarray) -> Intervals:
    """The intervals' parts between ``[type, sequence]`` bounds. Empty ones are dropped."""
    cell = cells_of(intervals.offsets)
    low, high = np.maximum(intervals.low, low[cell]), np.minimum(intervals.high, high[cell])
    kept = np.flatnonzero(low < high)
    return Intervals(low[kept], high[kept], np.searchsorted(kept, intervals.offsets))


def outside(risk: Intervals, time: np.ndarray, offsets: np.ndarray, tick: np.ndarray) -> np.ndarray:
    """Mark the events whose tick does not touch any of their intervals in true time."""
    kind, sequence = cells_of(offsets)
    margin = TOLERANCE * tick[kind] + 1e-9 * np.abs(time)
    row = last_at_most(risk.low, risk.offsets)(
        kind, sequence, time + np.maximum(tick[kind] - margin, margin)
    )
    return (row < 0) | (time > np.append(risk.high, 0.0)[row] + margin)
