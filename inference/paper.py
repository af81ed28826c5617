"""The synthetic study of Yang, Miao and Li, "Hawkes Processes with Delayed Granger Causality".

The paper does not give its true values, so this compares problems of equal size: 10 types, 2000
sequences and a known graph.

python inference/paper.py [ablations] [families] [graphs]
"""

import sys
from dataclasses import replace

import numpy as np
from peers import cpu_seconds
from reference import (
    TYPES,
    lag_scores,
    new_patients,
    paper_model,
    population_errors,
    population_rmse,
    reference_problem,
    show,
)

AS_WRITTEN = {"method": "amortized", "encoder": "paper", "guide": "normal", "refine": False}
# Each row of the paper's Table 1, with its errors in baseline, a, decay and lag; then our default.
ABLATIONS = {
    "(a) no type embedding": (AS_WRITTEN | {"embeddings": ["time"]}, (10.12, 23.78, 40.25, 9.78)),
    "(b) no embeddings": (AS_WRITTEN | {"embeddings": []}, (18.57, 35.76, 64.69, 53.58)),
    "(c) free parameters": ({"method": "svi", "guide": "normal"}, (12.35, 25.43, 48.65, 13.28)),
    "(d) likelihood alone": ({"method": "map"}, (14.58, 27.54, 56.55, 26.88)),
    "the paper's method": (AS_WRITTEN, (9.21, 18.39, 43.65, 5.63)),
    "default amortized": ({"method": "amortized"}, None),
}
STEPS = 600  # For every ablation, so that none wins by training longer.


def study(name, truth, events, model, **options):
    seconds, fit = cpu_seconds(lambda: model.fit(events, seed=0, progress=False, **options))
    row = {"case": name, **population_errors(fit, truth), "cpu_seconds": seconds}
    if options["method"] == "amortized":
        new, lags = new_patients(truth, 0, lag_family=model.lag_family)
        row["encoder_rmse"] = lag_scores(fit.lags(new, exact=False), lags)[0]
        row["population_rmse"] = population_rmse(truth, lags)
    return row


def ablations():
    truth, events = reference_problem("large", 0, lag_spread=0.15)
    for name, (options, published) in ABLATIONS.items():
        model = paper_model(truth)
        if options["method"] == "map":  # With no KL term, the best law is one lag for all.
            model = replace(model, lags="shared")
        else:
            options = options | {"steps": STEPS}
        yield study(name, truth, events, model, **options) | {"published": published}


def families():
    for family in ("normal", "lognormal", "exponential"):
        truth, events = reference_problem("large", 0, lag_spread=0.15, lag_family=family)
        yield study(
            family, truth, events, paper_model(truth, lag_family=family), method="amortized"
        )


def graphs():
    ones, corner = np.ones((TYPES, TYPES)), np.abs(np.arange(TYPES) - 4.5) > 2
    shapes = {
        "dense": ones,
        "upper triangle": np.triu(ones),
        "lower triangle": np.tril(ones),
        "four corners": np.outer(corner, corner),
    }
    for name, graph in shapes.items():
        truth, events = reference_problem("large", 0, lag_spread=0.15, graph=graph)
        yield {"edges": int(graph.sum()), "events": len(events)} | study(
            name, truth, events, paper_model(truth), method="svi"
        )


if __name__ == "__main__":
    for part in (ablations, families, graphs):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            show(list(part()))
