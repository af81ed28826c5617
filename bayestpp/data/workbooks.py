"""Read a table from a sheet of an Excel or OpenDocument workbook."""

import datetime
import io
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from bayestpp.data.cells import HEADER_SEARCH_ROWS, Wanted, as_frame, as_labels, positions
from bayestpp.data.labels import listing, require_choice

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_workbook(
    content: bytes, path: Path, sheet: str | int | None, wanted: Wanted, decimal: str | None
) -> pd.DataFrame:
    """Read the wanted columns, indexed by the sheet's row numbers."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = book.sheet_names
        if sheet is not None:
            require_choice("sheet", sheet, [*names, *range(len(names))])
            names = [names[sheet] if isinstance(sheet, int) else sheet]
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for name in names
        }
    except CalamineError as error:
        raise ValueError(
            f"{path} cannot be read as a workbook ({error}). Unpack it, or save the table as CSV."
        ) from None
    name, top, header = _find_header(sheets, wanted)
    body = sheets[name][top + 1 :]
    rows = pd.RangeIndex(top + 2, top + 2 + len(body))
    columns: dict[int, Any] = {}
    for i in positions(header, [*wanted.labels, *wanted.values]):
        mark = decimal if i in positions(header, wanted.values) else None
        text = pa.array([_as_text(row[i], mark) for row in body], pa.string())
        columns[i] = as_labels(text.dictionary_encode())
    for i in positions(header, wanted.times):
        cells = pd.Series([row[i] for row in body], rows, dtype=object, name=header[i])
        columns[i] = _as_times(cells, decimal).array
    return as_frame(header, columns, rows, wanted, decimal)


def _find_header(sheets: dict[str, list[list]], wanted: Wanted) -> tuple[str, int, list[str]]:
    """Return the one sheet that has the table, its header's position and the column names."""
    found = []
    for name, rows in sheets.items():
        tops = [[_as_text(cell).strip() for cell in row] for row in rows[:HEADER_SEARCH_ROWS]]
        top, header = max(enumerate(tops or [[]]), key=lambda row: wanted.likeness(row[1]))
        found.append((name, top, header))
    complete = [name for name, _, row in found if wanted.is_header(row)]
    if len(complete) > 1:
        raise ValueError(f"The sheets {listing(complete)} all have such a table. Pass `sheet`.")
    best = max(found, key=lambda candidate: wanted.likeness(candidate[2]))
    wanted.require(best[2])
    return best


def _as_text(cell: Any, decimal: str | None = None) -> str:
    if isinstance(cell, float):  # a sheet stores whole numbers as floats too
        return str(int(cell)) if cell.is_integer() else repr(cell).replace(".", decimal or ".")
    return str(cell)


def _as_times(cells: pd.Series, decimal: str | None) -> pd.Series:
    """Keep date and duration cells as they are. Others become text, as in a CSV file."""
    text = cells.map(lambda cell: _as_text(cell, decimal)).astype("string[pyarrow]")
    filled = text.str.strip() != ""
    if (spans := cells.map(lambda cell: isinstance(cell, datetime.timedelta))).any():
        typed, convert = spans, pd.to_timedelta
    else:
        typed, convert = cells.map(lambda cell: isinstance(cell, datetime.date)), pd.to_datetime
    if not typed.any():
        return text
    if (others := filled & ~typed).any():
        # A spreadsheet converts only the dates that fit its own locale, and may swap their fields.
        raise ValueError(
            f"Row {others.idxmax()}: {cells.name} {text[others].iloc[0]!r} is not a date cell, but "
            f"that of row {typed.idxmax()} is. Give the column one kind of cell, and check that "
            "the spreadsheet has not swapped days and months."
        )
    return convert(cells.where(filled, None))
