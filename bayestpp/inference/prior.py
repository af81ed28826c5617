"""Draws from a model's prior, in the form of an engine's."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from pyro import poutine
from pyro.poutine.runtime import NonlocalExit

from bayestpp.data import Events
from bayestpp.inference import sites
from bayestpp.inference.draws import Arrays, Draws, complete, stack
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.mocha.mocha import Mocha
from bayestpp.models.mocha.network import first_weights, weight_shapes


def _population(model: DelayedHawkes | Mocha, events: Events) -> Arrays:
    """Run the program as far as its plate of sequences."""
    stop = poutine.escape(escape_fn=lambda site: site["name"] == "sequence")
    with poutine.trace() as tracer, suppress(NonlocalExit), stop:
        model(events)
    return {
        name: site["value"].numpy()
        for name, site in sites.sample_sites(tracer.trace).items()
        if site["value"].numel() and name != "onset_share" and not name.endswith("_steps")
    }


def draw_prior(
    model: DelayedHawkes | Mocha, events: Events, seed: np.random.SeedSequence, *, draws: int
) -> Draws:
    """Factors are ignored, and a `Mocha`'s untrained networks keep its weights nearly static."""
    rng = np.random.default_rng(seed)
    if isinstance(model, Mocha) and model.network and not model.network.weights:
        weights = first_weights(weight_shapes(model, model.network.scales), rng)
        model = replace(model, network=model.network._replace(weights=weights))
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(int(rng.integers(2**62)))
        values = stack([[_population(model, events) for _ in range(draws)]])
    if isinstance(model, DelayedHawkes):
        return Draws(complete(values, model))
    values |= {"branching": values["branching"] * values["edge"]}
    return Draws(values | {"edge": values["edge"].astype(np.int8)}, model=model)
