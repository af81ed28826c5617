"""Read a table from text with commas, semicolons, tabs or bars between its cells."""

import csv
import re
from pathlib import Path
from typing import Any

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from bayestpp.data.cells import HEADER_SEARCH_ROWS, Wanted, as_frame, as_labels, positions
from bayestpp.data.times import reject_ambiguous_mark

_BLOCK_BYTES = 1 << 23  # each block has its own dictionary of labels
_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_LABELS = pa.dictionary(pa.int32(), pa.string())


def read_text(
    content: bytes, path: Path, encoding: str | None, wanted: Wanted, decimal: str | None
) -> pd.DataFrame:
    """Read the wanted columns, indexed by row number."""
    text = _as_utf8(content, encoding, path)
    delimiter, header, header_row, body_start = _find_header(text[: 1 << 20], wanted)
    times = positions(header, wanted.times)
    kinds = dict.fromkeys(positions(header, [*wanted.labels, *wanted.values]), _LABELS)
    kinds |= dict.fromkeys(times, pa.large_string())
    table, rows = _read_cells(text, body_start, delimiter, len(header), kinds, header_row + 1)
    columns = {
        i: pd.arrays.ArrowStringArray(cells) if i in times else as_labels(cells)
        for i, cells in zip(kinds, table.columns, strict=True)
    }
    # Where semicolons are usual, 1.500 may mean 1500.
    ambiguous_point = delimiter == ";" and decimal is None
    frame = as_frame(header, columns, rows, wanted, decimal, ambiguous_point)
    for i in times if ambiguous_point else ():
        reject_ambiguous_mark(frame.iloc[:, i], ".")
    return frame


def _as_utf8(content: bytes, encoding: str | None, path: Path) -> bytes:
    if encoding is None and content.isascii() and b"\0" not in content[:1024]:  # Unlike UTF-16.
        return content
    encodings = [encoding] if encoding else _ENCODINGS
    readings = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=10)
    # The library's own ranking can put Windows-1252 above valid UTF-8.
    text = min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)
    if text is None:
        raise ValueError(f"{path} is not text in {' or '.join(encodings)}. Pass its `encoding`.")
    return content if text.encoding == "utf_8" and not text.bom else text.output()


def _find_header(text: bytes, wanted: Wanted) -> tuple[str, list[str], int, int]:
    """Return the delimiter, the column names, their row number and where the next row begins."""
    candidates, position = [(",", [""], 0, 0)], 0
    for row, line in enumerate(text.splitlines(keepends=True)[:HEADER_SEARCH_ROWS], 1):
        position += len(line)
        words = line[:100_000].decode(errors="replace")
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([words], delimiter=delimiter, skipinitialspace=True))
            candidates.append((delimiter, [cell.strip() for cell in cells], row, position))
        if any(wanted.is_header(names) for _, names, _, _ in candidates[-len(_DELIMITERS) :]):
            break
    best = max(candidates, key=lambda candidate: wanted.likeness(candidate[1]))
    wanted.require(best[1])
    return best


def _read_cells(
    text: bytes, begin: int, delimiter: str, width: int, kinds: dict[int, Any], first_row: int
) -> tuple[pa.Table, pd.Index]:
    """Split ``text[begin:]`` into cells. Return the columns in ``kinds``, and the row numbers."""
    blank_rows, ragged_rows = [], []

    def sort_out(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(delimiter, "").strip():
            ragged_rows.append(row)
            return "error"
        blank_rows.append(row.number - 1)
        return "skip"

    names = [str(i) for i in range(width)]
    last_quote = text.rfind(b'"', begin)
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(memoryview(text)[begin:] or b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=last_quote >= 0,
                ignore_empty_lines=False,
                invalid_row_handler=sort_out,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=[names[i] for i in kinds],
                column_types={names[i]: kind for i, kind in kinds.items()},
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged_rows:
            raise ValueError(f"The rows cannot be split; is a quote left open? {error}") from None
        row = ragged_rows[0]
        raise ValueError(
            f"Row {first_row + row.number - 1} has {row.actual_columns} cells, but the header has "
            f"{width}: {row.text[:80]!r}. Give every row a cell for each column, and quote values "
            f"that contain {delimiter!r}."
        ) from None
    rows = pd.RangeIndex(first_row, first_row + len(table) + len(blank_rows))
    if blank_rows:
        rows = rows.delete(blank_rows)
    if last_quote >= 0 and text.count(b'"', begin) % 2:
        opens_last_cell = re.compile(rf'[{delimiter}\r\n]"[^\r\n]*[\r\n]\s*\S'.encode())
        if opens_last_cell.match(text, last_quote - 1):
            raise ValueError(f"Row {rows[-1]} opens a quote that is never closed.")
    return table, rows
