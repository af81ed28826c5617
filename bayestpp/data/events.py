"""The container that every model takes."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayestpp.data import matching, splits
from bayestpp.data import risk as risks
from bayestpp.data.grids import Intervals, single_intervals, window_bounds
from bayestpp.data.labels import as_index, listing, locate
from bayestpp.data.summary import summary
from bayestpp.data.table import tabulate
from bayestpp.data.times import elapsed, is_numeric
from bayestpp.data.units import convert, standard_unit
from bayestpp.numerics.ragged import cells_of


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
        The start of each event's tick, since the window's start; by type, sequence and time.
    offsets : numpy.ndarray, shape (D, S + 1)
        The events of type ``d`` in sequence ``s`` are ``offsets[d, s]:offsets[d, s + 1]``.
    duration : numpy.ndarray, shape (S,)
        Each window's length.
    origin : pandas.Index
        Each window's start, as a number or a date-time.
    has_start : bool
        If false, the events at a window's first instant are history.
    has_end : numpy.ndarray, shape (S,)
        Where false, the window takes in the whole tick of its last event.
    opens : numpy.ndarray, shape (S,)
        When scoring begins: 0, or the time of a `split`.
    resolution : numpy.ndarray, shape (D,)
        Each type's tick, 0 if exact.
    stated : numpy.ndarray, shape (D,)
        Whether that was given, and not inferred.
    phase : numpy.ndarray, shape (D, S)
        Tick boundaries lie at ``phase + k * tick``, with ``0 <= phase < tick``; 0 if exact.
    align : numpy.ndarray, shape (D,)
        Where in its tick a type is recorded, from 0 for the start to 1 for the end.
    once, exogenous : numpy.ndarray, shape (D,)
        The types that occur at most once, and those that a model has marked as not its own.
    risk : Intervals or None
        The ``at_risk`` table, in recorded time since the window's start.
    at_ends, at_starts, ends_spell : numpy.ndarray, shape (D,)
        Whether any events were recorded at the ends of those intervals, any in their first ticks,
        and most at their ends. They are read once, so that no part of the events differs in them.
    covariates : pandas.DataFrame
        By sequence.
    unit : str or None
        The unit of all these times, if known.
    """

    types: tuple
    sequences: pd.Index
    time: np.ndarray
    offsets: np.ndarray
    duration: np.ndarray
    origin: pd.Index
    has_start: bool
    has_end: np.ndarray
    opens: np.ndarray
    resolution: np.ndarray
    stated: np.ndarray
    phase: np.ndarray
    align: np.ndarray
    once: np.ndarray
    exogenous: np.ndarray
    risk: Intervals | None
    at_ends: np.ndarray
    at_starts: np.ndarray
    ends_spell: np.ndarray
    covariates: pd.DataFrame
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
        align: Any = None,
        at_risk: pd.DataFrame | None = None,
        once: Iterable = (),
        covariates: Any = None,
        time_format: str | None = None,
        decimal: str | None = None,
    ) -> Events:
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
        align : {"start", "middle", "end"} or mapping, optional
            Where in its tick an event is recorded, for all types or by type. By default a time t
            means ``[t, t + tick)``.
        at_risk : pandas.DataFrame, optional
            Rows of ``sequence, type, start, end``, with blanks for open ends. The types that it
            names can occur only in these intervals.
        once : iterable
            Types that occur at most once in a sequence.
        covariates : list of str or pandas.DataFrame, optional
            Columns that are constant within a sequence, or a table indexed by sequence.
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
            align=align,
            at_risk=at_risk,
            once=once,
            covariates=covariates,
            time_format=time_format,
            decimal=decimal,
        )
        return matching.in_unit(matching.to_tick_starts(cls(**fields)), unit).checked()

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
    ) -> Events:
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
            duration=duration,
            origin=pd.Index(np.zeros(sequence_count)),
            has_start=True,
            has_end=np.ones(sequence_count, bool),
            opens=np.zeros(sequence_count),
            resolution=np.full(type_count, resolution, dtype=np.float64),
            phase=np.zeros((type_count, sequence_count)),
            align=np.zeros(type_count),
            once=np.zeros(type_count, bool),
            exogenous=np.zeros(type_count, bool),
            stated=np.ones(type_count, bool),
            risk=None,
            **risks.no_conventions(type_count),
            covariates=pd.DataFrame(index=pd.RangeIndex(sequence_count)),
            unit=standard_unit(unit),
        )

    def __len__(self) -> int:
        """Count all events, history included."""
        return len(self.time)

    @property
    def shift(self) -> np.ndarray:
        """By type, the time from a tick's start to where its events are recorded."""
        return self.align * self.resolution

    @cached_property
    def recorded(self) -> np.ndarray:
        """Each event's recorded time, since the window's start."""
        return self.time + self.by_event(self.shift) if self.shift.any() else self.time

    @cached_property
    def scored(self) -> np.ndarray:
        """False for history and exogenous events, which excite but are not themselves modelled."""
        scored = self.time >= 0 if self.has_start else self.time > 0
        if self.opens.any():
            start = self.time + self.by_event(1e-6 * self.resolution)
            scored &= start >= self.opens[cells_of(self.offsets)[1]]
        return scored & ~self.by_event(self.exogenous) if self.exogenous.any() else scored

    @cached_property
    def spells(self) -> Intervals:
        """The at-risk intervals in true time."""
        if self.risk is None:
            return risks.always(self.phase.shape)
        return risks.in_true_time(
            self.risk, self.resolution, self.shift, self.at_ends, self.at_starts
        )

    @cached_property
    def closed(self) -> np.ndarray:
        """For each event, the row of the `spells` that it ends, or -1."""
        rows = risks.closed_by(self.spells, self.time, self.offsets, self.resolution)
        return np.where(self.by_event(self.ends_spell), rows, -1)

    @property
    def final(self) -> np.ndarray:
        """Marks the events after which their type is no longer at risk."""
        return self.by_event(self.once) | (self.ends_spell.any() and self.closed >= 0)

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The ``[type, sequence]`` ends of the window, in true time."""
        last = self.duration - self.shift[:, None] * ~self.has_end
        low, high = window_bounds(last, self.resolution, self.phase, self.has_start, self.has_end)
        return np.minimum(np.maximum(low, self.opens), high), high

    @cached_property
    def intervals(self) -> Intervals:
        """When each type is observed, and can occur, in each sequence.

        A `final` event comes about halfway through its tick, so the other half does not count.
        """
        (low, high), half = self.bounds, self.resolution / 2
        if self.risk is None and not (self.once | self.exogenous).any():
            return single_intervals(low, high)
        ends, closing = self.spells.high.copy(), self.closed >= 0
        ends[self.closed[closing]] = (self.time + self.by_event(half))[closing]
        high = np.minimum(high, self.first_times() + half[:, None])
        high = np.where(self.exogenous[:, None], low, high)
        return risks.clipped(self.spells._replace(high=ends), low, high)

    @property
    def halved(self) -> np.ndarray:
        """The rows of `intervals` that stop halfway through the tick of a `final` event."""
        if not ((self.once | self.ends_spell) & (self.resolution > 0)).any():
            return np.empty(0, np.int64)
        rows = risks.closed_by(self.intervals, self.time, self.offsets, self.resolution / 2)
        return np.unique(rows[(rows >= 0) & self.final & self.by_event(self.resolution > 0)])

    def first_times(self) -> np.ndarray:
        """``[type, sequence]``: when a type that occurs `once` did so, and otherwise infinity."""
        occurred = self.once[:, None] & (np.diff(self.offsets) > 0)
        return np.where(occurred, np.append(self.time, 0.0)[self.offsets[:, :-1]], np.inf)

    @property
    def counts(self) -> np.ndarray:
        """The number of scored events of each type."""
        spans = self.offsets[:, [0, -1]]
        return np.array([np.count_nonzero(self.scored[a:b]) for a, b in spans], dtype=np.int64)

    @property
    def exposure(self) -> float:
        """The total length of the windows."""
        return float((self.duration - self.opens).clip(min=0).sum())

    def to_frame(self) -> pd.DataFrame:
        """Return ``sequence, time, type`` on the original clock, ordered by sequence and time."""
        kind, sequence = (index[self.order] for index in cells_of(self.offsets))
        return pd.DataFrame(
            {
                "sequence": self.sequences[sequence],
                "time": self.on_own_clock(self.recorded[self.order], sequence),
                "type": as_index(self.types)[kind],
            }
        )

    @cached_property
    def order(self) -> np.ndarray:
        """The position in `time` of each row of `to_frame`."""
        return np.lexsort((self.recorded, cells_of(self.offsets)[1]))

    def windows(self) -> pd.DataFrame:
        """Return each sequence's ``start`` and ``end`` on the original clock."""
        start, end = (
            self.on_own_clock(time, np.arange(len(self.sequences)))
            for time in (np.minimum(self.opens, self.duration), self.duration)
        )
        return pd.DataFrame({"start": start, "end": end}, index=self.sequences.rename("sequence"))

    def select(self, sequence_labels: Iterable) -> Events:
        """Keep the named sequences, in sorted order, with all types and their ticks."""
        labels = as_index([sequence_labels] if np.isscalar(sequence_labels) else sequence_labels)
        position = locate(labels, self.sequences)
        if (position < 0).any():
            raise ValueError(
                f"There is no sequence {listing(labels[position < 0], 5)}. "
                f"The sequences are {listing(self.sequences, 10)}."
            )
        return self.take(np.unique(position))

    def take(self, positions: ArrayLike) -> Events:
        """Keep the sequences at these positions, in this order."""
        return matching.take(self, np.arange(len(self.types)), np.asarray(positions))

    def hold_out(self, share: float = 0.2, seed: int | None = 0) -> tuple[Events, Events]:
        """Split by sequence: those to fit, and a random ``share`` to test on."""
        return splits.hold_out(self, share, seed)

    def split(
        self, at: Any = None, *, share: float | None = None, since_start: bool = False
    ) -> tuple[Events, Events]:
        """Split by time: the events before, and those after with the earlier ones as history.

        On a clock, the cut moves back to the start of the coarsest tick that holds it.

        Parameters
        ----------
        at : number, date-time or duration
            As for `since_start`.
        share : float
            Instead of ``at``, the share of each window that comes before.
        since_start : bool
        """
        return splits.split(self, at, share, since_start)

    def until(self, cut: np.ndarray) -> Events:
        """The events before each sequence's own time since its start, where its window ends."""
        return splits.until(self, cut)

    @cached_property
    def unsplit(self) -> Events:
        """The later part of a `split`, with the earlier one scored again."""
        return replace(self, opens=np.zeros(len(self.opens))) if self.opens.any() else self

    def since_start(
        self, at: Any, already: bool = False, argument: str = "at"
    ) -> tuple[pd.Index, np.ndarray]:
        """Read some times. Returns them as an index, and ``[sequence, time]`` since each start.

        Numbers are on the events' own clock, unless that has dates or they count from the start
        ``already``. Durations count from the start. An error calls them ``argument``.
        """
        labels = pd.Index(at if np.ndim(at) else [at])
        try:
            if pd.api.types.is_numeric_dtype(labels):
                absolute = is_numeric(self.origin) and not already
                time = labels.to_numpy(float) - (self.origin.to_numpy()[:, None] if absolute else 0)
            else:
                if isinstance(labels, pd.TimedeltaIndex):
                    seconds = elapsed(labels, pd.Timedelta(0))
                else:
                    labels, first = pd.DatetimeIndex(labels), self.origin[0]
                    seconds = elapsed(labels, first) - elapsed(self.origin, first)[:, None]
                time = convert(seconds, "s", self.unit or "")
        except TypeError, ValueError, KeyError:
            time = np.full(1, np.nan)
        if not (np.isfinite(time).all() and len(labels)):
            dated = "date-times like the events', or times since the start"
            raise ValueError(
                f"{argument} must be one or more "
                f"{'numbers' if is_numeric(self.origin) else dated}; got {at!r}."
            )
        return labels, np.broadcast_to(time, (len(self.sequences), len(labels)))

    def on_own_clock(self, time: np.ndarray, sequence: np.ndarray) -> pd.Index:
        """Turn times since these sequences' starts into numbers or dates, as they were given."""
        if is_numeric(self.origin):
            return self.origin[sequence] + time
        assert self.unit is not None
        microseconds = np.rint(convert(time, self.unit, "ms") * 1000)
        microseconds[~(np.abs(microseconds) < 1e17)] = np.nan
        return self.origin[sequence] + pd.TimedeltaIndex(microseconds.astype("timedelta64[us]"))

    def checked(self) -> Events:
        """These events, once it is clear that they obey ``once`` and ``at_risk``."""
        problems = {}
        if self.once.any():
            kind, sequence = cells_of(self.offsets)
            again = self.once[kind] & (np.arange(len(self)) > self.offsets[kind, sequence])
            problems["is the second of a type that is listed in `once`"] = again
        if self.risk is not None:
            stray = risks.outside(self.spells, self.time, self.offsets, self.resolution)
            problems["lies outside its intervals in `at_risk`"] = stray & self.scored
        for problem, marked in problems.items():
            if marked.any():
                sequence, time, label = self.to_frame().iloc[marked[self.order].argmax()]
                raise ValueError(
                    f"The event {listing([label])} at {time} in sequence {listing([sequence])} "
                    f"{problem}."
                )
        return self

    def conform(self, types: Iterable, unit: str | None) -> Events:
        """Match these events to a fit's types and unit.

        Types are matched by label, and those that are missing here are added with no events. If
        only one side has a unit, the numbers are kept as they are, with a `DataWarning`.

        Raises
        ------
        ValueError
            If a type that has events is not among ``types``.
        """
        return matching.conform(self, types, unit)

    def like(self, other: Events) -> Events:
        """These events with the types, unit, clocks and rules of ``other``; see `conform`."""
        return matching.like(self, other)

    def __repr__(self) -> str:
        return summary(self)

    @property
    def restricted(self) -> np.ndarray:
        """Marks the types that have at-risk intervals."""
        if self.risk is None:
            return np.zeros(len(self.types), bool)
        open_ended = np.isinf(self.risk.low) & np.isinf(self.risk.high)
        kind = cells_of(self.risk.offsets)[0]
        return np.bincount(kind[open_ended], minlength=len(self.types)) < len(self.sequences)

    def of_type(self, kind: int) -> tuple[np.ndarray, np.ndarray]:
        """The `time` and the sequence's position of each event of the type at this position."""
        cuts = self.offsets[kind]
        return self.time[cuts[0] : cuts[-1]], np.repeat(np.arange(len(cuts) - 1), np.diff(cuts))

    def by_event(self, by_type: np.ndarray) -> np.ndarray:
        """Each event's value, from its type's."""
        return np.repeat(by_type, self.offsets[:, -1] - self.offsets[:, 0])
