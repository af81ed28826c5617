"""The reference problem that the studies share, and how a fit to it is scored."""

import numpy as np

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
            branching *= min(1, 0.69 / np.abs(np.linalg.eigvals(branching)).max())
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
    truth, model, sequences = (
        draw_truth(rng, graph=graph),
        bt.DelayedHawkes(),
        SEQUENCES.get(size, size),
    )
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
