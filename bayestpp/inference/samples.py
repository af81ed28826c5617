"""Draws from a user's own Pyro sampler, in the form of an engine's."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from bayestpp.data import Events
from bayestpp.data.labels import listing
from bayestpp.inference import sites
from bayestpp.inference.diagnostics import check_convergence
from bayestpp.inference.draws import Arrays, Draws, complete, spaced, with_sequence_lags
from bayestpp.models.delayed_hawkes import DelayedHawkes

Samples = Mapping[str, Tensor]

_REPORTED = {*sites.VARIABLES, *sites.FURTHER, "edge", "trend", "rhythm"} - {"onset_share"}
_BY_SEQUENCE = ("sequence_lag", "activity", "own_level", "level")
_SEQUENCE_DRAWS = 200  # The most to keep of the sequences' own variables, for each chain.


def read_samples(model: DelayedHawkes, events: Events, chains: Sequence[Samples]) -> Draws:
    """Keep a resolved model's sites from each chain's samples, and add the derived ones."""
    with torch.random.fork_rng(devices=[]):
        found = sites.sample_sites(poutine.trace(model).get_trace(events))
    shapes = {name: site["value"].shape for name, site in found.items()}
    _check(chains, {name: shapes[name] for name in found if not found[name]["is_observed"]})
    replayed = [_replay(model, events, chain, shapes) for chain in chains]
    values = {name: np.stack([chain[name] for chain in replayed]) for name in replayed[0]}
    posterior = complete({name: values[name] for name in values if name in _REPORTED}, model)
    kept = spaced(posterior["edge"].shape[1], _SEQUENCE_DRAWS)
    levels = {"level": values["level"][:, kept].astype(np.float32)} if "level" in values else {}
    pairs = [(u, v) for u, v in np.argwhere(model.candidates(events.types)).tolist()]
    lags = [
        [dict(zip(pairs, draw.T, strict=True)) for draw in chain[kept]]
        for chain in values.get("sequence_lag", ())
    ]
    rng = np.random.default_rng(0)  # Never used, since every pair has its lags.
    return Draws(
        posterior=posterior,
        by_sequence=with_sequence_lags(levels, lags, posterior, kept, model, events, rng),
        kept=kept,
        sample_stats={"edges": posterior["edge"].sum(axis=(2, 3))},
        convergence=check_convergence(posterior, events.types),
    )


def _check(chains: Sequence[Samples], latent: Mapping[str, torch.Size]) -> None:
    if not (isinstance(chains, Sequence) and chains and isinstance(chains[0], Mapping)):
        raise TypeError("chains must be a list with each chain's mcmc.get_samples().")
    for chain in chains:
        if missing := [name for name in latent if name not in chain]:
            raise ValueError(
                f"The samples lack {listing(missing)}. This model must have the settings of the "
                "one that was sampled, with a Delta prior for any variable that was held fixed."
            )
        for name, shape in latent.items():
            expected = (len(chains[0][next(iter(latent))]), *shape)
            if chain[name].shape != expected:
                raise ValueError(
                    f"The samples of {name!r} have shape {tuple(chain[name].shape)}, not "
                    f"{expected}. Give chains of one length, drawn for these events and settings."
                )


def _replay(
    model: DelayedHawkes, events: Events, chain: Samples, shapes: Mapping[str, torch.Size]
) -> Arrays:
    """One chain's ``[draw, ...]`` values, from a single run of the program on all of them."""
    # The program wants its batch to the left of the plate of sequences.
    batched = {
        name: value if name in _BY_SEQUENCE else value[:, None]
        for name, value in chain.items()
        if name in shapes
    }
    length = len(next(iter(batched.values())))
    with torch.no_grad():
        trace = poutine.trace(poutine.condition(model, batched)).get_trace(events)
    found, values = sites.sample_sites(trace), {}
    for name in shapes.keys() & {*_REPORTED, "level", "sequence_lag"}:
        plate = () if name in _BY_SEQUENCE else (1,)
        value = found[name]["value"].expand(length, *plate, *shapes[name])
        values[name] = value.reshape(length, *shapes[name]).numpy()
    return dict(sorted(values.items()))
