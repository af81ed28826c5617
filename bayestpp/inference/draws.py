"""What every engine returns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch

from bayestpp.data import Events
from bayestpp.inference.diagnostics import Convergence
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.lag_by import coding, design_of
from bayestpp.models.lag_laws import population_law
from bayestpp.models.model import Model
from bayestpp.numerics.shifts import centred, lag_factors

Arrays = dict[str, np.ndarray]
Pair = tuple[int, int]


class LagEncoder(Protocol):
    """A trained network that gives any sequence's lags."""

    def lag_masses(self, events: Events, bounds: dict[Pair, np.ndarray]) -> dict[Pair, np.ndarray]:
        """For each pair, the ``[sequence, cell]`` probability of the lag."""


@dataclass(frozen=True)
class Draws:
    """An engine's result. Every array starts with ``[chain, draw]``."""

    posterior: Arrays
    by_sequence: Arrays = field(default_factory=dict)
    """Each sequence's own variables, at the draws in ``kept``."""
    kept: np.ndarray = field(default_factory=lambda: np.zeros(1, dtype=np.int64))
    sample_stats: Arrays = field(default_factory=dict)
    convergence: Convergence | None = None
    losses: np.ndarray | None = None
    """Minus the ELBO at each step of a variational engine."""
    settled: bool = True
    """Whether an optimiser came to rest."""
    encoder: LagEncoder | None = None
    model: Model | None = None
    """The model with its trained networks, if it has any."""


def stack(chains: list[list[Arrays]]) -> Arrays:
    """From each chain's list of draws to ``[chain, draw, ...]`` arrays."""
    return {
        name: np.array([[draw[name] for draw in chain] for chain in chains])
        for name in chains[0][0]
    }


def spaced(count: int, most: int | None) -> np.ndarray:
    """At ``most`` so many evenly spaced indices below ``count``."""
    return np.unique(np.linspace(0, count - 1, most or count).round().astype(np.int64))


def each_draw(posterior: Arrays, most: int | None = None) -> Iterator[Arrays]:
    """The draws in order, chain by chain; or at ``most`` so many, evenly spaced."""
    chains, length = posterior["edge"].shape[:2]
    for flat in spaced(chains * length, most):
        yield {name: values[divmod(flat, length)] for name, values in posterior.items()}


def complete(posterior: Arrays, model: DelayedHawkes) -> Arrays:
    """Turn the values of a resolved model's sites into the reported ones."""
    posterior = dict(posterior)
    lag = posterior.setdefault("lag", np.zeros(posterior["decay"].shape))
    if model.lags == "sequence":
        sd = posterior.get("lag_sd", lag)
        law = population_law(model.lag_family, lag, sd, model.max_lag or 0.0)
        posterior |= {"untruncated_lag": lag, "untruncated_lag_sd": sd}
        posterior |= {"lag": law.mean.numpy(), "lag_sd": law.stddev.numpy()}
    elif "onset_width" in posterior:
        posterior["onset_width"] = np.minimum(posterior["onset_width"], 2 * lag)
    if model.lag_by:
        posterior["lag_shift"] = centred(coding(model.lag_by), posterior["lag_shift"])
    posterior["edge"] = posterior["edge"].astype(np.int8)
    posterior["branching"] = posterior["branching"] * posterior["edge"]
    posterior["delay"] = posterior["lag"] + 1 / posterior["decay"]
    return posterior


def with_sequence_lags(
    by_sequence: Arrays,
    lags: list[list[dict[Pair, np.ndarray]]],
    posterior: Arrays,
    kept: np.ndarray,
    model: DelayedHawkes,
    events: Events,
    rng: np.random.Generator,
) -> Arrays:
    """Add ``sequence_lag`` for the `found_pairs`, from each kept draw's lags of its own edges.

    Where a draw lacks an edge, its lags come from that draw's population law. The
    draw's shifts then apply.
    """
    pairs = found_pairs(posterior)
    if model.lags != "sequence" or not pairs:
        return by_sequence
    sequences = next(len(row) for chain in lags for draw in chain for row in draw.values())
    stacked = np.empty((len(lags), len(kept), sequences, len(pairs)), np.float32)
    for chain, draw, column in np.ndindex(len(lags), len(kept), len(pairs)):
        row = lags[chain][draw].get(pairs[column])
        if row is None:
            values = (
                posterior[name][chain, kept[draw], *pairs[column]]
                for name in ("untruncated_lag", "untruncated_lag_sd")
            )
            law = population_law(model.lag_family, next(values), next(values), model.max_lag or 0.0)
            row = law.icdf(torch.from_numpy(rng.random(sequences))).numpy()
        stacked[chain, draw, :, column] = row
    if model.lag_by:
        design = design_of(model.lag_by, events)
        for column, pair in enumerate(pairs):
            stacked[..., column] *= lag_factors(
                design, posterior["lag_shift"][:, :, *pair][:, kept]
            )
    return by_sequence | {"sequence_lag": stacked}


def found_pairs(posterior: Arrays) -> list[Pair]:
    """The edges with probability over 0.5."""
    return [
        (source, target)
        for source, target in np.argwhere(posterior["edge"].mean(axis=(0, 1)) > 0.5).tolist()
    ]
