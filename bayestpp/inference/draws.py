"""What every engine returns."""

from dataclasses import dataclass, field

import numpy as np

from bayestpp.inference.diagnostics import Convergence

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Draws:
    """An engine's result. Every array starts with ``[chain, draw]``."""

    posterior: Arrays
    by_sequence: Arrays = field(default_factory=dict)
    """Each sequence's own variables, at the draws in ``kept``."""
    kept: np.ndarray = field(default_factory=lambda: np.zeros(1, dtype=np.int64))
    sample_stats: Arrays = field(default_factory=dict)
    convergence: Convergence | None = None


def stack(chains: list[list[Arrays]]) -> Arrays:
    """From each chain's list of draws to ``[chain, draw, ...]`` arrays."""
    return {
        name: np.array([[draw[name] for draw in chain] for chain in chains])
        for name in chains[0][0]
    }


def complete(posterior: Arrays) -> Arrays:
    """Turn sampled values into the reported ones."""
    posterior = dict(posterior)
    lag = posterior.setdefault("lag", np.zeros(posterior["decay"].shape))
    posterior["edge"] = posterior["edge"].astype(np.int8)
    posterior["branching"] = posterior["branching"] * posterior["edge"]
    posterior["delay"] = lag + 1 / posterior["decay"]
    if "onset_width" in posterior:
        posterior["onset_width"] = np.minimum(posterior["onset_width"], 2 * lag)
    return posterior
