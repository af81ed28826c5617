"""Columns of times, as numbers, date-times or durations, from values or from text."""

import contextlib
import re
import warnings
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types as dtypes
from pandas.tseries.api import guess_datetime_format

from bayestpp.exceptions import DataWarning

_LONG = 1000  # rows, beyond which it pays to look at a sample first
_NUMBER = r"^[+-]?[\d.,][\d.,'\x{2019} \x{a0}\x{202f}]*([eE][+-]?\d+)?$"
_DOTTED_DATE = r"^\d+\. ?\d\d?\. ?\d"
_SPACED_THOUSANDS = r"['\x{2019} \x{a0}\x{202f}](\d{3})"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d|\d{8}T"
_YEAR_LAST = r"(?:^|\s)(?P<first>\d\d?)[-/.] ?(?P<second>\d\d?)[-/.] ?\d{4}"
_MONTH_NAME = r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_FULL_YEAR = r"(^|[^\d:.+])\d{4}(\D|$)"
_ZONE = r":\d\d(\.\d+)?\s*([AaPp][Mm])?\s*(Z|UTC|GMT|[+-]\d\d)"


def parse_times(
    column: pd.Series, time_format: str | None = None, decimal: str | None = None
) -> pd.Index:
    """Turn a column into floats, date-times or durations.

    Parameters
    ----------
    column : pandas.Series
        Its name and index appear in error messages.
    time_format : str, optional
        A ``strptime`` format. By default it is taken from the text, where that is unambiguous.
    decimal : {".", ","}, optional
        The decimal mark of numbers in text, likewise.

    Returns
    -------
    pandas.Index
        With no missing or infinite value.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal={decimal!r} is unknown; choose '.' or ','.")
    reject(column, column.isna(), "is blank")
    if isinstance(column.dtype, pd.CategoricalDtype | pd.ArrowDtype):
        column = pa.array(column).to_pandas().set_axis(column.index).rename(column.name)
        column = column.astype(object) if column.dtype == "category" else column
    kind = dtypes.infer_dtype(column)
    if kind in ("timedelta", "timedelta64"):
        return pd.TimedeltaIndex(column)
    if dtypes.is_datetime64_any_dtype(column):
        return pd.DatetimeIndex(column)
    if column.empty:
        return pd.Index([], dtype=float)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal") and time_format is None:
        return _checked_numbers(column, column.to_numpy(float))

    text = column.astype("string[pyarrow]")
    if time_format is None and decimal != "," and (times := _parse_strictly(text)) is not None:
        return times
    text = text.str.strip()
    reject(text, text == "", "is blank")
    if time_format is not None:
        zoned = "%z" in time_format.lower()
        dates = pd.to_datetime(text, format=time_format, errors="coerce", utc=zoned)
        reject(text, dates.isna(), f"does not fit time_format={time_format!r}")
        return pd.DatetimeIndex(dates)
    if looks_numeric(text.iloc[:100]).mean() >= 0.5:
        return _checked_numbers(text, parse_numbers(text, decimal))
    dates = _parse_uniform_dates(text) if len(text) > _LONG else None
    return _parse_dates(text) if dates is None else dates


def elapsed(times: Any, since: Any) -> np.ndarray:
    """Subtract times, giving floats: seconds for date-times and durations."""
    difference = times - since
    if isinstance(difference, pd.TimedeltaIndex):
        return difference.to_numpy() / np.timedelta64(1, "s")
    return np.asarray(difference, dtype=float)


def is_numeric(times: pd.Index) -> bool:
    """Tell plain numbers from date-times and durations."""
    return not isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex)


def looks_numeric(text: pd.Series) -> np.ndarray:
    """Tell which cells have the shape of a number, with any decimal mark."""
    return _contains(text, _NUMBER) & ~_contains(text, _DOTTED_DATE)


def reject_ambiguous_mark(text: pd.Series, mark: str) -> None:
    """Ask for ``decimal`` if every use of ``mark`` could also separate thousands."""
    marked = _contains(text, re.escape(mark))
    grouped = _contains(text[marked], rf"^\s*[+-]?[1-9]\d{{0,2}}{re.escape(mark)}\d{{3}}\s*$")
    other = "," if mark == "." else r"\."
    if grouped.all() and not _contains(text, other).any():
        reject(text, marked, "could have decimals or thousands; pass decimal=',' or decimal='.'")


def _contains(text: pd.Series, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(pa.array(text), pattern).to_numpy(zero_copy_only=False)


def _fail(column: pd.Series, position: int, problem: str) -> NoReturn:
    value = column.iloc[position]
    shown = "" if pd.isna(value) or value == "" else f" {str(value)!r}"
    raise ValueError(f"Row {column.index[position]}: {column.name}{shown} {problem}.")


def reject(column: pd.Series, bad: Any, problem: str) -> None:
    """Raise an error that names the first bad row, if there is one."""
    bad = np.asarray(bad, dtype=bool)
    if bad.any():
        _fail(column, int(bad.argmax()), problem)


def _checked_numbers(column: pd.Series, numbers: np.ndarray) -> pd.Index:
    reject(column, ~np.isfinite(numbers), "is not a finite number")
    lowest, highest = numbers.min(), numbers.max()
    for scale, layout in ((1, "%Y%m%d"), (1e4, "%Y%m%d%H%M"), (1e6, "%Y%m%d%H%M%S")):
        if lowest >= 19000101 * scale and highest < 22000101 * scale:
            digits = [f"{number:.15g}" for number in numbers[:200]]
            if pd.to_datetime(digits, format=layout, errors="coerce").notna().all():
                warnings.warn(
                    f"{column.name} is read as numbers, but {digits[0]} and the rest look like "
                    f"dates. If they are, pass time_format={layout!r}.",
                    DataWarning,
                    stacklevel=2,
                )
    return pd.Index(numbers, copy=False)


def _zone(text: pd.Series) -> str | None:
    return "UTC" if _contains(text.iloc[:1], _ZONE)[0] else None


def _parse_strictly(text: pd.Series) -> pd.Index | None:
    """Read a column of nothing but plain numbers, or of ISO 8601 dates, at Arrow's speed."""
    cells = pa.array(text)
    with contextlib.suppress(pa.ArrowInvalid):
        if _contains(text.iloc[:1], _NUMBER)[0]:
            return _checked_numbers(text, np.asarray(pc.cast(cells, pa.float64())))
        return pd.DatetimeIndex(pc.cast(cells, pa.timestamp("us", _zone(text))).to_pandas())
    return None


def parse_numbers(
    text: pd.Series, decimal: str | None, ambiguous_point: bool = False
) -> np.ndarray:
    """Read numbers with either decimal mark, and with or without marks between thousands."""
    if decimal is None:
        for mark in ",." if ambiguous_point else ",":
            reject_ambiguous_mark(text, mark)
        commas = text[_contains(text, ",")]
        decimal = "." if _contains(commas, _grouped(",", ".")).all() else ","
    thousands = "," if decimal == "." else "."
    values = pc.replace_substring_regex(pa.array(text), _SPACED_THOUSANDS, r"\1")
    plain = rf"^[+-]?(\d+[{decimal}]?\d*|[{decimal}]\d+)([eE][+-]?\d+)?$"
    readable = pc.match_substring_regex(values, f"{plain}|{_grouped(thousands, decimal)}")
    reject(text, pc.invert(readable), f"is not a number with the decimal mark {decimal!r}")
    values = pc.replace_substring(pc.replace_substring(values, thousands, ""), decimal, ".")
    return pc.cast(values, pa.float64()).to_numpy()


def _grouped(thousands: str, decimal: str) -> str:
    return rf"^[+-]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{decimal}]\d*)?$"


def _parse_uniform_dates(text: pd.Series) -> pd.DatetimeIndex | None:
    """Settle the format from a sample and parse all rows by it, if every one of them fits."""
    sample, utc = text.iloc[:: len(text) // _LONG], _zone(text) is not None
    with contextlib.suppress(ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # pandas objects to the wrong guess
        expected = _parse_dates(sample).to_numpy()
        guesses = {guess_datetime_format(text.iloc[0], dayfirst=first) for first in (False, True)}
        (layout,) = (
            guess
            for guess in guesses - {None}
            if (pd.to_datetime(sample, format=guess, utc=utc, errors="coerce") == expected).all()
        )
        dates = pd.DatetimeIndex(pd.to_datetime(text, format=layout, utc=utc)).as_unit("us")
        return None if dates.hasnans else dates
    return None


def _parse_dates(text: pd.Series) -> pd.DatetimeIndex:
    zone = _zone(text)
    year_first = _contains(text, f"^({_YEAR_FIRST})")
    rest = text[~year_first]
    year_last = _contains(rest, _YEAR_LAST)
    worded = _contains(rest, _MONTH_NAME) & _contains(rest, _FULL_YEAR)
    advice = "pass time_format, such as '%d/%m/%y %H:%M'"
    reject(rest, ~(year_last | worded), f"is not a number or a date with a full year; {advice}")
    zoned = _contains(text, _ZONE)
    reject(text, zoned != zoned[0], "differs from the first row in having a time zone or not")

    parts = [
        _parse_spellings(text[year_first], False, zone),
        _parse_spellings(rest, _is_day_first(rest[year_last]), zone),
    ]
    position = np.concatenate([np.flatnonzero(year_first), np.flatnonzero(~year_first)])
    dates = pd.concat([part for part in parts if len(part)]).iloc[np.argsort(position)]
    reject(text, dates.isna(), f"is not a valid date; correct it or {advice}")
    return pd.DatetimeIndex(dates)


def _is_day_first(text: pd.Series) -> bool:
    """Settle the order of day and month from the whole column."""
    fields = pc.extract_regex(pa.array(text), _YEAR_LAST)
    first, second = (
        pc.cast(pc.struct_field(fields, name), pa.int8()).to_numpy() for name in ("first", "second")
    )
    if (first > 12).any():
        settled_by = text.index[(first > 12).argmax()]
        reject(text, second > 12, f"cannot have its day first, as row {settled_by} does")
        return True
    if not (second > 12).any():
        reject(
            text,
            first != second,
            "could have the day or the month first; pass time_format, "
            "such as '%d/%m/%Y' or '%m/%d/%Y %H:%M'",
        )
    return False


def _parse_spellings(text: pd.Series, day_first: bool, zone: str | None) -> pd.Series:
    """Parse by the first row's format, and one by one the rows that are spelt otherwise."""
    if text.empty:
        return text
    options = {"errors": "coerce", "utc": zone is not None, "dayfirst": day_first}
    layout = guess_datetime_format(text.iloc[0], dayfirst=day_first) or "mixed"
    dates = pd.to_datetime(text, format=layout, **options).dt.as_unit("us")
    failed = dates.isna().to_numpy()
    if failed.any():
        others = pd.to_datetime(text[failed], format="mixed", **options)
        dates.array[failed] = others.dt.as_unit("us").array
    return dates
