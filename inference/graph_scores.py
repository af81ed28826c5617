"""How well edge probabilities match a reference graph."""

import numpy as np
from scipy import stats


def auroc(score, truth):
    """The chance that a true edge outranks a false one, with ties as a half."""
    return stats.mannwhitneyu(score[truth], score[~truth]).statistic / truth.sum() / (~truth).sum()


def precision_and_f1(found, truth):
    hits = (found & truth).sum()
    return hits / max(found.sum(), 1), 2 * hits / max(found.sum() + truth.sum(), 1)


def edge_matrices(fit):
    """``[source, target]`` probabilities, and mean branching with absent edges as 0."""
    posterior = fit.idata.posterior
    return (posterior[name].mean(("chain", "draw")).values for name in ("edge", "branching"))


def off_diagonal(matrix):
    return matrix[~np.eye(len(matrix), dtype=bool)]
