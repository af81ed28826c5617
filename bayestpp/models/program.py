"""The Pyro program of a `DelayedHawkes`. Its sites are the only statement of the priors."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from bayestpp.data import Events
from bayestpp.models import layout
from bayestpp.models.lag_laws import FAMILY_LAWS
from bayestpp.models.priors import Distribution, double
from bayestpp.models.process import HawkesProcess, Parameters
from bayestpp.numerics.trend import pseudo_events, time_shares

if TYPE_CHECKING:
    from bayestpp.models.delayed_hawkes import DelayedHawkes


def run(model: "DelayedHawkes", events: Events) -> Tensor:
    """Run a resolved model's program, and return the value of its ``"events"`` site."""
    priors = model.priors_for(events)
    types, sequences = len(events.types), len(events.sequences)
    knots = layout.FLAT if model.knots is None else np.array(model.knots)
    allowed = model.candidates(events.types)
    source, target = np.nonzero(allowed)
    zero = torch.zeros(types, types, dtype=torch.float64)

    def sample(name: str, dims: int) -> Tensor:
        law = priors[name].expand((types,) * dims)
        if isinstance(law, dist.Delta):
            return pyro.deterministic(name, law.v, event_dim=dims)
        return pyro.sample(name, law.to_event(dims)).double()

    if model.graph is not None:
        edge = pyro.deterministic("edge", double(allowed), event_dim=2)
    else:
        chance = (
            priors["edge"].probs if "edge" in priors else sample("inclusion", 0)[..., None, None]
        )
        edge = pyro.sample("edge", dist.Bernoulli(chance * double(allowed)).to_event(2))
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
    trend = torch.ones(types, 1, dtype=torch.float64)
    if len(knots) > 1:
        step_size = sample("trend_roughness", 1)[..., None] / math.sqrt(len(knots))
        steps = pyro.sample("trend_steps", _standard_normal(types, len(knots) - 1))
        logs = torch.nn.functional.pad((step_size * steps).cumsum(-1), (1, 0))
        log_mean = (logs + double(time_shares(knots, events.duration)).log()).logsumexp(
            -1, keepdim=True
        )
        trend = pyro.deterministic("trend", (logs - log_mean).exp(), event_dim=2)
        exponents = double(pseudo_events(layout.streams_of(events, knots)))
        pyro.factor("trend_floor", (exponents * (logs - log_mean)).sum((-2, -1)))
    # A lone sequence's level would only repeat the baseline.
    levels = model.baseline == "flexible" and sequences > 1
    if levels:
        shape, loading = sample("level_sd", 1) ** -2, sample("activity_sd", 1)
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
        if levels:
            activity = pyro.sample("activity", _standard_normal())[..., None]
            own = pyro.sample("own_level", dist.Gamma(shape, shape).to_event(1))
            level = own * (loading * (activity - loading / 2)).exp()
            baseline = baseline * pyro.deterministic("level", level, event_dim=1)
        on, strength, rate, box = (
            value[..., source, target] for value in (edge, branching, decay, width)
        )
        parameters = Parameters(on, strength, rate, own_lag, box, baseline, trend)
        process = HawkesProcess(
            layout.minibatch(events, batch.numpy()), knots, source, target, parameters
        )
        return pyro.sample("events", process, obs=process.observed)


def _standard_normal(*shape: int) -> Distribution:
    return dist.Normal(double(0.0), double(1.0)).expand(shape).to_event(len(shape))
