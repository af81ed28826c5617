"""Laws of a lag on [0, max_lag]: the three population families, and a step-shaped one."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyro.distributions as dist
import torch
from scipy import optimize
from torch import Tensor
from torch.distributions import constraints, register_kl
from torch.distributions.utils import broadcast_all
from torch.special import log_ndtr, ndtr, ndtri

from bayestpp.numerics.compiled import Floats

_QUADRATURE_POINTS = 16


class LagLaw(dist.TorchDistribution):
    """A scalar law on [0, ``max_lag``], drawn by inverting its distribution function."""

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012
    has_rsample = True
    max_lag: float

    @property
    def support(self) -> constraints.Constraint:
        """The interval."""
        return constraints.interval(0.0, self.max_lag)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw lags, differentiably."""
        return self.icdf(torch.rand(self._extended_shape(tuple(sample_shape)), dtype=torch.float64))

    def quadrature(self) -> tuple[Tensor, Tensor]:
        """Random rising points and their weights, with the points along the first dimension.

        A weighted sum of any function's values is unbiased for its mean. So is its gradient, which
        flows through the weights alone and therefore misses no jump.
        """
        strata = torch.arange(_QUADRATURE_POINTS).reshape(-1, *[1] * len(self.batch_shape))
        shares = (strata + torch.rand(self.batch_shape, dtype=torch.float64)) / _QUADRATURE_POINTS
        points = self.icdf(shares).detach()
        logs = self.log_prob(points)
        return points, (logs - logs.detach()).exp() / _QUADRATURE_POINTS

    def _inside(self, lag: Tensor) -> Tensor:
        return lag.clamp(1e-300, self.max_lag)


class FamilyLaw(LagLaw):
    """A family's law, given by its mean ``lag`` and deviation ``lag_sd`` before truncation."""

    def __init__(self, lag: Tensor, lag_sd: Tensor, max_lag: float) -> None:
        self.lag, self.lag_sd = broadcast_all(lag, lag_sd)
        self.max_lag = max_lag
        super().__init__(self.lag.shape, validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> Self:  # type: ignore[override]
        """The same law with more batch dimensions, which costs no work per element."""
        new = type(self)(self.lag, self.lag_sd, self.max_lag)
        new._batch_shape = torch.Size(batch_shape)
        return new

    def select(self, columns: Any) -> Self:
        """The law of some entries of the last dimension."""
        return type(self)(self.lag[..., columns], self.lag_sd[..., columns], self.max_lag)


class NormalLags(FamilyLaw):
    """A truncated normal law."""

    def _standard(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The Gaussian's centre and scale, and the standard scores of its bounds."""
        return (
            self.lag,
            self.lag_sd,
            -self.lag / self.lag_sd,
            (self.max_lag - self.lag) / self.lag_sd,
        )

    def _gaussian_log_prob(self, value: Tensor) -> Tensor:
        centre, scale, low, high = self._standard()
        return (
            -(((value - centre) / scale) ** 2) / 2
            - (math.sqrt(2 * math.pi) * scale * (ndtr(high) - ndtr(low))).log()
        )

    def _gaussian_cdf(self, value: Tensor) -> Tensor:
        centre, scale, low, high = self._standard()
        return ((ndtr((value - centre) / scale) - ndtr(low)) / (ndtr(high) - ndtr(low))).clamp(0, 1)

    def _gaussian_icdf(self, share: Tensor) -> Tensor:
        centre, scale, low, high = self._standard()
        return centre + scale * ndtri(
            torch.lerp(ndtr(low), ndtr(high), share).clamp(1e-300, 1 - 1e-16)
        )

    def _gaussian_moments(self) -> tuple[Tensor, Tensor]:
        centre, scale, low, high = self._standard()
        below, above = (
            (-(end**2) / 2).exp() / (math.sqrt(2 * math.pi) * (ndtr(high) - ndtr(low)))
            for end in (low, high)
        )
        return centre + scale * (below - above), scale**2 * (
            1 + low * below - high * above - (below - above) ** 2
        )

    def log_prob(self, value: Tensor) -> Tensor:
        """The log density of a lag within the bounds."""
        return self._gaussian_log_prob(value)

    def cdf(self, value: Tensor) -> Tensor:
        """The distribution function."""
        return self._gaussian_cdf(value)

    def icdf(self, value: Tensor) -> Tensor:
        """The quantile function."""
        return self._inside(self._gaussian_icdf(value))

    @property
    def mean(self) -> Tensor:
        """The mean after truncation."""
        return self._gaussian_moments()[0]

    @property
    def variance(self) -> Tensor:
        """The variance after truncation."""
        return self._gaussian_moments()[1].clamp(0, self.max_lag**2 / 12)


class LogNormalLags(NormalLags):
    """A truncated lognormal law."""

    def _standard(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        scale = (self.lag_sd / self.lag).square().log1p().sqrt()
        centre = self.lag.log() - scale**2 / 2
        return (
            centre,
            scale,
            torch.full_like(scale, -40.0),
            (math.log(self.max_lag) - centre) / scale,
        )

    def log_prob(self, value: Tensor) -> Tensor:
        """The log density of a lag within the bounds."""
        return self._gaussian_log_prob(value.log()) - value.log()

    def cdf(self, value: Tensor) -> Tensor:
        """The distribution function."""
        return self._gaussian_cdf(value.log())

    def icdf(self, value: Tensor) -> Tensor:
        """The quantile function."""
        return self._inside(self._gaussian_icdf(value).exp())

    @property
    def mean(self) -> Tensor:
        """The mean after truncation."""
        _, scale, _, high = self._standard()
        return self.lag * (log_ndtr(high - scale) - log_ndtr(high)).exp()

    @property
    def variance(self) -> Tensor:
        """The variance after truncation."""
        _, scale, _, high = self._standard()
        bend = log_ndtr(high - 2 * scale) - 2 * log_ndtr(high - scale) + log_ndtr(high)
        return self.mean**2 * (scale**2 + bend).expm1().clamp(min=0)


class ExponentialLags(FamilyLaw):
    """A truncated exponential law. It ignores ``lag_sd``, which follows from the mean."""

    def log_prob(self, value: Tensor) -> Tensor:
        """The log density of a lag within the bounds."""
        return -value / self.lag - (-self.lag * (-self.max_lag / self.lag).expm1()).log()

    def cdf(self, value: Tensor) -> Tensor:
        """The distribution function."""
        return (-value / self.lag).expm1() / (-self.max_lag / self.lag).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        """The quantile function."""
        return self._inside(-self.lag * (value * (-self.max_lag / self.lag).expm1()).log1p())

    @property
    def mean(self) -> Tensor:
        """The mean after truncation."""
        ratio = self.max_lag / self.lag
        return self.lag + self.max_lag * (-ratio).exp() / (-ratio).expm1()

    @property
    def variance(self) -> Tensor:
        """The variance after truncation."""
        ratio = self.max_lag / self.lag
        return self.lag**2 - self.max_lag**2 * (-ratio).exp() / (-ratio).expm1() ** 2


class GridLags(LagLaw):
    """A law that is flat within each cell between ``bounds``, with ``logits`` for the cells."""

    has_rsample = False

    def __init__(self, bounds: Tensor, logits: Tensor) -> None:
        self.log_mass = logits.double().log_softmax(-1)
        self.bounds = bounds.expand(*logits.shape[:-1], -1).contiguous()
        self.max_lag = float(bounds.max())
        super().__init__(logits.shape[:-1], validate_args=False)

    def _cells(self, ends: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """The values with their extra dimensions last, and the cell of each."""
        flat = value.expand(torch.broadcast_shapes(value.shape, self.batch_shape)).reshape(
            -1, *self.batch_shape
        )
        flat = flat.movedim(0, -1).contiguous()
        return flat, (torch.searchsorted(ends, flat) - 1).clamp(0, ends.shape[-1] - 2)

    def _restore(self, flat: Tensor, value: Tensor) -> Tensor:
        return flat.movedim(-1, 0).reshape(torch.broadcast_shapes(value.shape, self.batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        """The log density of a lag within the bounds."""
        _, cell = self._cells(self.bounds, value)
        return self._restore((self.log_mass - self.bounds.diff().log()).gather(-1, cell), value)

    def cdf(self, value: Tensor) -> Tensor:
        """The distribution function."""
        lags, cell = self._cells(self.bounds, value)
        mass, low, width = (
            x.gather(-1, cell) for x in (self.log_mass.exp(), self.bounds, self.bounds.diff())
        )
        above = mass * (1 - (lags - low) / width).clamp(0, 1)
        return self._restore(self.log_mass.exp().cumsum(-1).gather(-1, cell) - above, value)

    def icdf(self, value: Tensor) -> Tensor:
        """The quantile function."""
        mass = self.log_mass.exp()
        below = torch.nn.functional.pad(mass.cumsum(-1), (1, 0))
        shares, cell = self._cells(below, value)
        within = (
            (shares - below.gather(-1, cell)) / mass.gather(-1, cell).clamp(min=1e-300)
        ).clamp(0, 1)
        return self._inside(
            self._restore(
                torch.lerp(self.bounds.gather(-1, cell), self.bounds.gather(-1, cell + 1), within),
                value,
            )
        )

    def quadrature(self) -> tuple[Tensor, Tensor]:
        """A random point in each cell, weighed by the cell's mass."""
        offset = torch.rand(*self.batch_shape, 1, dtype=torch.float64)
        points = self._inside(self.bounds[..., :-1] + offset * self.bounds.diff())
        return points.movedim(-1, 0), self.log_mass.exp().movedim(-1, 0)

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return (self.log_mass.exp() * (self.bounds[..., 1:] + self.bounds[..., :-1])).sum(-1) / 2

    @property
    def variance(self) -> Tensor:
        """The variance."""
        offset = (self.bounds[..., 1:] + self.bounds[..., :-1]) / 2 - self.mean[..., None]
        return (self.log_mass.exp() * (offset**2 + self.bounds.diff() ** 2 / 12)).sum(-1)


FAMILY_LAWS: dict[str, type[FamilyLaw]] = {
    "normal": NormalLags,
    "lognormal": LogNormalLags,
    "exponential": ExponentialLags,
}


@register_kl(NormalLags, NormalLags)
def _gaussian_kl(guide: Any, prior: Any) -> Tensor:
    if type(guide) is not type(prior):
        raise NotImplementedError
    # Each log density is a parabola, whose mean follows from the guide's first two moments.
    mean, variance = guide._gaussian_moments()
    own, other = (
        law._gaussian_log_prob(mean) - variance / (2 * law._standard()[1] ** 2)
        for law in (guide, prior)
    )
    return own - other


@register_kl(ExponentialLags, ExponentialLags)
def _exponential_kl(guide: Any, prior: Any) -> Tensor:
    return guide.log_prob(guide.mean) - prior.log_prob(guide.mean)


def population_law(family: str, lag: Floats, lag_sd: Floats, max_lag: float) -> FamilyLaw:
    """A family's law, from arrays of its untruncated means and deviations."""
    return FAMILY_LAWS[family](torch.tensor(lag), torch.tensor(lag_sd), max_lag)


def matching_law(family: str, lag: float, lag_sd: float, max_lag: float) -> FamilyLaw:
    """The law that has this mean and deviation after its truncation."""
    wanted = np.array([lag] if family == "exponential" else [lag, lag_sd])

    def law(logs: Floats) -> FamilyLaw:
        return population_law(family, np.exp(logs[0]), np.exp(logs[-1]), max_lag)

    def mismatch(logs: Floats) -> Floats:
        return (
            np.array([law(logs).mean.item(), law(logs).stddev.item()])[: len(wanted)] / wanted - 1
        )

    logs = optimize.root(mismatch, np.log(wanted)).x
    if not np.abs(mismatch(logs)).max() < 1e-5:
        raise ValueError(
            f"No {family} law on [0, max_lag={max_lag:g}] has lag={lag:g} and lag_sd={lag_sd:g}. "
            "Raise max_lag, lower lag_sd or choose another lag_family."
        )
    return law(logs)
