"""Read events from text files, workbooks and Parquet files."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from bayestpp import limits
from bayestpp.data import workbooks
from bayestpp.data.cells import Wanted
from bayestpp.data.events import Events
from bayestpp.data.text import read_text

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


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
    align: Any = None,
    at_risk: pd.DataFrame | str | os.PathLike | None = None,
    once: Iterable = (),
    covariates: Any = None,
    time_format: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
) -> Events:
    """Read events from a local file with one row per event.

    Parameters
    ----------
    path : str or path-like
        Parquet, a workbook, or text separated by commas, semicolons, tabs or bars, which may be
        compressed (``.gz``, ``.bz2``, ``.zst``). Errors count rows from 1, at the top of the file.
    sequence, time, type, start, end, types, unit, resolution, align, once, covariates
        As for `Events.from_frame`.
    at_risk : pandas.DataFrame, str or path-like, optional
        As for `Events.from_frame`, or a file with that table. It may be the events' own workbook.
    time_format, decimal
        As for `Events.from_frame`.
    encoding : str, optional
        Needed only for text that is not in UTF-8, UTF-16 or Windows-1252.
    sheet : str or int, optional
        A sheet's name, or its position from 0. Needed only if several sheets have the columns.

    Notes
    -----
    Labels in text are kept as written, less their padding, so ``NA`` is a name and ``007`` differs
    from ``7``. A column that holds nothing but plain integers gives integers.
    """
    labels = [sequence or "sequence", type]
    times = [time, *(bound for bound in (start, end) if isinstance(bound, str))]
    values = []
    if covariates is not None and not isinstance(covariates, pd.DataFrame | pd.Series):
        covariates = values = [covariates] if isinstance(covariates, str) else list(covariates)
    wanted = Wanted({"time": time, "type": type}, labels, times, values)
    frame = _read_table(path, wanted, decimal, encoding, sheet)
    if isinstance(at_risk, str | os.PathLike):
        ends = {"at_risk's start": "start", "at_risk's end": "end"}
        wanted = Wanted(ends, [*labels, "sequence", "type"], ["start", "end"])
        at_risk = _read_table(at_risk, wanted, decimal, encoding)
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
        align=align,
        at_risk=at_risk,
        once=once,
        covariates=covariates,
        time_format=time_format,
        decimal=decimal,
    )


def _read_table(
    path: str | os.PathLike,
    wanted: Wanted,
    decimal: str | None,
    encoding: str | None,
    sheet: str | int | None = None,
) -> pd.DataFrame:
    path = Path(path).expanduser()
    limits.check_file(path, path.stat().st_size, "Keep only the columns and rows that you need.")
    content = path.read_bytes()
    if compression := _COMPRESSIONS.get(path.suffix.lower()):
        content = pa.input_stream(pa.py_buffer(content), compression=compression).read()
    if content.startswith(workbooks.SIGNATURES):
        return workbooks.read_workbook(content, path, sheet, wanted, decimal)
    if sheet is not None:
        raise ValueError(f"sheet={sheet!r} was given, but {path} is not a workbook.")
    if content.startswith(b"PAR1"):
        frame = pyarrow.parquet.ParquetFile(pa.BufferReader(content)).read().to_pandas()
        return frame.reset_index() if any(frame.index.names) else frame
    return read_text(content, path, encoding, wanted, decimal)
