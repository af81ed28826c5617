"""The Pyro program of a `Mocha`. Its sites are the only statement of the priors."""

import warnings
import zlib
from typing import TYPE_CHECKING

import numpy as np
import pyro
import torch
from pyro import poutine
from torch import Tensor

from bayestpp.data import Events
from bayestpp.exceptions import DataWarning
from bayestpp.models import layout
from bayestpp.models.mocha.network import (
    DELAY_SITES,
    FIXED,
    build_dynamics,
    first_weights,
    weight_shapes,
)
from bayestpp.models.mocha.process import Batch, MochaProcess, whole_batch
from bayestpp.models.shared_sites import Sites
from bayestpp.numerics.mocha.passes import Sampling
from bayestpp.numerics.mocha.penalties import cyclicity

if TYPE_CHECKING:
    from bayestpp.models.mocha.mocha import Mocha

_POINTS = 4
_TIMES, _TIMES_IN_A_BATCH = 256, 32  # At which the penalties are evaluated.


def run(
    model: Mocha, events: Events, batch: Batch | None = None, sites: Sites | None = None
) -> Tensor:
    """Run a resolved model's program, and return the value of its ``"events"`` site."""
    assert model.network is not None
    sites = sites or Sites(model.priors_for(events), events)
    allowed = model.candidates(events.types)
    scales, weights = model.network.scales, model.network.weights or stored_weights(model)
    values = {"edge": sites.edge(allowed, model.graph is not None)}
    baseline = sites.sample("baseline", 1)
    values |= {name: sites.sample(name, 2) for name in ["branching", *DELAY_SITES * model.lags]}
    pyro.factor("edge_weights", -(values["edge"] * weights["price"].cpu()).sum())
    dynamics = build_dynamics(model, weights, values, batch.attends if batch else None)
    trend, rhythm = sites.trend(model.trend_knots), sites.rhythm(model.periodic)
    spreads = sites.level_spreads()
    times = _TIMES if batch is None else _TIMES_IN_A_BATCH
    with pyro.plate("sequence", len(events.sequences), dim=-1) as chosen:
        assert chosen is not None
        part, background = layout.minibatch(events, chosen.numpy()), baseline * sites.level(spreads)
        if batch is None:
            rng = np.random.default_rng(int(torch.randint(2**62, ())))
            batch = whole_batch(part, dynamics, Sampling(rng, _POINTS, scales.hazard))
        process = MochaProcess(
            part,
            model.trend_knots,
            allowed,
            dynamics,
            background,
            trend,
            batch,
            rhythm,
            model.periodic,
        )
        with poutine.scale(scale=batch.scale):
            value = pyro.sample("events", process, obs=process.observed)
    if not batch.penalty_scale:
        return value
    # Each penalty is a mean over all scored events, of which the batch holds a known share.
    factors, count = process.sampled_weights(times)
    share = count * batch.scale * len(events.sequences) / len(chosen) / max(events.counts.sum(), 1)
    weight = factors * dynamics.strength / dynamics.tensor(scales.relative)
    each = share * batch.penalty_scale / max(len(weight), 1)
    if model.acyclicity:
        pyro.factor("acyclicity", -model.acyclicity * each * cyclicity(weight).sum().cpu())
    pyro.factor("sparsity", -model.sparsity * each * weight.sum().double().cpu())
    return value


def stored_weights(model: Mocha) -> dict[str, Tensor]:
    """The weights in Pyro's parameter store, which are put there if need be.

    Their names tell the settings and the scales, so that no two networks share any.
    """
    assert model.network is not None
    scales, store = model.network.scales, pyro.get_param_store()
    settings = (
        model.max_order,
        model.dynamic,
        model.lags,
        model.scorer,
        model.kernel,
        model.network.types,
    )
    family = f"mocha_{zlib.crc32(repr(settings).encode()):08x}"
    prefix = f"{family}_{zlib.crc32(np.append(scales.rates, scales.unit).tobytes()):08x}"
    if f"{prefix}.order" not in store and any(name.startswith(family) for name in store):
        warnings.warn(
            "These events get new networks, since their time scales differ from those of the "
            "networks in Pyro's parameter store. To train one model on several sets of events, "
            "call model.resolve(events) once and use what it returns.",
            DataWarning,
            stacklevel=4,
        )
    first = first_weights(weight_shapes(model, scales), np.random.default_rng(0))
    return {
        name: value if name in FIXED else pyro.param(f"{prefix}.{name}", value)
        for name, value in first.items()
    }
