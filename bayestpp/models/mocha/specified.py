"""A `Mocha`'s process at given values of its latents."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from bayestpp.data import Events
from bayestpp.models.layout import timeline_of
from bayestpp.models.mocha.network import DELAY_SITES, build_dynamics
from bayestpp.models.mocha.process import MochaProcess, whole_batch
from bayestpp.models.mocha.scales import peaked_rates
from bayestpp.models.parameters import as_tensor, check_parameters
from bayestpp.numerics.gap_points import first_hazard
from bayestpp.numerics.mocha.intensity import Dynamics
from bayestpp.numerics.mocha.kernels import Exponentials, delayed_mixture
from bayestpp.numerics.mocha.passes import Sampling, points_for

if TYPE_CHECKING:
    from bayestpp.models.mocha.mocha import Mocha


def scoring_points(events: Events) -> float:
    """How many points in each gap give a score to within about 0.001 nats an event."""
    return points_for(timeline_of(events), 250_000, 16)


def specified_process(
    model: Mocha, parameters: Mapping[str, Any], events: Events, rng: np.random.Generator
) -> MochaProcess:
    """With the model's trained networks if it has them, and otherwise static."""
    types, network = len(events.types), model.network
    weights = network and network.weights
    own = {"delay_spread": 0.0, "peak": 1.0, "delay_centre": None} if model.lags else {}
    if not weights:
        own["order_weight"] = 0.0
    shapes = dict.fromkeys(DELAY_SITES, (types, types)) | {
        "order_weight": (model.max_order - 1, types)
    }
    if model.lags and "delay_centre" not in parameters:
        raise ValueError("parameters must include 'delay_centre', since the model has lags=True.")
    if (weights or model.lags) and "decay" in parameters:
        raise ValueError(
            "parameters: 'decay' does not apply to a trained model, or with lags=True."
        )
    rest = {name: value for name, value in parameters.items() if name not in own}
    if weights or model.lags:
        rest["decay"] = 1.0
    codings = model.codings(events)
    values, knots = check_parameters(rest, types, events.duration, model.knots, "none", **codings)
    values |= {name: as_tensor(name, parameters.get(name, own[name]), shapes[name]) for name in own}
    if model.lags and not ((values["delay_centre"] > 0) & (values["peak"] <= 1)).all():
        raise ValueError("parameters: 'delay_centre' must be positive, and 'peak' at most 1.")
    if network and weights:
        dynamics = build_dynamics(model, weights, values)
        hazard = network.scales.hazard
    else:
        dynamics, hazard = _static_dynamics(values), first_hazard(np.ones(1), 1.0)
    batch = whole_batch(events, dynamics, Sampling(rng, scoring_points(events), hazard))
    background, candidates = values["baseline"] * values["level"], model.candidates(events.types)
    trend, rhythm = values["trend"], values.get("rhythm")
    return MochaProcess(
        events, knots, candidates, dynamics, background, trend, batch, rhythm, **codings
    )


def _static_dynamics(values: Mapping[str, Tensor]) -> Dynamics:
    strength = values["edge"] * values["branching"]
    live = (strength > 0) | ~strength.any()
    if "delay_centre" in values:
        centres = values["delay_centre"][live].detach()
        rates = torch.from_numpy(peaked_rates(float(centres.min()) / 3, 3 * float(centres.max())))
        mixture = delayed_mixture(rates, *(values[name] for name in DELAY_SITES))
    else:
        rates = values["decay"][live].detach().unique()
        mixture = (values["decay"][..., None] == rates) * rates
    order_weight = torch.cat([strength.new_ones(1, len(strength)), values["order_weight"]])
    return Dynamics(1.0, Exponentials(rates), mixture, None, order_weight, strength)
