"""Sequence lags on the large reference problem: errors, coverage, the encoder, and CPU time.

python inference/patients.py --seeds 0 1 2 [--tick]     the paper's model
python inference/patients.py --seeds 0 1 2 --unknown    the default model, graph unknown
python inference/patients.py --seeds 0 --constant       lags that do not vary
"""

import argparse

import torch
from peers import cpu_seconds, peak_gigabytes, tick_em
from reference import (
    MAX_LAG,
    f1_score,
    lag_scores,
    new_patients,
    paper_model,
    population_errors,
    population_rmse,
    reference_problem,
    show,
)

import bayestpp as bt


def fit_with(method, model, events, seed, **options):
    options |= {"threads": torch.get_num_threads()} if method == "mcmc" else {}
    return cpu_seconds(lambda: model.fit(events, method, seed=seed, progress=False, **options))


def known_graph(seed, methods, tick):
    truth, events = reference_problem("large", seed, lag_spread=0.15)
    new, new_lags = new_patients(truth, seed)
    rows = []
    for method in methods:
        seconds, fit = fit_with(method, paper_model(truth), events, seed)
        row = {
            "seed": seed,
            "method": method,
            "cpu_seconds": seconds,
            **population_errors(fit, truth),
        }
        row["patient_cover"] = lag_scores(fit.lags(), truth["sequence_lag"])[1]
        row["new_rmse"], row["new_cover"] = lag_scores(fit.lags(new), new_lags)
        if method == "amortized":
            row["encoder_rmse"], row["encoder_cover"] = lag_scores(
                fit.lags(new, exact=False), new_lags
            )
        if fit.convergence:
            print(fit.convergence)
        rows.append(
            row | {"population_rmse": population_rmse(truth, new_lags), "peak_gb": peak_gigabytes()}
        )
        del fit
    show(rows)
    if tick:
        print(
            f"tick's HawkesEM on the same {len(events)} events: {tick_em(events)[0]:.0f} CPU "
            "seconds"
        )


def unknown_graph(seed, methods, _tick):
    truth, events = reference_problem("large", seed, lag_spread=0.15)
    for method in methods:
        options = {"chains": 2, "draws": 100} if method == "mcmc" else {}
        seconds, fit = fit_with(
            method, bt.DelayedHawkes(MAX_LAG, lags="sequence"), events, seed, **options
        )
        found = fit.idata.posterior["edge"].mean(["chain", "draw"]).values > 0.5
        print(
            f"seed {seed}, {method}: F1 {f1_score(found, truth['branching'] > 0):.3f} in "
            f"{seconds:.0f} CPU seconds",
            flush=True,
        )


def constant_lags(seed, _methods, _tick):
    truth, events = reference_problem("small", seed, lag_spread=0.0)
    _, fit = fit_with("mcmc", paper_model(truth), events, seed)
    share = fit.edges().eval("lag_sd / lag")
    print(
        f"seed {seed}: lag_sd is {share.median():.2%} of the lag, at most {share.max():.2%}; "
        f"{fit.convergence}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--methods", nargs="+", default=["svi", "amortized", "mcmc"])
    parser.add_argument("--tick", action="store_true", help="also time tick, on an idle machine")
    parser.add_argument(
        "--unknown", dest="study", action="store_const", const=unknown_graph, default=known_graph
    )
    parser.add_argument("--constant", dest="study", action="store_const", const=constant_lags)
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        arguments.study(seed, arguments.methods, arguments.tick)
