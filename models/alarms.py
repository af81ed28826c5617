"""Which alarms of a telecom network set off which, and how well does that match the reference?

python models/alarms.py ALARMS --out DIR

ALARMS is one unpacked set of https://github.com/gcastle-hub/dataset: the folder that holds
Alarm.csv and DAG.npy. No fit sees the second. Times are in seconds.
"""

import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyro.distributions as dist
from study import run

import bayestpp as bt

sys.path.append(str(Path(__file__).parents[1] / "inference"))
from alarm_sets import as_events, probability_and_rank, read_set, score


def model():
    """The Pyro program: direct effects of steady strength, each with a kernel of its own shape."""
    priors = {
        # Any share of the pairs may have an edge.
        "inclusion": dist.Beta(1.0, 1.0),
        # Alarms that follow one alarm. 90% lies between 0.005 and 2, since faults both flap and
        # spread only now and then.
        "branching": dist.LogNormal(math.log(0.1), 1.8),
    }
    return bt.Mocha(
        max_order=1,
        dynamic=False,
        acyclicity=0,  # Two alarms may keep each other going.
        max_lag=86_400,  # A fault spreads within a day. Slower changes are left to the baseline.
        priors=priors,
    )


def main(data, study):
    frame, reference = read_set(data)
    fit = study.fit("alarms", model(), as_events(frame), draws=250)
    edges = fit.edges()
    study.table("edges", edges.assign(in_reference=reference[edges["source"], edges["target"]]))
    every = np.ones(reference.shape)
    scores = {"Mocha": probability_and_rank(fit), "every edge": (every, every)}
    study.table("scores", {k: pd.DataFrame([score(*x, reference)]) for k, x in scores.items()})
    with study.figure("edges") as figure:
        ax = fit.plot_matrix(ax=figure)
        ax.scatter(*np.nonzero(reference)[::-1], s=12, color="tab:orange")
        ax.set_title("Dots mark the reference graph", fontsize=9)


if __name__ == "__main__":
    run(main, __doc__)
