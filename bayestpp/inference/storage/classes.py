"""The only classes that a saved file can ask for, by the names that it knows them by."""

import pyro.distributions as dist
import torch

from bayestpp.data import Events
from bayestpp.data.grids import Intervals
from bayestpp.inference.diagnostics import Convergence
from bayestpp.inference.draws import Draws
from bayestpp.inference.mocha.chain import Given
from bayestpp.inference.shift_law import Guess
from bayestpp.inference.variational.encoders import EdgeSketch
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.lag_by import Covariate
from bayestpp.models.lag_laws import FAMILY_LAWS
from bayestpp.models.mocha.mocha import Mocha
from bayestpp.models.mocha.network import Form, Network
from bayestpp.models.mocha.scales import Scales
from bayestpp.models.periodic import Repeat
from bayestpp.models.priors import Distribution
from bayestpp.numerics.gap_points import Hazard
from bayestpp.numerics.mocha.scorers import Frame
from bayestpp.numerics.sampler.gate_moves import Costs
from bayestpp.numerics.sampler.proposals import Births, Tuning


class UnstoredPrior(dist.TorchDistribution):
    """Stands for a prior that a file could not hold, so that no refit silently goes without it."""

    arg_constraints: dict[str, dist.constraints.Constraint] = {}  # noqa: RUF012
    support = dist.constraints.real

    def __init__(self, description: str) -> None:
        self.description = description
        super().__init__(validate_args=False)

    def log_prob(self, *_: object) -> torch.Tensor:
        """Refuse, with what to do."""
        raise ValueError(
            f"The prior {self.description} was not saved with this fit. Give it again in "
            "`priors` to run the model."
        )

    def __repr__(self) -> str:
        return f"<not saved: {self.description}>"


RECORDS: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        Births,
        Convergence,
        Costs,
        Covariate,
        DelayedHawkes,
        Draws,
        EdgeSketch,
        Events,
        Form,
        Frame,
        Given,
        Guess,
        Hazard,
        Intervals,
        Mocha,
        Network,
        Repeat,
        Scales,
        Tuning,
    )
}
"""Dataclasses and named tuples, which are stored field by field."""

_DISTRIBUTIONS = """
    AffineBeta AsymmetricLaplace Bernoulli Beta Categorical Cauchy Chi2 ContinuousBernoulli Delta
    ExpandedDistribution Exponential FisherSnedecor FoldedDistribution Gamma GeneralizedPareto
    Gumbel HalfCauchy HalfNormal Independent InverseGamma Kumaraswamy Laplace LogNormal Logistic
    MixtureSameFamily Normal Pareto SkewLogistic SoftAsymmetricLaplace SoftLaplace StudentT
    TransformedDistribution Uniform Weibull
"""
_TRANSFORMS = """
    AbsTransform AffineTransform ComposeTransform ExpTransform PowerTransform SigmoidTransform
    SoftplusTransform TanhTransform
"""
LAWS: dict[str, Distribution] = {
    f"{library}.{name}": getattr(module, name)
    for library, module, names in (
        ("pyro", dist, _DISTRIBUTIONS),
        ("pyro", dist.transforms, _TRANSFORMS),
        ("torch", torch.distributions, _DISTRIBUTIONS + _TRANSFORMS),
    )
    for name in names.split()
    if hasattr(module, name)
} | {"UnstoredPrior": UnstoredPrior, **{kind.__name__: kind for kind in FAMILY_LAWS.values()}}
"""Distributions and transforms, which are stored as the arguments that build them."""
