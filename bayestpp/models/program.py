"""The Pyro program of a `DelayedHawkes`. Its sites are the only statement of the priors."""

from typing import TYPE_CHECKING

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from bayestpp.data import Events
from bayestpp.models import layout
from bayestpp.models.lag_by import coding
from bayestpp.models.lag_laws import FAMILY_LAWS
from bayestpp.models.process import HawkesProcess, Parameters
from bayestpp.models.shared_sites import Sites
from bayestpp.numerics.shifts import Design

if TYPE_CHECKING:
    from bayestpp.models.delayed_hawkes import DelayedHawkes


def run(
    model: DelayedHawkes, events: Events, sites: Sites | None = None, sequences: int = 0
) -> Tensor:
    """Run a resolved model's program, and return the value of its ``"events"`` site.

    A guide that chooses the minibatch may say how many ``sequences`` the events stand for.
    """
    sites = sites or Sites(model.priors_for(events), events)
    priors, types, sequences = sites.priors, len(events.types), sequences or len(events.sequences)
    knots = model.trend_knots
    allowed = model.candidates(events.types)
    source, target = np.nonzero(allowed)
    zero = torch.zeros(types, types, dtype=torch.float64)

    sample, edge = sites.sample, sites.edge(allowed, model.graph is not None)
    baseline = sample("baseline", 1)
    branching = sample("branching", 2)
    decay = sample("decay", 2)
    lag, width = zero, zero
    if model.lags != "none":
        lag = sample("lag", 2)
    lag_sd = sample("lag_sd", 2) if "lag_sd" in priors else lag
    if "onset_share" in priors:
        width = pyro.deterministic("onset_width", 2 * lag * sample("onset_share", 2), event_dim=2)
    elif "onset_width" in priors:
        width = sample("onset_width", 2)
    shift = _lag_shift(sites, coding(model.lag_by)) if model.lag_by else zero[..., None][..., :0]
    trend, rhythm = sites.trend(knots), sites.rhythm(model.periodic)
    spreads = sites.level_spreads()
    with pyro.plate("sequence", sequences, dim=-1) as batch:
        assert batch is not None
        own_lag = lag[..., source, target]
        if model.lags == "sequence":
            law = FAMILY_LAWS[model.lag_family](
                own_lag, lag_sd[..., source, target], model.max_lag or 0.0
            )
            own_lag = pyro.sample(
                "sequence_lag",
                law.expand((*law.batch_shape[:-2], len(batch), len(source))).to_event(1),
            )
        baseline = baseline * sites.level(spreads)
        on, strength, rate, box = (
            value[..., source, target] for value in (edge, branching, decay, width)
        )
        parameters = Parameters(
            on, strength, rate, own_lag, box, baseline, trend, shift[..., source, target, :], rhythm
        )
        part = layout.minibatch(events, batch.numpy())
        process = HawkesProcess(
            part, knots, source, target, parameters, model.lag_by, model.periodic
        )
        return pyro.sample("events", process, obs=process.observed)


def _lag_shift(sites: Sites, design: Design) -> Tensor:
    """The ``[source, target, shift]`` logs of the factors on a lag, centred for each covariate."""
    pair, (shifts, covariates) = (sites.types, sites.types), design.centring.shape
    if "lag_shift" in sites.priors:
        shift = sites.sample("lag_shift", (*pair, shifts))
    else:
        spread = sites.sample("lag_shift_sd", (*pair, covariates))[..., design.covariate]
        shift = pyro.sample("lag_shift", dist.Normal(0.0, spread).to_event(3))
    return shift - (shift @ torch.from_numpy(design.centring))[..., design.covariate]
