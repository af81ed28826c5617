"""The reference problem that the studies share, and how a fit to it is scored."""

import numpy as np

import bayestpp as bt

TYPES, EDGES, WINDOW, MAX_LAG = 10, 20, 50.0, 6.0
SEQUENCES = {"small": 100, "large": 2000}


def draw_truth(rng, types=TYPES, edges=EDGES):
    """Random edges with a spectral radius under 0.7, and their parameters."""
    while True:
        branching = np.zeros(types * types)
        branching[rng.choice(types * types, edges, replace=False)] = rng.uniform(0.15, 0.45, edges)
        branching = branching.reshape(types, types)
        if np.abs(np.linalg.eigvals(branching)).max() < 0.7:
            return {
                "baseline": rng.uniform(0.05, 0.15, types),
                "branching": branching,
                "decay": rng.uniform(1, 4, (types, types)),
                "lag": rng.uniform(0.5, 3, (types, types)),
            }


def reference_problem(size, seed):
    """The true parameters and the events."""
    rng = np.random.default_rng(seed)
    truth = draw_truth(rng)
    return truth, bt.DelayedHawkes().simulate(
        truth, sequences=SEQUENCES[size], end=WINDOW, seed=rng
    )


def f1_score(found, true):
    """F1 of one boolean matrix against another."""
    return 2 * (found & true).sum() / (found.sum() + true.sum())
