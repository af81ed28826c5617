"""Read events from CSV and Parquet files."""

import csv
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from bayestpp.data.events import Events
from bayestpp.data.labels import column_position, matching_columns
from bayestpp.data.times import reject_ambiguous_mark

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_HEADER_SEARCH_LINES = 50
_LABELS = pa.dictionary(pa.int32(), pa.string())
_PLAIN_INTEGER = r"^(0|-?[1-9]\d{0,17})$"


def read_events(
    path: str | os.PathLike,
    *,
    sequence: str | None = None,
    time: str = "time",
    type: str = "type",
    start: Any = None,
    end: Any = None,
    types: Iterable | None = None,
    unit: str | None = None,
    resolution: Any = None,
    time_format: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Events:
    """Read events from a local file with one row per event.

    Parameters
    ----------
    path : str or path-like
        Parquet, or text separated by commas, semicolons, tabs or bars, which may be compressed
        (``.gz``, ``.bz2``, ``.zst``). Errors count rows of text from 1, at the top of the file.
    sequence, time, type, start, end, types, unit, resolution, time_format, decimal
        As for `Events.from_frame`.
    encoding : str, optional
        Needed only for text that is not in UTF-8, UTF-16 or Windows-1252.

    Notes
    -----
    Labels in text are kept as written, less their padding, so ``NA`` is a name and ``007`` differs
    from ``7``. A column that holds nothing but plain integers gives integers.
    """
    path = Path(path).expanduser()
    content = path.read_bytes()
    if compression := _COMPRESSIONS.get(path.suffix.lower()):
        content = pa.input_stream(pa.py_buffer(content), compression=compression).read()
    if content.startswith(b"PAR1"):
        frame = pyarrow.parquet.ParquetFile(pa.BufferReader(content)).read().to_pandas()
        frame = frame.reset_index() if any(frame.index.names) else frame
    else:
        bounds = [bound for bound in (start, end) if isinstance(bound, str)]
        text = _as_utf8(content, encoding, path)
        frame = _read_text(text, sequence or "sequence", time, type, bounds, decimal)
    return Events.from_frame(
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


def _as_utf8(content: bytes, encoding: str | None, path: Path) -> bytes:
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError(f"{path} is a workbook or a zip archive. Save the table as CSV.")
    encodings = [encoding] if encoding else _ENCODINGS
    readings = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=10)
    # The library's own ranking can put Windows-1252 above valid UTF-8.
    text = min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)
    if text is None:
        raise ValueError(f"{path} is not text in {' or '.join(encodings)}. Pass its `encoding`.")
    return content if text.encoding == "utf_8" and not text.bom else text.output()


def _read_text(
    text: bytes, sequence: str, time: str, type: str, bounds: list[str], decimal: str | None
) -> pd.DataFrame:
    """Read the named columns, indexed by row number. The others are there by name only."""
    delimiter, header, header_row, body_start = _find_header(text[: 1 << 20], time, type)
    label_columns = {i for name in (sequence, type) for i in matching_columns(header, name)}
    time_columns = {i for name in (time, *bounds) for i in matching_columns(header, name)}
    kinds = dict.fromkeys(label_columns, _LABELS) | dict.fromkeys(time_columns, pa.large_string())
    table, rows = _read_cells(text, body_start, delimiter, len(header), kinds, header_row + 1)

    unread = pd.Categorical.from_codes(np.full(len(rows), -1, dtype=np.int8), [])
    columns: dict[int, Any] = dict.fromkeys(range(len(header)), unread)
    for i, cells in zip(kinds, table.columns, strict=True):
        columns[i] = pd.arrays.ArrowStringArray(cells) if i in time_columns else _labels(cells)
    frame = pd.DataFrame(columns, index=rows, copy=False)
    maybe_empty = frame[frame[list(label_columns - time_columns)].isna().all(axis=1)]
    for i in time_columns:
        maybe_empty = maybe_empty[maybe_empty[i].str.strip() == ""]
    if len(maybe_empty):
        frame = frame.drop(maybe_empty.index)
    frame.columns = header
    if delimiter == ";" and decimal is None:  # where semicolons are usual, 1.500 may mean 1500
        for i in time_columns:
            reject_ambiguous_mark(frame.iloc[:, i], ".")
    return frame


def _find_header(text: bytes, time: str, type: str) -> tuple[str, list[str], int, int]:
    """Return the delimiter, the column names, their row number and where the next row begins."""
    best_score, best, position = (0, 0), (",", [""], 0, 0), 0
    for row, line in enumerate(text.splitlines(keepends=True)[:_HEADER_SEARCH_LINES], 1):
        position += len(line)
        words = line[:100_000].decode(errors="replace")
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([words], delimiter=delimiter, skipinitialspace=True))
            names = [cell.strip() for cell in cells]
            found = sum(bool(matching_columns(names, name)) for name in (time, type))
            if found == 2:
                return delimiter, names, row, position
            if (score := (found, sum(map(bool, names)))) > best_score:
                best_score, best = score, (delimiter, names, row, position)
    if best_score == (0, 0):
        raise ValueError("The file is empty.")
    column_position(best[1], time, "time")
    column_position(best[1], type, "type")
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
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=last_quote >= 0,
                ignore_empty_lines=False,
                invalid_row_handler=sort_out,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=[names[i] for i in kinds],
                column_types={names[i]: kind for i, kind in kinds.items()},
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


def _labels(cells: pa.ChunkedArray) -> pd.Categorical:
    """Trim labels, with blank ones as missing, and make them integers if all are plainly so."""
    written = cells.combine_chunks()
    unquoted = pc.replace_substring_regex(written.dictionary, r'^\s+"(.*)"\s*$', r"\1")
    trimmed = pc.utf8_trim_whitespace(unquoted)
    merged = pc.if_else(pc.equal(trimmed, ""), None, trimmed).dictionary_encode()
    labels = merged.dictionary
    if pc.all(pc.match_substring_regex(labels, _PLAIN_INTEGER)).as_py():
        labels = labels.cast(pa.int64())
    codes = merged.indices.fill_null(-1).take(written.indices).to_numpy()
    return pd.Categorical.from_codes(codes, labels.to_pandas(), validate=False)
