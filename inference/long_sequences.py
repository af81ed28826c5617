"""`Mocha` on one long sequence: time, peak memory and the edges found.

python inference/long_sequences.py [--events 17000 170000] [--types 10]
"""

import argparse

import numpy as np
import torch
from benchmarks import timed_fit
from peers import peak_gigabytes

import bayestpp as bt

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[17_000, 170_000])
    parser.add_argument("--types", type=int, default=10)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    branching = np.diag(np.full(arguments.types - 1, 0.5), 1)
    rate = np.linalg.solve(
        np.eye(arguments.types) - branching.T, np.full(arguments.types, 0.1)
    ).sum()
    print(" events  steps  CPU s  peak GB  true edges found  false")
    for count in arguments.events:
        truth = {"baseline": 0.1, "branching": branching, "decay": 2.0}
        events = bt.DelayedHawkes(lags="none").simulate(truth, end=count / rate, seed=0)
        fit, seconds = timed_fit(bt.Mocha(), events)
        found = fit.edges().query("probability > 0.5")
        true = (found["target"] == found["source"] + 1).sum()
        print(
            f"{len(events):7}{len(fit.losses):7}{seconds:7.0f}{peak_gigabytes():9.2f}"
            f"{true:16}/{arguments.types - 1}{len(found) - true:7}",
            flush=True,
        )
