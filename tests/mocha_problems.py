"""The chain of three types that the tests of `Mocha` fit."""

import numpy as np
import pandas as pd

import bayestpp as bt

TYPES = ["a", "b", "c", "noise"]
CHAIN = {"baseline": [0.3, 0.05, 0.05, 0.2], "branching": np.diag([0.7, 0.6, 0], 1), "decay": 2.0}
QUICK = {"seed": 0, "progress": False, "steps": 60}
SIMULATOR = bt.DelayedHawkes(lags="none")


def switching(seed, sequences):
    """a -> b -> c, where the second edge closes at time 20."""
    early = SIMULATOR.simulate(
        CHAIN, types=TYPES, sequences=sequences, end=40, seed=seed
    ).to_frame()
    late = SIMULATOR.simulate(
        CHAIN | {"branching": 0}, types=TYPES, sequences=sequences, end=40, seed=seed + 1
    ).to_frame()
    closed = "type == 'c' and time >= 20"
    frame = pd.concat([early.query(f"not ({closed})"), late.query(closed)])
    return bt.Events.from_frame(frame, start=0, end=40, types=TYPES, unit="h")


def found(fit):
    return set(
        fit.edges()
        .query("probability > 0.5")[["source", "target"]]
        .itertuples(index=False, name=None)
    )
