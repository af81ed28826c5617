"""Time `read_events` against `pandas.read_csv` with the same date parsing.

Run: python inference/reading_speed.py [--rows 5000000] [--repeats 3]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bayestpp.data import read_events

SPELLINGS = {
    "numbers": None,
    "ISO dates": "%Y-%m-%d %H:%M:%S",
    "slashed dates": "%Y/%m/%d %H:%M:%S",
    "day-first dates": "%d/%m/%Y %H:%M:%S",
}


def write(path: Path, rows: int, layout: str | None, shuffled: bool) -> None:
    """Write sequences of about 100 events of 20 types, in hours or as dates to the second."""
    rng = np.random.default_rng(0)
    sequence = np.sort(rng.integers(rows // 100, size=rows))
    hours = pd.Series(rng.exponential(2, rows)).groupby(sequence).cumsum().to_numpy()
    times = pa.array(hours.round(6))
    if layout:
        admitted = 1.6e9 + rng.uniform(0, 6e7, rows // 100)[sequence]
        times = pc.strftime((admitted + 3600 * hours).astype("datetime64[s]"), layout)
    types = pa.array([f"type {d}" for d in range(20)]).take(rng.integers(20, size=rows))
    table = pa.table({"sequence": 30_000_000 + sequence, "time": times, "type": types})
    table = table.take(rng.permutation(rows)) if shuffled else table
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))


def seconds(read: Callable[[], object], repeats: int) -> np.ndarray:
    """The least CPU time, over all threads, and the least wall time of several calls."""
    spent = []
    for _ in range(repeats):
        cpu, wall = time.process_time(), time.perf_counter()
        read()
        spent.append((time.process_time() - cpu, time.perf_counter() - wall))
    return np.min(spent, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(
        "| times | rows | CPU: pandas | read_events | ratio | wall: pandas | read_events | ratio |"
    )
    print("|---" * 8 + "|")
    cases = [(name, False) for name in SPELLINGS] + [("numbers", True), ("ISO dates", True)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "events.csv"
        for name, shuffled in cases:
            layout = SPELLINGS[name]
            write(path, arguments.rows, layout, shuffled)
            dates = {"parse_dates": ["time"], "date_format": layout} if layout else {}
            theirs = seconds(partial(pd.read_csv, path, **dates), arguments.repeats)
            ours = seconds(partial(read_events, path), arguments.repeats)
            order = "shuffled" if shuffled else "in order"
            figures = np.column_stack([theirs, ours, ours / theirs]).ravel()
            print(f"| {name} | {order} |", *(f"{figure:.2f} |" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
