"""Graphs of telecom alarms against their reference graphs, which no fit sees.

python inference/alarms.py DATA [--sets 18V 24V] [--methods Mocha DelayedHawkes TTPM]

DATA/alarms holds the unpacked sets of https://github.com/gcastle-hub/dataset. Devices are the
sequences. Self-excitation is not scored, since the reference graphs leave it out.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from alarm_sets import SETS, as_events, probability_and_rank, read_set, score

import bayestpp as bt


def ours(model, **options):
    def run(frame, _folder, seed):
        fit = model.fit(as_events(frame), seed=seed, progress=False, **options)
        return probability_and_rank(fit)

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
        frame, reference = read_set(folder)
        for method in arguments.methods:
            start = time.process_time()
            scores = score(*METHODS[method](frame, folder, arguments.seed), reference)
            row = "{:5}  {:.3f}  {:9.3f}  {:.3f}  {:20.3f}".format(*scores.values())
            print(f"{name}  {method:13}  {row}  {time.process_time() - start:5.0f}", flush=True)
