"""The container that every model takes."""

import warnings
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayestpp.data.grids import (
    Intervals,
    align_to_grids,
    observed_intervals,
    offsets_from_sizes,
    whole_windows,
)
from bayestpp.data.labels import as_index, listing, locate
from bayestpp.data.table import tabulate
from bayestpp.data.ticks import MAJORITY, on_grid
from bayestpp.data.times import is_numeric
from bayestpp.data.units import convert, describe, standard_unit
from bayestpp.exceptions import DataWarning
from bayestpp.numerics.ragged import cells_of

_TYPES_SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Events:
    """Sequences of typed events, with the windows in which they were observed.

    Make them with `Events.from_frame` or `read_events`. Below there are D types, S sequences and
    n events.

    Attributes
    ----------
    types : tuple
        The D type labels.
    sequences : pandas.Index
        The S sequence labels, sorted, including those with no events.
    time : numpy.ndarray, shape (n,)
        Time since the window's start, ordered by type, sequence and time.
    offsets : numpy.ndarray, shape (D, S + 1)
        The events of type ``d`` in sequence ``s`` are ``offsets[d, s]:offsets[d, s + 1]``.
    scored : numpy.ndarray, shape (n,)
        False for history, which excites later events but is not itself modelled.
    duration : numpy.ndarray, shape (S,)
        Each window's length.
    origin : pandas.Index
        Each window's start, as a number or a date-time.
    resolution : numpy.ndarray, shape (D,)
        Each type's tick, 0 if exact. A recorded time t means ``[t, t + tick)``.
    phase : numpy.ndarray, shape (D, S)
        Tick boundaries lie at ``phase + k * tick``, with ``0 <= phase < tick``; 0 if exact.
    intervals : Intervals
        When each type is observed in each sequence.
    unit : str or None
        The unit of all these times, if known.
    """

    types: tuple
    sequences: pd.Index
    time: np.ndarray
    offsets: np.ndarray
    scored: np.ndarray
    duration: np.ndarray
    origin: pd.Index
    resolution: np.ndarray
    phase: np.ndarray
    intervals: Intervals
    unit: str | None

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        *,
        sequence: Hashable | None = None,
        time: Hashable = "time",
        type: Hashable = "type",
        start: Any = None,
        end: Any = None,
        types: Iterable | None = None,
        unit: str | None = None,
        resolution: Any = None,
        time_format: str | None = None,
        decimal: str | None = None,
    ) -> Self:
        """Build events from a table with one row per event, in any order.

        Parameters
        ----------
        frame : pandas.DataFrame
            Errors name a row by its index label.
        sequence, time, type : str
            Column names. Unless ``sequence`` is given, the column "sequence" is used if there is
            one, and otherwise all events form one sequence.
        start, end : scalar, str or pandas.Series, optional
            Each window's ends: one time, a column name, or a Series by sequence, which may name
            sequences with no events. Events before ``start`` are history. By default a window
            runs from its first event, which is history, to its last.
        types : iterable, optional
            All types, in order. By default the sorted labels that occur.
        unit : {"ms", "s", "min", "h", "d", "w"}, optional
            The unit that numeric times are in, or that date-times are converted to. For
            date-times the default follows the typical gap between events.
        resolution : float, str, pandas.Timedelta or mapping, optional
            The clock's tick, for all types or by type; 0 means exact. Inferred where not given.
        time_format : str, optional
            A ``strptime`` format, for dates in text that are ambiguous or unusual.
        decimal : {".", ","}, optional
            The decimal mark, for numbers in text that are ambiguous.

        Examples
        --------
        >>> frame = pd.DataFrame({"time": [1.0, 2.5, 4.0], "type": ["dose", "relief", "dose"]})
        >>> Events.from_frame(frame, start=0, end=10).counts
        array([2, 1])
        """
        fields, unit = tabulate(
            frame,
            sequence=sequence,
            time=time,
            type=type,
            start=start,
            end=end,
            types=types,
            unit=unit,
            resolution=resolution,
            time_format=time_format,
            decimal=decimal,
        )
        return cls(**fields)._in_unit(unit)

    @classmethod
    def from_arrays(
        cls,
        time: ArrayLike,
        offsets: ArrayLike,
        duration: ArrayLike,
        types: Iterable,
        *,
        resolution: ArrayLike = 0,
        unit: str | None = None,
    ) -> Self:
        """Wrap arrays that already have the layout of `Events`, without copying or checking them.

        Sequences are numbered from 0, their windows are ``[0, duration]`` and every event is
        scored. ``duration`` and ``resolution`` may be scalars.
        """
        time = np.asarray(time, dtype=np.float64)
        offsets = np.asarray(offsets, dtype=np.int64)
        type_count, sequence_count = offsets.shape[0], offsets.shape[1] - 1
        duration = np.full(sequence_count, duration, dtype=np.float64)
        return cls(
            types=tuple(types),
            sequences=pd.RangeIndex(sequence_count),
            time=time,
            offsets=offsets,
            scored=np.ones(len(time), dtype=bool),
            duration=duration,
            origin=pd.Index(np.zeros(sequence_count)),
            resolution=np.full(type_count, resolution, dtype=np.float64),
            phase=np.zeros((type_count, sequence_count)),
            intervals=whole_windows(duration, type_count),
            unit=standard_unit(unit),
        )

    def __len__(self) -> int:
        """Count all events, history included."""
        return len(self.time)

    @property
    def counts(self) -> np.ndarray:
        """The number of scored events of each type."""
        spans = self.offsets[:, [0, -1]]
        return np.array([np.count_nonzero(self.scored[a:b]) for a, b in spans], dtype=np.int64)

    @property
    def exposure(self) -> float:
        """The total length of the windows."""
        return float(self.duration.sum())

    def to_frame(self) -> pd.DataFrame:
        """Return ``sequence, time, type`` on the original clock, ordered by sequence and time."""
        type_code, sequence = cells_of(self.offsets)
        order = np.lexsort((self.time, sequence))
        return pd.DataFrame(
            {
                "sequence": self.sequences[sequence[order]],
                "time": self._on_original_clock(self.time[order], sequence[order]),
                "type": as_index(self.types)[type_code[order]],
            }
        )

    def windows(self) -> pd.DataFrame:
        """Return each sequence's ``start`` and ``end`` on the original clock."""
        end = self._on_original_clock(self.duration, np.arange(len(self.sequences)))
        index = self.sequences.rename("sequence")
        return pd.DataFrame({"start": self.origin, "end": end}, index=index)

    def select(self, sequence_labels: Iterable) -> Self:
        """Keep the named sequences, in sorted order, with all types and their ticks."""
        labels = as_index([sequence_labels] if np.isscalar(sequence_labels) else sequence_labels)
        position = locate(labels, self.sequences)
        if (position < 0).any():
            raise ValueError(
                f"There is no sequence {listing(labels[position < 0], 5)}. "
                f"The sequences are {listing(self.sequences, 10)}."
            )
        return self.take(np.unique(position))

    def take(self, positions: ArrayLike) -> Self:
        """Keep the sequences at these positions, in this order."""
        return self._take(np.arange(len(self.types)), np.asarray(positions))

    def conform(self, types: Iterable, unit: str | None) -> Self:
        """Match these events to a fit's types and unit.

        Types are matched by label, and those that are missing here are added with no events. If
        only one side has a unit, the numbers are kept as they are, with a `DataWarning`.

        Raises
        ------
        ValueError
            If a type that has events is not among ``types``.
        """
        types, unit = tuple(types), standard_unit(unit)
        events = self
        if types != self.types:
            unknown = (locate(self.types, types) < 0) & (self.offsets[:, -1] > self.offsets[:, 0])
            if unknown.any():
                raise ValueError(
                    f"Type {listing(as_index(self.types)[unknown])} is unknown. "
                    f"The types are {listing(types)}."
                )
            rows, columns = locate(types, self.types), np.arange(len(self.sequences))
            events = replace(self._with_empty_type()._take(rows, columns), types=types)
        if (unit is None) == (self.unit is None):
            return events._in_unit(unit)
        warnings.warn(
            f"The events have unit={self.unit!r} and the fit has unit={unit!r}, so both are taken "
            f"to be in {unit or self.unit!r}. Give `unit` to both to have it checked.",
            DataWarning,
            stacklevel=2,
        )
        return replace(events, unit=unit or self.unit)

    def like(self, other: "Events") -> Self:
        """These events with the types, unit and clocks of ``other``; see `conform`."""
        return self.conform(other.types, other.unit)._on_clock(other.resolution)

    def _on_clock(self, resolution: np.ndarray) -> Self:
        """Take each of these ticks that is coarser, unless the type's events contradict it.

        A few events cannot show their own clock, so new ones are read on the clock of a fit.
        """
        ticks = self.resolution.copy()
        for d in np.flatnonzero(resolution > ticks * (1 + 1e-6)):
            sequence = np.repeat(np.arange(len(self.sequences)), np.diff(self.offsets[d]))
            gaps = np.diff(self.time[self.offsets[d, 0] : self.offsets[d, -1]])[
                np.diff(sequence) == 0
            ]
            if on_grid(gaps, resolution[d]).sum() >= MAJORITY * len(gaps):
                ticks[d] = resolution[d]
        if np.array_equal(ticks, self.resolution):
            return self
        sequence = cells_of(self.offsets)[1]
        has_start = not np.isin(sequence, sequence[(self.time == 0) & ~self.scored]).all()
        has_end = not np.isin(sequence, sequence[self.time == self.duration[sequence]]).all()
        time, duration, phase = align_to_grids(
            self.time, self.offsets, self.duration, ticks, np.zeros(len(self.duration))
        )
        intervals = observed_intervals(
            duration, ticks, phase, has_start or not len(self), has_end or not len(self)
        )
        return replace(
            self, time=time, duration=duration, resolution=ticks, phase=phase, intervals=intervals
        )

    def __repr__(self) -> str:
        unit = f" {self.unit}" if self.unit else ""
        counts, history = self.counts, len(self) - np.count_nonzero(self.scored)
        lines = [
            f"Events: {_counted(len(self), 'event')}"
            + (f" ({history:,} as history)" if history else "")
            + f" of {_counted(len(self.types), 'type')}"
            + f" in {_counted(len(self.sequences), 'sequence')}"
        ]
        if len(self.sequences):
            lengths = dict.fromkeys(f"{x:.6g}" for x in (self.duration.min(), self.duration.max()))
            lines.append(
                f"windows: {' to '.join(lengths)}{unit}, {self.exposure:,.7g}{unit} in all"
            )
        names = [str(label)[:40] for label in self.types[:_TYPES_SHOWN]]
        width = max(map(len, ["type", *names]))
        lines.append(f"  {'type':<{width}}  {'scored':>9}  tick")
        for name, count, tick in zip(names, counts, self.resolution, strict=False):
            clock = describe(tick, self.unit) if tick else "exact"
            lines.append(f"  {name:<{width}}  {count:>9,}  {clock}")
        if len(self.types) > len(names):
            lines.append(f"  and {len(self.types) - len(names)} more")
        return "\n".join(lines)

    def _on_original_clock(self, time: np.ndarray, sequence: np.ndarray) -> pd.Index:
        if is_numeric(self.origin):
            return self.origin[sequence] + time
        assert self.unit is not None
        microseconds = np.rint(convert(time, self.unit, "ms") * 1000).astype("timedelta64[us]")
        return self.origin[sequence] + pd.TimedeltaIndex(microseconds)

    def _in_unit(self, unit: str | None) -> Self:
        old = self.unit
        if old is None or unit is None or old == unit:
            return self
        low, high, offsets = self.intervals
        return replace(
            self,
            time=convert(self.time, old, unit),
            duration=convert(self.duration, old, unit),
            origin=convert(self.origin, old, unit) if is_numeric(self.origin) else self.origin,
            resolution=convert(self.resolution, old, unit),
            phase=convert(self.phase, old, unit),
            intervals=Intervals(convert(low, old, unit), convert(high, old, unit), offsets),
            unit=unit,
        )

    def _with_empty_type(self) -> Self:
        """Append an exact type that is observed throughout and never occurs."""
        own, extra = self.intervals, whole_windows(self.duration, 1)
        return replace(
            self,
            types=(*self.types, None),
            offsets=np.vstack([self.offsets, np.full_like(extra.offsets, len(self))]),
            resolution=np.append(self.resolution, 0.0),
            phase=np.vstack([self.phase, extra.low]),
            intervals=Intervals(
                np.concatenate([own.low, extra.low]),
                np.concatenate([own.high, extra.high]),
                np.vstack([own.offsets, extra.offsets + len(own.low)]),
            ),
        )

    def _take(self, types: np.ndarray, sequences: np.ndarray) -> Self:
        """Keep the types and sequences at these positions."""
        kept, offsets = _gather(self.offsets, types, sequences)
        spans, span_offsets = _gather(self.intervals.offsets, types, sequences)
        return replace(
            self,
            types=tuple(self.types[d] for d in types),
            sequences=self.sequences[sequences],
            time=self.time[kept],
            offsets=offsets,
            scored=self.scored[kept],
            duration=self.duration[sequences],
            origin=self.origin[sequences],
            resolution=self.resolution[types],
            phase=self.phase[np.ix_(types, sequences)],
            intervals=Intervals(
                self.intervals.low[spans], self.intervals.high[spans], span_offsets
            ),
        )


def _gather(
    offsets: np.ndarray, types: np.ndarray, sequences: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of the items in some cells of a ragged table, and their new offsets."""
    first = offsets[np.ix_(types, sequences)]
    sizes = offsets[np.ix_(types, sequences + 1)] - first
    new_offsets = offsets_from_sizes(sizes)
    moved_by = np.repeat((first - new_offsets[:, :-1]).ravel(), sizes.ravel())
    return np.arange(len(moved_by)) + moved_by, new_offsets


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
