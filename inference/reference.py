"""The reference problem that the studies share, and how a fit to it is scored."""

import numpy as np
import pandas as pd

import bayestpp as bt

TYPES, EDGES, WINDOW, MAX_LAG = 10, 20, 50.0, 6.0
SEQUENCES = {"small": 100, "large": 2000}


def draw_truth(rng, types=TYPES, edges=EDGES, graph=None):
    """Random edges with a spectral radius under 0.7, and their parameters.

    On a given ``graph``, the branchings are scaled down to that radius if need be.
    """
    while True:
        branching = np.zeros(types * types)
        branching[rng.choice(types * types, edges, replace=False)] = rng.uniform(0.15, 0.45, edges)
        branching = branching.reshape(types, types)
        if graph is not None:
            branching = graph * rng.uniform(0.15, 0.45, graph.shape)
            branching *= 0.69 / max(np.abs(np.linalg.eigvals(branching)).max(), 0.69)
        if np.abs(np.linalg.eigvals(branching)).max() < 0.7:
            return {
                "baseline": rng.uniform(0.05, 0.15, types),
                "branching": branching,
                "decay": rng.uniform(1, 4, (types, types)),
                "lag": rng.uniform(0.5, 3, (types, types)),
            }


def reference_problem(size, seed, lag_spread=None, lag_family="normal", graph=None):
    """The true parameters and the events.

    With ``lag_spread``, each sequence has its own lags, whose deviation is that share of the lag.
    """
    rng = np.random.default_rng(seed)
    truth = draw_truth(rng, graph=graph)
    model = bt.DelayedHawkes()
    sequences = SEQUENCES.get(size, size)
    if lag_spread is not None:
        model = bt.DelayedHawkes(MAX_LAG, lags="sequence", lag_family=lag_family)
        if lag_family == "exponential":  # On [0, 6], its mean must stay well under 3.
            truth["lag"] /= 2
        truth["lag_sd"] = lag_spread * truth["lag"]
        truth["sequence_lag"] = model.draw_lags(truth, sequences, rng)
    return truth, model.simulate(truth, sequences=sequences, end=WINDOW, seed=rng)


def f1_score(found, true):
    """F1 of one boolean matrix against another."""
    return 2 * (found & true).sum() / (found.sum() + true.sum())


def paper_model(truth, **settings):
    """The paper's model: sequence lags, a sharp onset, a constant baseline and a known graph."""
    graph = np.argwhere(truth["branching"]).tolist()
    return bt.DelayedHawkes(
        MAX_LAG, lags="sequence", onset="sharp", baseline="constant", graph=graph, **settings
    )


def population_errors(fit, truth):
    """Mean absolute errors in percent, as the paper has them, and the 90% intervals' coverage."""
    posterior, true = fit.idata.posterior, truth["branching"] > 0
    pairs = {"baseline": (posterior["baseline"].values, truth["baseline"])}
    for name in ("branching", "decay", "lag"):
        pairs[name] = posterior[name].values[..., true], truth[name][true]
    pairs["a"] = tuple(x * y for x, y in zip(pairs["branching"], pairs["decay"], strict=True))
    errors = {
        name: 100 * np.abs(draws.mean(axis=(0, 1)) / value - 1).mean()
        for name, (draws, value) in pairs.items()
    }
    del pairs["a"]
    if "lag_sd" in posterior and fit.model.lag_family != "exponential":
        pairs["lag_sd"] = posterior["lag_sd"].values[..., true], truth["lag_sd"][true]
    inside = [
        np.abs((draws < value).mean(axis=(0, 1)) - 0.5) < 0.45 for draws, value in pairs.values()
    ]
    return errors | {"population_cover": 100 * np.concatenate(inside).mean()}


def new_patients(truth, seed, sequences=500, lag_family="normal"):
    """Unseen sequences from the same population, and their true lags."""
    model = bt.DelayedHawkes(MAX_LAG, lags="sequence", lag_family=lag_family)
    rng = np.random.default_rng([seed, 1])
    population = {name: value for name, value in truth.items() if name != "sequence_lag"}
    lags = model.draw_lags(population, sequences, rng)
    return model.simulate(
        population | {"sequence_lag": lags}, sequences=sequences, end=WINDOW, seed=rng
    ), lags


def lag_scores(table, true_lags):
    """The RMSE of a table of lags, and its intervals' coverage in percent."""
    true = true_lags[table["sequence"], table["source"], table["target"]]
    inside = (table["lag_low"] < true) & (true < table["lag_high"])
    return np.sqrt(np.mean((table["lag"] - true) ** 2)), 100 * inside.mean()


def population_rmse(truth, true_lags):
    """The RMSE of guessing the true population mean for every sequence."""
    return np.sqrt(np.mean((true_lags - truth["lag"])[:, truth["branching"] > 0] ** 2))


def show(rows):
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.4g}".format), flush=True)
