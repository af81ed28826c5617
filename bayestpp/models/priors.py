"""Default priors that scale with the data, and the checks on a user's own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from bayestpp.data import Events
from bayestpp.models.time_scales import burstiness
from bayestpp.models.truncated import Truncated, as_array, bounds

Distribution = Any  # Of Pyro or of torch, whose stubs declare too little.

_BY_PAIR = (
    "edge",
    "branching",
    "decay",
    "lag",
    "lag_sd",
    "onset_share",
    "onset_width",
    "delay_centre",
    "delay_spread",
    "peak",
)
_BY_TYPE = ("baseline", "level_sd", "activity_sd", "trend_roughness")
PRIOR_NAMES = (*_BY_PAIR, *_BY_TYPE, "inclusion", "lag_shift", "lag_shift_sd", "rhythm_roughness")
REPLACES = {"edge": "inclusion", "onset_width": "onset_share", "lag_shift": "lag_shift_sd"}
"""A prior for the first leaves the second unused."""
_POSITIVE = (
    "branching",
    "decay",
    "baseline",
    "level_sd",
    "trend_roughness",
    "rhythm_roughness",
    "lag_sd",
    "lag_shift_sd",
    "delay_centre",
)


def double(value: object) -> Tensor:
    """A float64 tensor of a number or an array."""
    return torch.tensor(np.asarray(value, dtype=np.float64))


def default_priors(events: Events, max_lag: float) -> dict[str, Distribution]:
    """Priors that are the same statement in any unit of time."""
    effects = events.counts + 1.0
    causes = events.offsets[:, -1] - events.offsets[:, 0] + 1.0
    bursts = burstiness(events)  # It moves the upper end of the decays, and not the lower.
    one, (low, high, offsets) = double(1.0), events.intervals
    exposure = np.diff(np.r_[0, np.cumsum(high - low)][offsets[:, [0, -1]]])[:, 0]
    exposure = np.where(exposure > 0, exposure, events.exposure or max_lag)
    return {
        "baseline": dist.Exponential(double(exposure / effects)),
        "inclusion": dist.Beta(one, one + len(events.types) / 2),
        # A frequent source can have only a few effects of a rare type each.
        "branching": dist.LogNormal(
            double(np.log(0.3 * np.minimum(2 * effects / causes[:, None], 1))), 0.9 * one
        ),
        "decay": dist.LogNormal(
            double(np.log(20 / max_lag) + bursts / 2), (1.8 + bursts / 4) * one
        ),
        "lag": dist.Uniform(0 * one, max_lag * one),
        "lag_sd": dist.HalfCauchy(max_lag / 20 * one),
        "onset_share": dist.Beta(one / 2, 3 * one),
        "level_sd": dist.HalfNormal(one),
        "activity_sd": dist.HalfNormal(one),
        "trend_roughness": dist.HalfCauchy(one),
        "rhythm_roughness": dist.HalfCauchy(one),
        # With little mass near zero, even two groups can differ clearly.
        "lag_shift_sd": dist.LogNormal(double(np.log(0.25)), one),
    }


def site_shapes(types: int, lag_by: tuple = (), periodic: tuple = ()) -> dict[str, tuple[int, ...]]:
    """The shape of each variable that takes a prior, given resolved settings."""
    pair = (types, types)
    return {
        **dict.fromkeys(_BY_PAIR, pair),
        **dict.fromkeys(_BY_TYPE, (types,)),
        "inclusion": (),
        "lag_shift": (*pair, sum(len(entry.shares) for entry in lag_by)),
        "lag_shift_sd": (*pair, len(lag_by)),
        "rhythm_roughness": (len(periodic), types),
    }


def check_priors(priors: Mapping[str, Distribution], in_use: list[str]) -> None:
    """Refuse what can be refused without seeing the events."""
    for name, law in priors.items():
        if name not in in_use:
            reason = (
                "does not apply to this model" if name in PRIOR_NAMES else "is not a prior's name"
            )
            raise ValueError(f"priors: {name!r} {reason}. The valid names are {', '.join(in_use)}.")
        if not isinstance(law, torch.distributions.Distribution):
            raise ValueError(
                f"priors[{name!r}] must be a Pyro distribution, such as dist.Gamma(2.0, 4.0) or "
                f"dist.Delta(torch.tensor(1.0)) for a fixed value; got {law!r}."
            )
        if name == "edge" and not isinstance(scalar_law(law), torch.distributions.Bernoulli):
            raise ValueError("priors['edge'] must be a Bernoulli distribution.")
        if name != "edge" and getattr(law.support, "is_discrete", False):
            raise ValueError(f"priors[{name!r}] must be a continuous distribution.")
    for first, second in REPLACES.items():
        if first in priors and second in priors:
            raise ValueError(f"priors: give {first!r} or {second!r}, not both.")


def scalar_law(law: Distribution) -> Distribution:
    """``law`` with its independent elements as a batch, and without Pyro's wrappers."""
    while isinstance(
        law, torch.distributions.Independent | dist.torch_distribution.ExpandedDistribution
    ):
        law = law.base_dist
    return law


def prepare_prior(
    name: str, law: Distribution, shape: tuple[int, ...], max_lag: float, typical: Tensor
) -> Distribution:
    """Cut a user's prior to its variable's range, and check its shape."""
    law = scalar_law(law)
    own = tuple(law.v.shape if isinstance(law, dist.Delta) else law.batch_shape)
    fits = len(own) <= len(shape) and all(
        size in (1, full) for size, full in zip(own[::-1], shape[::-1], strict=False)
    )
    if not fits or (law.event_shape and not isinstance(law, dist.Delta)):
        raise ValueError(
            f"priors[{name!r}] must be scalar or have shape {shape}; it has {law.shape()}."
        )
    if name in ("edge", "lag_shift"):
        return dist.Delta(law.v.double()) if isinstance(law, dist.Delta) else law
    top = {"lag": max_lag, "onset_share": 1.0, "peak": 1.0, "inclusion": 1.0}.get(name, np.inf)
    out_of_range = ValueError(f"priors[{name!r}] must put its mass between 0 and {top:g}.")
    if isinstance(law, dist.Delta):
        value = as_array(law.v)
        if not ((value > 0 if name in _POSITIVE else value >= 0) & (value <= top)).all():
            raise out_of_range
        return dist.Delta(law.v.double())
    low, high = bounds(law)
    if (low >= 0).all() and (high <= top).all():
        return law
    low, high = np.maximum(low, 0.0), np.minimum(high, top)
    if not (low < high).all():
        raise out_of_range
    truncated = Truncated(law, low, high, float(typical.median()))
    if not (truncated.log_mass > np.log(1e-6)).all():
        raise out_of_range
    return truncated
