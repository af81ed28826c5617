"""The splits of EasyTPP's benchmarks, as JSON or as pickles."""

import json
import os
import warnings
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayestpp.data.events import Events
from bayestpp.data.labels import listing, require_choice
from bayestpp.data.sources.plain_pickle import load_plain
from bayestpp.exceptions import DataWarning

_FIELDS = ("time_since_start", "time_since_last_event", "type_event")


def read_easytpp(
    path: str | os.PathLike,
    *,
    split: str | None = None,
    clock: Literal["gaps", "times"] | None = None,
    **options: Any,
) -> Events:
    """Read one split of a data set in EasyTPP's format.

    As in EasyTPP, a sequence's first event is history and its window closes at its last.

    Parameters
    ----------
    path : str or path-like
        A ``.json`` or ``.jsonl`` file with a record for each sequence, or else a pickle. Nothing in
        a pickle is run: it may hold only plain containers and numbers.
    split : str, optional
        Such as "train"; needed only for a pickle that holds several.
    clock : {"gaps", "times"}, optional
        Add up ``time_since_last_event``, which EasyTPP scores, or take ``time_since_start``. By
        default the first, with a `DataWarning` if the two disagree.
    **options
        Keywords of `Events.from_frame`, such as ``unit``.

    Returns
    -------
    Events
        Sequences are numbered by position, and the types from 0 to ``dim_process - 1``.
    """
    require_choice("clock", clock, ("gaps", "times", None))
    path = Path(path).expanduser()
    try:
        is_json = path.suffix.lower() in (".json", ".jsonl")
        type_count, sequences = _from_json(path) if is_json else _from_pickle(path, split)
        columns = [np.array(fields, dtype=float).reshape(3, -1) for fields in sequences]
        times, gaps, types = np.concatenate(columns, axis=1)
        type_count = int(type_count)
    except KeyError as error:
        raise ValueError(f"{path} is not in EasyTPP's format: it lacks {error}.") from None
    except (TypeError, IndexError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is not in EasyTPP's format: {error}.") from None
    sequence = np.repeat(np.arange(len(columns)), [column.shape[1] for column in columns])
    if clock != "times":
        times = _added_up(times, gaps, sequence, warn=clock is None)
    frame = pd.DataFrame({"sequence": sequence, "time": times, "type": types})
    options.setdefault("types", range(type_count))
    return Events.from_frame(frame, **options)


def _from_json(path: Path) -> tuple[int, list]:
    text = path.read_text(encoding="utf-8-sig").strip()
    records = json.loads(text) if text.startswith("[") else [*map(json.loads, text.splitlines())]
    sequences = [[record[field] for field in _FIELDS] for record in records]
    for position, fields in enumerate(sequences):
        if len(set(map(len, fields))) > 1:
            raise ValueError(f"In sequence {position}, {listing(_FIELDS)} differ in length.")
    return records[0]["dim_process"], sequences


def _from_pickle(path: Path, split: str | None) -> tuple[int, list]:
    content = load_plain(path)
    type_count = content["dim_process"]
    splits = [name for name, value in content.items() if isinstance(value, list) and value]
    if split is None and len(splits) != 1:
        raise ValueError(f"{path} holds the splits [{listing(splits)}]. Choose one with `split`.")
    split = splits[0] if split is None else split
    require_choice("split", split, splits)
    return type_count, [
        [[event[field] for event in events] for field in _FIELDS] for events in content[split]
    ]


def _added_up(times: np.ndarray, gaps: np.ndarray, sequence: np.ndarray, warn: bool) -> np.ndarray:
    """Rebuild each sequence's times from its first one and the gaps after it."""
    first = np.diff(sequence, prepend=-1) > 0
    if (backwards := ~first & (gaps < 0)).any():
        raise ValueError(f"Sequence {sequence[backwards][0]} has a negative time_since_last_event.")
    # Some files hold single-precision times, and some round to four decimals.
    differs = ~first & (np.abs(np.diff(times, prepend=0) - gaps) > 1e-6 * np.abs(times) + 2e-4)
    if warn and differs.any():
        warnings.warn(
            f"time_since_start disagrees with {differs.sum():,} of the {(~first).sum():,} gaps. "
            "The gaps are used, as in EasyTPP. Pass clock='gaps' or clock='times' to choose.",
            DataWarning,
            stacklevel=3,
        )
    return pd.Series(np.where(first, times, gaps)).groupby(sequence).cumsum().to_numpy()
