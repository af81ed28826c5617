"""What text files and workbooks share: finding the header, and making columns of the cells."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayestpp.data.labels import column_position, matching_columns
from bayestpp.data.times import looks_numeric, parse_numbers
from bayestpp.exceptions import DataWarning

HEADER_SEARCH_ROWS = 50
_PLAIN_INTEGER = r"^(0|-?[1-9]\d{0,17})"
_MISSING = ("na", "n/a", "#n/a", "nan", "null", "none", "-", ".")


class Wanted(NamedTuple):
    """The columns to read, by name.

    Attributes
    ----------
    required : mapping
        By keyword, the names that tell the header from a title above it.
    labels, times, values : sequence of str
        Columns of labels, of times, and of either numbers or labels.
    """

    required: Mapping[str, str]
    labels: Sequence[str]
    times: Sequence[str]
    values: Sequence[str] = ()

    def is_header(self, names: list[str]) -> bool:
        """Tell whether a row has all the required names."""
        return self.likeness(names)[0] == len(self.required)

    def likeness(self, names: list[str]) -> tuple[int, int]:
        """Rank a row as the header: by the required names in it, then by its filled cells."""
        found = sum(bool(matching_columns(names, name)) for name in self.required.values())
        return found, 0 if found == len(self.required) else sum(map(bool, names))

    def require(self, header: list[str]) -> None:
        """Raise an error that lists the columns, unless the required ones are among them."""
        if not any(header):
            raise ValueError("The file is empty.")
        for keyword, name in self.required.items():
            column_position(header, name, keyword)


def positions(header: list[str], names: Iterable[str]) -> set[int]:
    """Return the positions of all columns that these names match."""
    return {i for name in names for i in matching_columns(header, name)}


def as_labels(cells: pa.ChunkedArray | pa.DictionaryArray) -> pd.Categorical:
    """Trim labels, with blank ones as missing, and make them integers if all are plainly so."""
    written = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    unquoted = pc.replace_substring_regex(written.dictionary, r'^\s+"(.*)"\s*$', r"\1")
    trimmed = pc.utf8_trim_whitespace(unquoted)
    merged = pc.if_else(pc.equal(trimmed, ""), None, trimmed).dictionary_encode()
    labels, codes = merged.dictionary, written.indices
    # Programs that hold whole numbers as floats write them all with a point.
    if any(
        pc.all(pc.match_substring_regex(labels, _PLAIN_INTEGER + end)).as_py()
        for end in ("$", r"\.0$")
    ):
        labels = pc.replace_substring(labels, ".0", "").cast(pa.int64())
    if len(labels) < len(trimmed):
        codes = merged.indices.fill_null(-1).take(codes)
    return pd.Categorical.from_codes(codes.to_numpy(), labels.to_pandas(), validate=False)


def as_frame(
    header: list[str],
    columns: dict[int, Any],
    rows: pd.Index,
    wanted: Wanted,
    decimal: str | None,
    ambiguous_point: bool = False,
) -> pd.DataFrame:
    """Join the columns that were read, less their empty rows. The others are there by name only.

    With ``ambiguous_point``, a column of values like 1.500 needs ``decimal``.
    """
    unread = pd.Categorical.from_codes(np.full(len(rows), -1, dtype=np.int8), [], validate=False)
    cells = dict.fromkeys(range(len(header)), unread) | columns
    frame = pd.DataFrame(cells, index=rows, copy=False).set_axis(header, axis=1)
    empty: slice | np.ndarray = slice(None)
    for i in sorted(columns, key=lambda i: not isinstance(columns[i], pd.Categorical)):
        column = frame.iloc[empty, i]
        blank = column.isna()
        if isinstance(column.dtype, pd.StringDtype):
            blank |= column.str.strip() == ""
        empty = np.flatnonzero(blank) if isinstance(empty, slice) else empty[blank.to_numpy(bool)]
        if not len(empty):  # Arrow would join a column's chunks even to take no rows.
            break
    if len(rows[empty]):
        frame = frame.drop(rows[empty])
    for i in positions(header, wanted.values) - positions(header, [*wanted.labels, *wanted.times]):
        frame.isetitem(i, _as_values(frame.iloc[:, i], decimal, ambiguous_point))
    return frame


def _as_values(labels: pd.Series, decimal: str | None, ambiguous_point: bool) -> pd.Series:
    """Make a column numeric if all its filled cells are numbers, and none a code such as 007."""
    distinct = labels.dropna().drop_duplicates()
    text = distinct.astype(object).astype("string[pyarrow]")
    text = text[~text.str.lower().isin(_MISSING)]
    numeric = looks_numeric(text)
    if numeric.all() and len(text) and not text.str.match(r"0\d").any():
        numbers = parse_numbers(text, decimal, ambiguous_point)
        return labels.astype(object).map(pd.Series(numbers, distinct[text.index].tolist()))
    if len(text) / 2 < numeric.sum() < len(text):
        warnings.warn(
            f"{labels.name} is read as labels, not numbers, since row {text.index[~numeric][0]} "
            f"has {text[~numeric].iloc[0]!r}.",
            DataWarning,
            stacklevel=2,
        )
    return labels.astype(object).infer_objects()
