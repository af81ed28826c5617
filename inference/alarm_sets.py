"""The telecom alarms of https://github.com/gcastle-hub/dataset, and scores against their graphs."""

import numpy as np
import pandas as pd
from graph_scores import auroc, edge_matrices, off_diagonal, precision_and_f1

import bayestpp as bt

SETS = {"18V": "18V_55N_Wireless", "24V": "24V_439N_Microwave"}


def read_set(folder):
    """A set's table of alarms, and its ``[source, target]`` reference graph."""
    return pd.read_csv(folder / "Alarm.csv"), np.load(folder / "DAG.npy") > 0


def as_events(frame):
    """Devices are the sequences, and all are watched from the first alarm to the last."""
    times = frame["start_timestamp"]
    columns = {"sequence": "device_id", "time": "start_timestamp", "type": "alarm_id"}
    return bt.Events.from_frame(frame, **columns, start=times.min(), end=times.max() + 1, unit="s")


def probability_and_rank(fit):
    """Most probabilities are 0 or 1, so ties are ranked by branching, as `fit.edges` does."""
    probability, branching = edge_matrices(fit)
    return probability, probability.round(2) + 1e-3 * branching / branching.max()


def score(probability, rank, reference):
    """Self-excitation is not scored, since the reference graphs leave it out."""
    probability, rank, truth = map(off_diagonal, (probability, rank, reference))
    precision, f1 = precision_and_f1(probability > 0.5, truth)
    return {
        "edges": (probability > 0.5).sum(),
        "F1": f1,
        "precision": precision,
        "AUROC": auroc(rank, truth),
        "AUROC by probability": auroc(probability, truth),
    }
