"""Graph and lag recovery on the reference problem, with the graph unknown.

python inference/accuracy.py --size small large --onset smooth sharp --seeds 5
"""

import argparse
import itertools
import time

import arviz as az
import numpy as np
import pandas as pd
from reference import MAX_LAG, f1_score, reference_problem

import bayestpp as bt


def score(size, onset, seed, threads):
    truth, events = reference_problem(size, seed)
    start = time.process_time()
    fit = bt.DelayedHawkes(MAX_LAG, onset=onset).fit(
        events, seed=seed, progress=False, threads=threads
    )
    table = fit.edges().sort_values(["source", "target"])
    seconds = time.process_time() - start
    true, found = truth["branching"].ravel() > 0, table["probability"].to_numpy() > 0.5
    names = ["branching", "lag", "decay", "delay"]
    rhat, ess = (diagnose(fit.idata, var_names=names) for diagnose in (az.rhat, az.ess))
    return {
        "size": size,
        "onset": onset,
        "seed": seed,
        "events": len(events),
        "f1": f1_score(found, true),
        "lag_error": np.abs(table["lag"].to_numpy() - truth["lag"].ravel())[true].mean(),
        "rhat": max(rhat[name].values.ravel()[found].max() for name in names),
        "ess": min(ess[name].values.ravel()[found].min() for name in names),
        "draws": fit.idata.posterior.sizes["draw"],
        "cpu_seconds": seconds,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", nargs="+", default=["small", "large"])
    parser.add_argument("--onset", nargs="+", default=["smooth"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    cases = itertools.product(arguments.size, arguments.onset, range(arguments.seeds))
    results = pd.DataFrame([score(*case, arguments.threads) for case in cases])
    print(results.to_string(index=False, float_format="{:.5g}".format))
    summary = {
        "f1": ["mean", "min"],
        "lag_error": ["mean", "max"],
        "rhat": "max",
        "ess": "min",
        "cpu_seconds": "mean",
    }
    print(results.groupby(["size", "onset"]).agg(summary).to_string(float_format="{:.5g}".format))
