"""Graphs of telecom alarms against their reference graphs, which no fit sees.

python inference/alarms.py DATA [--sets 18V 24V] [--methods Mocha DelayedHawkes TTPM]

DATA/alarms holds the unpacked sets of https://github.com/gcastle-hub/dataset. Devices are the
sequences. Self-excitation is not scored, since the reference graphs leave it out.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from graph_scores import auroc, edge_matrices, off_diagonal, precision_and_f1

import bayestpp as bt

SETS = {"18V": "18V_55N_Wireless", "24V": "24V_439N_Microwave"}


def read_alarms(frame):
    times = frame["start_timestamp"]
    columns = {"sequence": "device_id", "time": "start_timestamp", "type": "alarm_id"}
    return bt.Events.from_frame(frame, **columns, start=times.min(), end=times.max() + 1, unit="s")


def ours(model, **options):
    def run(frame, _folder, seed):
        fit = model.fit(read_alarms(frame), seed=seed, progress=False, **options)
        probability, branching = edge_matrices(fit)
        # Most probabilities are 0 or 1, so ties are ranked by branching, as `fit.edges` does.
        return probability, probability.round(2) + 1e-3 * branching / branching.max()

    return run


def ttpm(frame, folder, _seed):
    """gCastle's defaults, with one hop along the device links where the set has them."""
    from castle.algorithms import TTPM

    links = folder / "Topology.npy"
    topology = np.load(links) if links.exists() else np.zeros((frame["device_id"].max() + 1,) * 2)
    learner = TTPM(topology, max_hop=int(links.exists()))
    names = {"alarm_id": "event", "start_timestamp": "timestamp", "device_id": "node"}
    learner.learn(frame.rename(columns=names)[list(names.values())])
    return (np.array(learner.causal_matrix),) * 2


METHODS = {
    "every edge": lambda frame, *_: (np.ones((frame["alarm_id"].nunique(),) * 2),) * 2,
    "Mocha": ours(bt.Mocha()),
    "DelayedHawkes": ours(bt.DelayedHawkes(), chains=2, warmup=100, draws=200),
    "TTPM": ttpm,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print("set  method         edges     F1  precision  AUROC  by probability alone  CPU s")
    for name in arguments.sets:
        folder = arguments.data / "alarms" / SETS[name]
        frame = pd.read_csv(folder / "Alarm.csv")
        truth = off_diagonal(np.load(folder / "DAG.npy")) > 0
        for method in arguments.methods:
            start = time.process_time()
            probability, rank = map(off_diagonal, METHODS[method](frame, folder, arguments.seed))
            precision, f1 = precision_and_f1(probability > 0.5, truth)
            print(
                f"{name}  {method:13}  {(probability > 0.5).sum():5}  {f1:.3f}  {precision:9.3f}  "
                f"{auroc(rank, truth):.3f}  {auroc(probability, truth):20.3f}  "
                f"{time.process_time() - start:5.0f}",
                flush=True,
            )
