"""Turn a table with one row per event into the arrays of `Events`."""

import datetime
import difflib
import re
import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayestpp import limits
from bayestpp.data import windows
from bayestpp.data.covariates import read_covariates
from bayestpp.data.grids import align_to_grids
from bayestpp.data.labels import (
    as_index,
    column_position,
    encode,
    listing,
    locate,
    matching_columns,
    plain_name,
    sort_labels,
    warn_of_lookalikes,
)
from bayestpp.data.ordering import order_by_sequence_and_time, stable_order
from bayestpp.data.risk import (
    no_conventions,
    read_align,
    read_conventions,
    read_risk,
    type_positions,
)
from bayestpp.data.ticks import infer_ticks, subsample
from bayestpp.data.times import elapsed, is_numeric, parse_times
from bayestpp.data.units import convert, natural_unit, standard_unit
from bayestpp.exceptions import DataWarning
from bayestpp.numerics.ragged import offsets_from_sizes


def tabulate(
    frame: pd.DataFrame,
    *,
    sequence: Hashable | None,
    time: Hashable,
    type: Hashable,
    start: Any,
    end: Any,
    types: Iterable | None,
    unit: str | None,
    resolution: Any,
    align: Any,
    at_risk: pd.DataFrame | None,
    once: Iterable,
    covariates: Any,
    time_format: str | None,
    decimal: str | None,
) -> tuple[dict[str, Any], str | None]:
    """Compute the fields of `Events`, and the unit that they are to be converted to.

    The keywords are those of `Events.from_frame`. Date-times come back in seconds, and each time as
    it was recorded, wherever in its tick that is.
    """
    unit = standard_unit(unit)
    columns = list(frame.columns)
    time_column = frame.iloc[:, column_position(columns, time, "time")]
    type_column = frame.iloc[:, column_position(columns, type, "type")]
    if frame.empty and (start is None or end is None or types is None):
        raise ValueError("The table has no events. To mean that, give start, end and types.")
    limits.check_rows(len(frame))
    row_sequence, sequences = _encode_sequences(frame, sequence, start, end)
    row_type, type_labels = _encode_types(type_column, types, len(sequences))
    times = parse_times(time_column, time_format, decimal)

    order = order_by_sequence_and_time(
        row_sequence, times.to_numpy() if is_numeric(times) else times.asi8
    )
    event_type, event_times = (
        (row_type, times) if order is None else (row_type[order], times[order])
    )
    lengths = _counts(row_sequence, len(sequences), order is None)
    event_sequence = np.repeat(np.arange(len(sequences), dtype=np.int32), lengths)
    context = (frame, row_sequence, sequences, times, time_format, decimal)
    origin, close = _complete_windows(
        None if start is None else windows.resolve_bound(start, "start", *context),
        None if end is None else windows.resolve_bound(end, "end", *context),
        event_times,
        order,
        lengths,
        sequences,
        frame.index,
    )
    duration = elapsed(close, origin)
    since_start = _since_start(event_times, origin, lengths)
    numeric = is_numeric(origin)
    shift = origin.to_numpy() if numeric else elapsed(origin, origin.min().floor("s"))
    working_unit = unit if numeric else "s"

    by_type = stable_order(event_type)
    event_time = since_start[by_type]
    cell = np.multiply(event_type, len(sequences), dtype=np.intp)
    cell += event_sequence
    shape = len(type_labels), len(sequences)
    sizes = np.bincount(cell, minlength=shape[0] * shape[1]).reshape(shape)
    offsets = offsets_from_sizes(sizes)
    del cell
    ticks = _stated_ticks(resolution, type_labels, unit, working_unit)
    stated = ~np.isnan(ticks)
    if not stated.all():
        inferred = infer_ticks(since_start, event_sequence, by_type, event_time, offsets, shift)
        ticks = np.where(stated, ticks, inferred)
    if end is None:
        last = np.flatnonzero(since_start == np.repeat(duration, lengths))
        closing = np.zeros_like(sizes)
        np.add.at(closing, (event_type[last], event_sequence[last]), 1)
        windows.warn_of_closing_types(sizes, closing, type_labels)
    if unit is None and not numeric:
        gaps = np.diff(since_start)
        unit = natural_unit(subsample(gaps[(gaps > 0) & (np.diff(event_sequence) == 0)]))

    event_time, duration, phase = align_to_grids(event_time, offsets, duration, ticks, shift)
    risk, conventions = None, no_conventions(len(type_labels))
    if at_risk is not None:
        listed = any(isinstance(bound, pd.Series | Mapping) for bound in (start, end))
        risk = read_risk(
            at_risk, (sequence, type), type_labels, sequences, origin, time_format, decimal, listed
        )
        conventions = read_conventions(risk, event_time, offsets, ticks)
    single = type_positions(() if once is None else once, type_labels, "once")
    fields = {
        "types": type_labels,
        "sequences": sequences,
        "time": event_time,
        "offsets": offsets,
        "duration": duration,
        "origin": origin.rename(None),
        "has_start": start is not None,
        "has_end": np.full(len(sequences), end is not None),
        "opens": np.zeros(len(sequences)),
        "resolution": ticks,
        "stated": stated,
        "phase": phase,
        "align": read_align(align, type_labels),
        "once": np.isin(np.arange(len(type_labels)), single),
        "exogenous": np.zeros(len(type_labels), bool),
        "risk": risk,
        **conventions,
        "covariates": read_covariates(covariates, frame, row_sequence, sequences),
        "unit": working_unit,
    }
    return fields, unit


def _encode_sequences(
    frame: pd.DataFrame, name: Hashable | None, start: Any, end: Any
) -> tuple[np.ndarray, pd.Index]:
    """Return each row's sequence, and the sorted labels with those that only a window names."""
    columns = list(frame.columns)
    if name is None and not matching_columns(columns, "sequence"):
        plain = {plain_name(column): column for column in columns}
        for similar in difflib.get_close_matches("sequence", plain, n=1, cutoff=0.75):
            warnings.warn(
                "There is no column 'sequence', so all events form one sequence. "
                f"Did you mean sequence={plain[similar]!r}?",
                DataWarning,
                stacklevel=4,
            )
        codes, seen = np.zeros(len(frame), dtype=np.int8), pd.Index([0])
    else:
        position = column_position(columns, "sequence" if name is None else name, "sequence")
        codes, seen = encode(frame.iloc[:, position], "sequence")
    labels = seen
    for bound, keyword in ((start, "start"), (end, "end")):
        named = windows.named_sequences(bound, keyword)
        extra = named[locate(named, labels) < 0]
        if len(extra):
            labels = as_index([*labels, *extra])
    if len(labels) == 0:
        raise ValueError("The table has no sequences. Name them in start or end, as a Series.")
    labels = sort_labels(labels)
    return _recode(codes, labels.get_indexer(seen)), labels


def _encode_types(
    column: pd.Series, types: Iterable | None, sequences: int
) -> tuple[np.ndarray, tuple]:
    codes, seen = encode(column, "type")
    labels = seen if types is None else as_index(types)
    limits.check_labels(len(labels), sequences)
    if isinstance(types, str) or not labels.is_unique or len(labels) == 0:
        raise ValueError(f"types must be a list of distinct labels, not {types!r}.")
    if types is None:
        labels = sort_labels(labels)
        warn_of_lookalikes(labels)
    codes_in_order = _recode(codes, locate(seen, labels))
    if (codes_in_order < 0).any():
        row = (codes_in_order < 0).argmax()
        raise ValueError(
            f"Row {column.index[row]}: type {listing([seen[codes[row]]])} is not among types: "
            f"{listing(labels)}."
        )
    return codes_in_order, tuple(labels.tolist())


def _recode(codes: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Replace each code by its entry in ``new``, in as few bytes as will do."""
    if np.array_equal(new, np.arange(len(new))):
        return codes
    return new.astype(np.min_scalar_type(-2 - new.max()))[codes]


def _since_start(times: pd.Index, origin: pd.Index, lengths: np.ndarray) -> np.ndarray:
    """Each sorted time since its sequence's origin."""
    if not (len(times) and is_numeric(origin)):
        return elapsed(times, origin.repeat(lengths)) if len(times) else np.empty(0)
    starts = np.repeat(origin.to_numpy(float), lengths)
    return np.subtract(times.to_numpy(), starts, out=starts)


def _counts(codes: np.ndarray, size: int, is_sorted: bool) -> np.ndarray:
    if not is_sorted or size > np.iinfo(codes.dtype).max:
        return np.bincount(codes, minlength=size)
    return np.diff(np.searchsorted(codes, np.arange(size + 1, dtype=codes.dtype)))


def _complete_windows(
    start: pd.Index | None,
    end: pd.Index | None,
    times: pd.Index,
    order: np.ndarray | None,
    sizes: np.ndarray,
    sequences: pd.Index,
    rows: pd.Index,
) -> tuple[pd.Index, pd.Index]:
    """Fill in the missing side of each window from its events, and check the given ones.

    ``times`` are sorted already, and ``order`` leads back to the ``rows``.
    """
    occupied = sizes > 0
    if len(times):
        stop = np.cumsum(sizes)
        first, last = (stop - sizes).clip(max=len(times) - 1), stop - 1
        if end is not None and (late := occupied & (times[last] > end)).any():
            s = late.argmax()
            row = rows[last[s] if order is None else order[last[s]]]
            raise ValueError(
                f"Row {row}: the event at {times[last[s]]} is after the end of sequence "
                f"{listing([sequences[s]])}, {end[s]}. Drop such rows or pass a later end."
            )
        # With one side given, an empty sequence has a window of no length.
        if start is None:
            start = times[first] if end is None else times[first].where(occupied, end)
        if end is None:
            end = times[last].where(occupied & (times[last] > start), start)
    assert start is not None
    assert end is not None
    if (backwards := end < start).any():
        s = backwards.argmax()
        raise ValueError(
            f"Sequence {listing([sequences[s]])} has end {end[s]}, before its start {start[s]}."
        )
    return start, end


def _stated_ticks(
    resolution: Any, types: tuple, unit: str | None, working_unit: str | None
) -> np.ndarray:
    """Return each type's tick in the working unit, with NaN where it is to be inferred."""
    if not isinstance(resolution, Mapping | pd.Series):
        return np.full(len(types), _stated_tick(resolution, unit, working_unit))
    ticks = np.full(len(types), np.nan)
    for (label, tick), d in zip(resolution.items(), locate(resolution.keys(), types), strict=True):
        if d < 0:
            raise ValueError(f"resolution names {label!r}, but the types are {listing(types)}.")
        ticks[d] = _stated_tick(tick, unit, working_unit)
    return ticks


def _stated_tick(given: Any, unit: str | None, working_unit: str | None) -> float:
    if given is None:
        return np.nan
    tick, given_unit = np.nan, unit
    try:
        if isinstance(given, datetime.timedelta | np.timedelta64) or (
            isinstance(given, str) and given.strip()[-1:].isalpha()
        ):
            tick, given_unit = _seconds(given), "s"
        else:
            tick = float(given)
    except TypeError, ValueError:
        pass
    if not 0 <= tick < np.inf:
        raise ValueError(
            f"resolution={given!r} must be 0, a positive number or a duration such as '1h'."
        )
    if tick == 0 or given_unit == working_unit:
        return tick
    if given_unit is None or working_unit is None:
        raise ValueError(f"resolution={given!r} cannot be matched to the times without `unit`.")
    return convert(tick, given_unit, working_unit)


def _seconds(duration: Any) -> float:
    if isinstance(duration, str):  # pandas wants days and weeks in upper case
        duration = re.sub(r"(?<![a-z])[dw]\b", lambda letter: letter[0].upper(), duration)
    return pd.Timedelta(duration) / pd.Timedelta(seconds=1)
