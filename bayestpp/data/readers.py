"""Read events from CSV and Parquet files."""

import csv
import io
import os
import re
from collections.abc import Iterable
from itertools import islice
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

_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_HEADER_SEARCH_LINES = 50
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
    with path.open("rb") as file:
        compression = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(path.suffix.lower())
        content = pa.input_stream(file, compression=compression).read()
    if content.startswith(b"PAR1"):
        frame = pyarrow.parquet.ParquetFile(pa.BufferReader(content)).read().to_pandas()
        frame = frame.reset_index() if any(frame.index.names) else frame
    else:
        bounds = [bound for bound in (start, end) if isinstance(bound, str)]
        text = _decode(content, encoding, path)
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


def _decode(content: bytes, encoding: str | None, path: Path) -> str:
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError(f"{path} is a workbook or a zip archive. Save the table as CSV.")
    encodings = [encoding] if encoding else _ENCODINGS
    text = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=10).best()
    if text is None:
        raise ValueError(f"{path} is not text in {' or '.join(encodings)}. Pass its `encoding`.")
    return str(text)


def _read_text(
    text: str, sequence: str, time: str, type: str, bounds: list[str], decimal: str | None
) -> pd.DataFrame:
    """Read the named columns, indexed by row number. The others are there by name only."""
    delimiter, header, header_row, body_start = _find_header(text[: 1 << 20], time, type)
    label_columns = {i for name in (sequence, type) for i in matching_columns(header, name)}
    time_columns = {i for name in (time, *bounds) for i in matching_columns(header, name)}
    used = sorted(label_columns | time_columns)
    table, rows = _read_cells(text[body_start:], delimiter, len(header), used, header_row + 1)

    cells = [pc.utf8_trim_whitespace(column) for column in table.columns]
    filled = np.any([pc.not_equal(column, "").to_numpy() for column in cells], axis=0)
    if not filled.all():
        cells, rows = [column.filter(filled) for column in cells], rows[filled]
    unread = pd.Categorical.from_codes(np.full(len(rows), -1, dtype=np.int8), [])
    columns: dict[int, Any] = dict.fromkeys(range(len(header)), unread)
    for i, column in zip(used, cells, strict=True):
        columns[i] = pd.arrays.ArrowStringArray(column) if i in time_columns else _labels(column)
    frame = pd.DataFrame(columns, index=rows, copy=False).set_axis(header, axis=1)
    if delimiter == ";" and decimal is None:  # where semicolons are usual, 1.500 may mean 1500
        for i in time_columns:
            reject_ambiguous_mark(frame.iloc[:, i], ".")
    return frame


def _find_header(text: str, time: str, type: str) -> tuple[str, list[str], int, int]:
    """Return the delimiter, the column names, their row number and where the next row begins."""
    best_score, best, position = (0, 0), (",", [""], 0, 0), 0
    for row, line in enumerate(islice(io.StringIO(text, newline=""), _HEADER_SEARCH_LINES), 1):
        position += len(line)
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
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
    body: str, delimiter: str, width: int, used: list[int], first_row: int
) -> tuple[pa.Table, np.ndarray]:
    """Split text into cells, and return those of the used columns with their row numbers."""
    blank_rows, ragged_rows = [], []

    def sort_out(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(delimiter, "").strip():
            ragged_rows.append(row)
            return "error"
        blank_rows.append(row.number - 1)
        return "skip"

    names = [str(i) for i in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body.encode() or b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=sort_out,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=[names[i] for i in used],
                column_types=dict.fromkeys(names, pa.large_string()),
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged_rows:
            raise ValueError(f"The rows cannot be split; is a quote left open? {error}") from None
        row = ragged_rows[0]
        raise ValueError(
            f"Row {first_row + row.number - 1} has {row.actual_columns} cells, but the header has "
            f"{width}: {row.text[:80]!r}. A value that contains {delimiter!r} needs quotes."
        ) from None
    rows = first_row + np.delete(np.arange(len(table) + len(blank_rows)), blank_rows)
    if '"' in body and body.count('"') % 2:
        last_quote = body.rindex('"')
        if re.match(rf'[{delimiter}\r\n]"[^\r\n]*[\r\n]+\S', body[last_quote - 1 :]):
            raise ValueError(f"Row {rows[-1]} opens a quote that is never closed.")
    return table, rows


def _labels(column: pa.ChunkedArray) -> pd.Categorical:
    encoded = column.combine_chunks().dictionary_encode()
    labels = encoded.dictionary
    if pc.all(pc.match_substring_regex(labels, _PLAIN_INTEGER)).as_py():
        labels = labels.cast(pa.int64())
    return pd.Categorical.from_codes(encoded.indices.to_numpy(), labels.to_pandas())
