"""The counts in docs/sources.md, and the cost of reading a cohort out of a large table. Linux only.

python inference/source_counts.py DATA [--pad 11000000]

DATA holds mimic_iv_demo and oxcgrt/timeseries. With --pad, other patients' results bring the demo's
labevents to about that many rows, in a temporary folder.
"""

import argparse
import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

import bayestpp as bt
from bayestpp.data.sources import mimic

READ = """
import sys, time
from bayestpp import read_mimic_labs
start = time.process_time()
print(f"{len(read_mimic_labs(sys.argv[1])):,} events in {time.process_time() - start:.1f} CPU s")
print(*(line for line in open("/proc/self/status") if "VmHWM" in line), end="")  # Peak memory.
"""


def by_type(events):
    """The events within the windows, without their history."""
    return dict(zip(events.types, events.counts.tolist(), strict=True))


def count_mimic(folder):
    for cohort in [*mimic.COHORTS, "all"]:
        print(f"{cohort}: {len(mimic.read_admissions(folder, cohort))} admissions")
    for cohort in ("sepsis", "all"):
        events = bt.read_mimic_sepsis(folder, cohort=cohort)
        print(f"{cohort}: {len(events.sequences)} stays,", by_type(events))
    labs = bt.read_mimic_labs(folder)
    stages = {name: count for name, count in by_type(labs).items() if "stage" in name}
    print(f"Labs: {len(labs):,} events of {len(labs.types)} types,", stages)


def count_oxcgrt(folder):
    for fall in ("peak", "sustained", "weekly"):
        events = bt.read_oxcgrt(folder, fall=fall, first_day="2021-01-01", last_day="2021-12-31")
        counts = by_type(events)
        falls, rises = counts.pop("cases falling"), sum(counts.values())
        print(f"{fall}: {len(events.sequences)} places, {rises:,} rises and {falls:,} falls")


def read_padded(folder, rows):
    own = gzip.decompress((folder / "hosp/labevents.csv.gz").read_bytes())
    table = pd.read_csv(folder / "hosp/labevents.csv.gz", dtype=str)
    others = table.assign(subject_id=1, hadm_id=1).to_csv(index=False, header=False).encode()
    with tempfile.TemporaryDirectory() as padded:
        hosp = Path(padded, "hosp")
        hosp.mkdir()
        for file in (folder / "hosp").iterdir():
            if file.name != "labevents.csv.gz":
                (hosp / file.name).symlink_to(file.resolve())
        with (hosp / "labevents.csv").open("wb") as file:
            file.writelines([own, *[others] * (rows // len(table) - 1)])
            print(f"labevents of {file.tell() / 1e9:.1f} GB:", end=" ", flush=True)
        subprocess.run([sys.executable, "-c", READ, padded], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pad", type=int, metavar="ROWS")
    arguments = parser.parse_args()
    print(f"Flights: {len(bt.load_flights()):,} events")
    count_mimic(arguments.data / "mimic_iv_demo")
    count_oxcgrt(arguments.data / "oxcgrt/timeseries")
    if arguments.pad:
        read_padded(arguments.data / "mimic_iv_demo", arguments.pad)
