"""Rank-normalised R-hat and bulk effective sample size, as ArviZ defines them.

ArviZ takes seconds to import, so a fit does not call it.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from pyro.ops import stats
from scipy import special
from scipy.stats import rankdata

from bayestpp.numerics.compiled import Floats, Ints

MAX_RHAT, MIN_ESS = 1.01, 400


class Convergence(NamedTuple):
    """The worst diagnostics, and the variables that have them."""

    rhat: float
    rhat_of: str
    ess: float
    ess_of: str
    edge_ess: Floats
    """``[source, target]``: the worst ESS of each edge that was diagnosed, else infinity."""

    @property
    def converged(self) -> bool:
        """Whether both are within the usual bounds."""
        return self.rhat <= MAX_RHAT and self.ess >= MIN_ESS

    def __str__(self) -> str:
        return (
            f"worst R-hat {self.rhat:.3f} ({self.rhat_of}), "
            f"worst bulk ESS {self.ess:.0f} ({self.ess_of})"
        )


def _normal_scores(draws: Floats) -> torch.Tensor:
    size = draws.shape[0] * draws.shape[1]
    ranks = rankdata(draws.reshape(size, -1), axis=0)
    return torch.from_numpy(special.ndtri((ranks - 0.375) / (size + 0.25)).reshape(draws.shape))


def rhat_and_ess(draws: Floats) -> tuple[Floats, Floats]:
    """Diagnostics for each column of ``[chain, draw, column]`` values."""
    half = draws.shape[1] // 2
    if half < 2:
        return np.full(draws.shape[2], np.inf), np.full(draws.shape[2], float(len(draws)))
    split = np.concatenate([draws[:, :half], draws[:, -half:]])
    bulk = _normal_scores(split)
    tail = _normal_scores(np.abs(split - np.median(split, axis=(0, 1))))
    rhat = torch.fmax(stats.gelman_rubin(bulk), stats.gelman_rubin(tail)).numpy()
    return rhat, np.abs(stats.effective_sample_size(bulk).numpy())


def watched_pairs(edge: np.ndarray) -> Ints:
    """``[source or target, pair]`` of the edges that are found or in dispute between chains."""
    shares = edge.mean(axis=1)
    return np.array(np.nonzero((shares.mean(axis=0) > 0.5) | (np.ptp(shares, axis=0) > 0.5)))


def check_convergence(
    draws: Mapping[str, np.ndarray], types: Sequence[object], pairs: Ints | None = None
) -> Convergence:
    """Diagnose the baselines, and the variables of the `watched_pairs`.

    If those ``pairs`` are given, the edges' variables hold only them, as ``[chain, draw, pair]``.
    """
    gathered = pairs is not None
    pairs = watched_pairs(draws["edge"]) if pairs is None else pairs
    # Each column is keyed by its variable and by the one or two types that it concerns.
    columns = {("baseline", (index,)): draws["baseline"][..., index] for index in range(len(types))}
    for index, pair in enumerate(map(tuple, pairs.T)):
        place = np.s_[:, :, index] if gathered else np.s_[:, :, *pair]
        for name in ("edge", "branching", "lag", "lag_sd", "decay", "delay", "onset_width"):
            if name in draws and (name != "edge" or draws[name][place].mean() < 0.9):
                columns[name, pair] = draws[name][place]
        for column in range(draws["lag_shift"].shape[-1] if "lag_shift" in draws else 0):
            columns[f"lag_shift[{column}]", pair] = draws["lag_shift"][place][..., column]
    keys = [key for key, values in columns.items() if np.ptp(values) > 0 or values.size == 1]
    edge_ess = np.full((len(types), len(types)), np.inf)
    if not keys:
        return Convergence(1.0, "all fixed", np.inf, "all fixed", edge_ess)
    rhat, ess = rhat_and_ess(np.stack([columns[key] for key in keys], axis=-1).astype(np.float64))
    rhat, ess = np.nan_to_num(rhat, nan=np.inf, posinf=np.inf), np.nan_to_num(ess)
    for (_, own), size in zip(keys, ess, strict=True):
        if len(own) == 2:
            edge_ess[own] = min(edge_ess[own], size)
    names = [f"{name} of {' -> '.join(str(types[i]) for i in index)}" for name, index in keys]
    return Convergence(
        float(rhat.max()), names[rhat.argmax()], float(ess.min()), names[ess.argmin()], edge_ess
    )
