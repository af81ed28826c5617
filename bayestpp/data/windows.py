"""Each sequence's window of observation, from what the user said or from its events."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.data.labels import as_index, column_position, listing, locate, matching_columns
from bayestpp.data.times import elapsed, is_numeric, parse_times
from bayestpp.exceptions import DataWarning


def named_sequences(bound: Any, keyword: str) -> pd.Index:
    """Return the sequences that a ``start`` or ``end`` names, if it is given by sequence."""
    if not isinstance(bound, pd.Series | Mapping):
        return pd.Index([])
    labels = as_index(bound.keys())
    if not labels.is_unique:
        twice = listing(labels[labels.duplicated()].unique(), 5)
        raise ValueError(f"{keyword} names these sequences more than once: {twice}.")
    return labels


def resolve_bound(
    bound: Any,
    keyword: str,
    frame: pd.DataFrame,
    sequence: np.ndarray,
    sequences: pd.Index,
    times: pd.Index,
    time_format: str | None,
    decimal: str | None,
) -> pd.Index:
    """Turn a ``start`` or ``end`` into one time for each sequence, comparable with ``times``.

    ``sequence`` holds the position in ``sequences`` of each row of ``frame``.
    """
    columns = list(frame.columns)
    is_column = isinstance(bound, str) and (
        matching_columns(columns, bound) or not bound.lstrip("+-.")[:1].isdigit()
    )
    if is_column:
        column = frame.iloc[:, column_position(columns, bound, keyword)]
        values, position = _from_column(column, sequence, sequences, time_format, decimal)
    else:
        if isinstance(bound, pd.Series | Mapping):
            column, position = pd.Series(bound, name=keyword), locate(sequences, bound.keys())
        elif np.ndim(bound) == 0:
            column, position = pd.Series([bound], name=keyword), np.zeros(len(sequences), int)
        else:
            raise ValueError(f"{keyword} must be a time, a column name or a Series by sequence.")
        values = _parse_given(column, time_format)
    if (position < 0).any():
        raise ValueError(
            f"{keyword} has no value for sequence {listing(sequences[position < 0], 5)}."
        )
    return _comparable(values[position], times, keyword)


def since_origin(
    column: pd.Series,
    origin: pd.Index,
    keyword: str,
    time_format: str | None = None,
    decimal: str | None = None,
) -> np.ndarray:
    """Times on the events' clock, each since its own ``origin``; in seconds if they are dates."""
    if column.empty:
        return np.empty(0)
    times = _parse_given(column, time_format, decimal)
    return elapsed(_comparable(times, origin, keyword), origin)


def _parse_given(
    column: pd.Series, time_format: str | None, decimal: str | None = None
) -> pd.Index:
    """Parse times typed as arguments, which need not be spelt as the table's are."""
    if time_format is not None:
        try:
            return parse_times(column, time_format)
        except ValueError:
            pass
    return parse_times(column, decimal=decimal)


def _from_column(
    column: pd.Series,
    sequence: np.ndarray,
    sequences: pd.Index,
    time_format: str | None,
    decimal: str | None,
) -> tuple[pd.Index, np.ndarray]:
    """Read a column that is constant within each sequence, or blank in some of its rows."""
    filled = (column.notna() & (column != "")).to_numpy(bool)
    column, sequence = column[filled], sequence[filled]
    values = parse_times(column, time_format, decimal)
    position = np.full(len(sequences), -1)
    present, first = np.unique(sequence, return_index=True)
    position[present] = first
    differs = values != values[position[sequence]]
    if differs.any():
        row = differs.argmax()
        raise ValueError(
            f"Row {column.index[row]}: {column.name} is {values[row]}, but an earlier row of "
            f"sequence {listing([sequences[sequence[row]]])} has {values[position[sequence[row]]]}."
        )
    return values, position


def _kind(times: pd.Index) -> str:
    if is_numeric(times):
        return "numbers"
    return "date-times" if isinstance(times, pd.DatetimeIndex) else "durations"


def _comparable(values: pd.Index, times: pd.Index, keyword: str) -> pd.Index:
    if len(times) == 0:
        return values
    if _kind(values) != _kind(times):
        raise ValueError(f"The times are {_kind(times)}, but {keyword} holds {_kind(values)}.")
    if not isinstance(times, pd.DatetimeIndex):
        return values
    if (values.tz is None) != (times.tz is None):
        raise ValueError(f"Either both the times and {keyword} need a time zone, or neither.")
    return values if times.tz is None else values.tz_convert(times.tz)


def warn_of_closing_types(sizes: np.ndarray, closing: np.ndarray, types: tuple) -> None:
    """Warn if some types end sequences far more often than their share of events would have it.

    ``sizes`` and ``closing`` count, by type and sequence, all events and those at the last instant.
    """
    occupied = closing.any(axis=0)
    share = sizes[:, occupied] / sizes[:, occupied].sum(axis=0)
    closed = (closing[:, occupied] / closing[:, occupied].sum(axis=0)).sum(axis=1)
    total, expected = occupied.sum(), share.sum(axis=1)
    suspect = (
        (closed >= max(10, 0.1 * total))
        & (closed * (total - expected) > 4 * expected * (total - closed))  # odds ratio over 4
        & (closed - expected > 4 * np.sqrt((share * (1 - share)).sum(axis=1)) + 1e-6)
    )
    if suspect.any():
        findings = "; ".join(
            f"{types[d]!r} closes {closed[d] / total:.0%} of the sequences but makes up "
            f"{sizes[d].sum() / sizes.sum():.0%} of the events"
            for d in np.flatnonzero(suspect)
        )
        warnings.warn(
            f"{findings}. Without `end`, each window stops at its last event, so the quiet time "
            "after it is lost and lags come out too short. Pass `end`: when observation stopped.",
            DataWarning,
            stacklevel=4,
        )
