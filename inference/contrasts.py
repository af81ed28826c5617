"""Whether a difference between two groups' lags is found, and whether its interval is honest.

python inference/contrasts.py [--cohorts 40] [--first-seed 1000]

Treatments are exogenous, sequences differ in activity, and the graph is learned. The second group's
lag is 30% longer, or the same.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd

import bayestpp as bt

# Each tick is 1. A cohort's lag is drawn from a range, to vary its place in a tick.
STUDIES = {
    "hourly": {"sequences": 100, "end": 72, "causes": 4, "lag": (2, 4), "time": 1.0, "spread": 0},
    "daily": {"sequences": 40, "end": 300, "causes": 6, "lag": (8, 14), "time": 3.0, "spread": 0},
    "hourly, own lags": {
        "sequences": 60,
        "end": 72,
        "causes": 4,
        "lag": (2, 4),
        "time": 0.5,
        "spread": 0.15,
    },
}


def one_cohort(study: dict, ratio: float, seed: int) -> dict:
    rng, count = np.random.default_rng(seed), study["sequences"]
    lag = rng.uniform(*study["lag"])
    model = bt.DelayedHawkes(
        max_lag=2 * study["lag"][1],
        lags="sequence" if study["spread"] else "shared",
        onset="sharp" if study["spread"] else "smooth",
        exogenous=["treatment"],
        lag_by="group",
    )
    truth = {
        "baseline": np.array([study["causes"], 3]) / study["end"],
        "branching": [[0, 0.7], [0, 0]],
        "decay": 1 / study["time"],
        "lag": lag,
        "lag_sd": study["spread"] * lag,
        "lag_shift": np.log([1, ratio]),
        "level": rng.gamma(8, 1 / 8, (count, 2)),
    }
    events = model.simulate(
        truth,
        types=["treatment", "outcome"],
        sequences=count,
        end=study["end"],
        resolution=1,
        covariates={"group": np.arange(count) % 2},
        seed=rng,
    )
    fit = model.fit(events, seed=seed, progress=False, chains=2, warmup=150, draws=250, threads=1)
    row = fit.contrasts().set_index(["source", "target"]).loc["treatment", "outcome"]
    return {
        "longer": row["lag_ratio_low"] > 1,
        "shorter": row["lag_ratio_high"] < 1,
        "ratio covered": row["lag_ratio_low"] < ratio < row["lag_ratio_high"],
        "difference covered": row["lag_difference_low"]
        < lag * (ratio - 1)
        < row["lag_difference_high"],
        "ratio": row["lag_ratio"],
        "width": row["lag_ratio_high"] - row["lag_ratio_low"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bt.ConvergenceWarning)  # The chains are short on purpose.
    rows, seed = {}, arguments.first_seed
    for name, study in STUDIES.items():
        for ratio in (1.3, 1.0):
            began = time.process_time()
            found = [one_cohort(study, ratio, seed + i) for i in range(arguments.cohorts)]
            rows[name, ratio] = pd.DataFrame(found).mean()
            rows[name, ratio]["CPU s"] = (time.process_time() - began) / arguments.cohorts
            seed += arguments.cohorts
    print(pd.DataFrame(rows).T.round(3).to_string())
