"""Tables of events that a user schedules, adds, removes or moves."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayestpp.data import Events
from bayestpp.data.labels import column_position, listing, locate, matching_columns
from bayestpp.data.risk import type_positions
from bayestpp.data.times import is_numeric
from bayestpp.data.units import convert
from bayestpp.data.windows import since_origin
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.ragged import cells_of

BOTH, AS_IT_WAS, EDITED = 3, 1, 2  # Sets of arms.


class Given(NamedTuple):
    """Events that a future takes as given."""

    sequence: Ints
    type: Ints
    time: Floats
    """The start of each one's tick."""
    key: Ints
    """An observed event's position, or a negative number. A moved event keeps its key."""
    arms: Ints

    def take(self, rows: Any) -> Given:
        """Some of the events."""
        return Given._make(column[rows] for column in self)


def joined(*parts: Given) -> Given:
    """One after another."""
    return Given._make(map(np.concatenate, zip(*parts, strict=True)))


def observed(events: Events) -> Given:
    """All the events, in both arms."""
    kind, sequence = cells_of(events.offsets)
    return Given(sequence, kind, events.time, np.arange(len(kind)), np.full(len(kind), BOTH))


class Reader:
    """Reads times on the clock of the ``given`` events, which a fit sees as ``events``."""

    def __init__(self, given: Events, events: Events) -> None:
        self.given, self.events, self._keys = given, events, 0

    def lengths(self, values: Any, argument: str) -> Floats:
        """Numbers in the given unit, or durations, in the fit's unit."""
        index = pd.Index(values if np.ndim(values) else [values])
        try:
            if pd.api.types.is_numeric_dtype(index):
                result = self._converted(index.to_numpy(float), self.given.unit)
            else:
                seconds = (pd.to_timedelta(index) / pd.Timedelta(1, "s")).to_numpy()
                result = convert(seconds, "s", self.events.unit or "")
        except TypeError, ValueError, KeyError:
            result = np.full(1, np.nan)
        if not (np.isfinite(result).all() and len(result)):
            durations = ", or durations such as '2h'" if self.events.unit else ""
            raise ValueError(f"{argument} must be numbers in the events' unit{durations}.")
        return result

    def schedule(self, table: Any) -> Given:
        """The exogenous events to come."""
        events, found = self.events, self._rows(table, "schedule", BOTH)[0]
        if (modelled := ~events.exogenous[found.type]).any():
            raise ValueError(
                f"schedule has {listing([events.types[found.type[modelled.argmax()]]])}, which is "
                "not exogenous. Fit with exogenous=, or use what_if(add=...)."
            )
        if (found.time + events.shift[found.type] < events.duration[found.sequence]).any():
            raise ValueError("schedule has an event before its window's end. Put it in the events.")
        return found

    def edits(self, schedule: Given, add: Any, remove: Any, move: Any) -> Given:
        """The schedule, and the events that only one of the arms has."""
        known = joined(observed(self.events), schedule)
        removing, (moving, table) = (
            self._rows(remove, "remove", BOTH)[0],
            self._rows(move, "move", BOTH),
        )
        matched = self._match(joined(removing, moving), known)
        moved = matched[len(removing.key) :]
        later = known.take(moved)._replace(arms=np.full(len(moved), EDITED))
        if matching_columns(list(table), "to"):
            later = later._replace(
                time=self._times(table, "to", later.sequence, later.type, "move")
            )
        elif len(table):
            if not matching_columns(list(table), "by"):
                raise ValueError("move needs a column `to`, with new times, or `by`, with shifts.")
            later = later._replace(
                time=later.time + self.lengths(_column(table, "by", "move"), "move's by")
            )
        known.arms[matched] = AS_IT_WAS
        added = self._rows(add, "add", EDITED)[0]
        return joined(known.take((known.key < 0) | (known.arms != BOTH)), later, added)

    def _rows(self, rows: Any, argument: str, arms: int) -> tuple[Given, pd.DataFrame]:
        """Without a sequence column, each row goes for every sequence."""
        table, sequences = (
            pd.DataFrame([rows] if _is_one_row(rows) else rows),
            self.events.sequences,
        )
        if table.empty:
            return observed(self.events).take(slice(0)), table
        if matching_columns(list(table), "sequence"):
            labels = _column(table, "sequence", argument)
            if ((sequence := locate(labels, sequences)) < 0).any():
                raise ValueError(
                    f"{argument}: there is no sequence {listing(labels[sequence < 0], 5)}."
                )
        else:
            sequence = np.tile(np.arange(len(sequences)), len(table))
            table = table.iloc[np.arange(len(table)).repeat(len(sequences))]
        kind = type_positions(_column(table, "type", argument), self.events.types, argument)
        time, self._keys = (
            self._times(table, "time", sequence, kind, argument),
            self._keys - len(kind),
        )
        key = self._keys + np.arange(len(kind))
        return Given(sequence, kind, time, key, np.full(len(kind), arms)), table

    def _times(
        self, table: pd.DataFrame, name: str, sequence: Ints, kind: Ints, argument: str
    ) -> Floats:
        origin = self.given.origin
        time = since_origin(_column(table, name, argument), origin[sequence], argument)
        unit = self.given.unit if is_numeric(origin) else "s"
        return self._converted(time, unit) - self.events.shift[kind]

    def _converted(self, time: Floats, unit: str | None) -> Floats:
        return convert(time, unit, self.events.unit) if unit and self.events.unit else time

    def _match(self, wanted: Given, known: Given) -> Ints:
        """The row in ``known`` of each event. Rows that repeat take tied events in turn."""
        cells = [rows.sequence * len(self.events.types) + rows.type for rows in (known, wanted)]
        margin = 0.01 * self.events.resolution[wanted.type] + 1e-7 * self.events.duration.mean()
        order, asked = (
            np.argsort(cells[0] + 1j * known.time),
            cells[1] + 1j * (wanted.time - margin),
        )
        keys = np.append((cells[0] + 1j * known.time)[order], np.inf)
        place = np.searchsorted(keys, asked)
        place = (place + pd.Series(place).groupby(place).cumcount().to_numpy()).clip(max=len(order))
        if (missing := ~(np.abs(keys[place] - asked) <= 2 * margin)).any():
            row, events = missing.argmax(), self.events
            time = events.on_own_clock(wanted.time + events.shift[wanted.type], wanted.sequence)
            raise ValueError(
                f"To remove or move: sequence {listing([events.sequences[wanted.sequence[row]]])} "
                "has no "
                f"event {listing([events.types[wanted.type[row]]])} at {time[row]}. Take the rows "
                "from events.to_frame()."
            )
        return order[place]


def _is_one_row(rows: Any) -> bool:
    return isinstance(rows, pd.Series) or (
        isinstance(rows, Mapping) and not any(map(np.ndim, rows.values()))
    )


def _column(table: pd.DataFrame, name: str, argument: str) -> pd.Series:
    return table.iloc[:, column_position(list(table), name, f"{argument}'s {name}")]
