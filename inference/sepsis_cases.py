"""The default model on the Sepsis Cases log, whose lags run from seconds to months.

python inference/sepsis_cases.py sepsis.csv.gz [--seed 0] [--draws 300]
"""

import argparse
import time

from reference import show

import bayestpp as bt

PAIRS = [
    ("ER Registration", "ER Triage"),
    ("ER Triage", "ER Sepsis Triage"),
    ("ER Registration", "IV Antibiotics"),
    ("ER Triage", "IV Antibiotics"),
    ("ER Sepsis Triage", "IV Antibiotics"),
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=300, help="0 for the default, up to 4000")
    arguments = parser.parse_args()
    columns = {"sequence": "Case ID", "time": "Complete Timestamp", "type": "Activity"}
    events = bt.read_events(arguments.file, **columns, unit="h")
    start = time.process_time()
    fit = bt.DelayedHawkes().fit(
        events, seed=arguments.seed, progress=False, draws=arguments.draws or None
    )
    print(f"{time.process_time() - start:.0f} CPU s; {fit.convergence}")
    first = events.to_frame().groupby(["type", "sequence"])["time"].first()
    direct, total = (
        table.set_index(["source", "target"]) for table in (fit.edges(), fit.total_effects())
    )
    show(
        {
            "pair": " -> ".join(pair),
            "observed": (first[pair[1]] - first[pair[0]]).mean().total_seconds() / 3600,
            **direct.loc[pair, ["probability", "branching", "delay"]],
            **total.loc[pair, ["effect", "delay", "delay_low", "delay_high"]].add_prefix("total "),
        }
        for pair in PAIRS
    )
