"""Coverage and calibration of predictions from default fits to simulated data.

python inference/forecasts.py [--models shared sequence mocha] [--seeds 0 1 2]

Each model is fitted to 200 sequences of the reference problem, and asked about 300 new ones.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from reference import MAX_LAG, WINDOW, draw_truth, show
from scipy import stats
from truths import family_trees

import bayestpp as bt

CUT, HORIZON = 40.0, 10.0
MODELS = {
    "shared": (bt.DelayedHawkes(MAX_LAG), "mcmc"),
    "sequence": (bt.DelayedHawkes(MAX_LAG, lags="sequence"), "svi"),
    "mocha": (bt.Mocha(acyclicity=0), "svi"),
}


def forecast_coverage(fit, events, rng):
    """Of the stated intervals; and with ties broken at random, which allows for whole counts."""
    before, after = events.split(CUT)
    seen, paths = (np.diff(after.offsets) - np.diff(before.offsets)).T.ravel(), 99
    table, futures = (
        fit.forecast(before, HORIZON, paths=300),
        fit.futures(before, HORIZON, paths=paths),
    )
    cell = (futures["sequence"] * len(events.types) + futures["type"]) * paths + futures["path"]
    counts = np.bincount(cell, minlength=len(seen) * paths).reshape(-1, paths)
    ties = (counts == seen[:, None]).sum(axis=1) + 1
    rank = ((counts < seen[:, None]).sum(axis=1) + rng.random(len(seen)) * ties) / (paths + 1)
    return {
        "counts": ((table["count_low"] <= seen) & (seen <= table["count_high"])).mean(),
        "ties broken": (np.abs(rank - 0.5) < 0.45).mean(),
    }


def wait_coverage(fit, events, kind=None):
    """From the early part of each window, so that the window's end hides no long wait."""
    table = fit.predict_next(events.split(10.0)[0], type=kind, paths=60)
    frame = events.to_frame().assign(next=lambda rows: rows["time"])
    later = frame if kind is None else frame[frame["type"] == kind]
    table = pd.merge_asof(
        table.sort_values("time"),
        later[["sequence", "time", "next"]].sort_values("time"),
        on="time",
        by="sequence",
        direction="forward",
        allow_exact_matches=False,
    )
    wait = table["next"].fillna(WINDOW) - table["time"]
    return wait.between(table["wait_low"], table["wait_high"]).mean()


def attribution_error(fit, events, trees):
    """The worst gap between probability and frequency, over ten ranges, and the mean gap."""
    table = fit.attribute(events).query("cause != 'remainder'")
    true = table["parent"].fillna(-1).to_numpy(int) == trees["parent"].to_numpy()[table["event"]]
    cells = (true - table["probability"]).groupby((10 * table["probability"]).clip(0, 9.5) // 1)
    mass = table["probability"].groupby(cells.ngroup()).sum()
    return {"worst": cells.mean().abs().max(), "mean": np.average(cells.mean().abs(), weights=mass)}


def what_if_error(fit, events, truth):
    """An added event's descendants, against the truth and against the posterior's own value."""
    total = lambda branching: np.linalg.inv(np.eye(len(events.types)) - branching).sum(-1) - 1  # noqa: E731
    source = int(total(truth["branching"]).argmax())
    added = {"sequence": 0, "time": WINDOW, "type": source}
    found = fit.what_if(events, 40, add=added)["difference"].sum()
    own = total(fit.idata.posterior["branching"].values)[..., source].mean()
    return {"what-if": found, "analytic": own, "true": total(truth["branching"])[source]}


def study(name, seed):
    rng = np.random.default_rng(seed)
    truth, (model, method) = draw_truth(rng), MODELS[name]
    truth |= {"sequence": {"lag_sd": 0.15 * truth["lag"]}, "mocha": {"lag": 0.0}}.get(name, {})
    trees = [family_trees(truth, count, WINDOW, rng) for count in (200, 300)]
    train, test = (bt.Events.from_frame(frame, start=0, end=WINDOW) for frame in trees)
    fit = model.fit(train, method, seed=seed, progress=False)
    row = {"model": name, "seed": seed, **forecast_coverage(fit, test, rng)}
    row |= {
        "next": wait_coverage(fit, test),
        "next of one": wait_coverage(fit, test, test.counts.argmax()),
    }
    row |= attribution_error(fit, test, trees[1]) | what_if_error(fit, test, truth)
    row["residual p"] = stats.false_discovery_control(fit.residual_tests()["p_value"]).min()
    if name != "mocha":
        free = bt.DelayedHawkes(MAX_LAG, lags="none").fit(train, "map", seed=seed, progress=False)
        row["lag-free p"] = stats.false_discovery_control(free.residual_tests()["p_value"]).min()
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bt.ConvergenceWarning)
    for name in arguments.models:
        show(study(name, seed) for seed in arguments.seeds)
