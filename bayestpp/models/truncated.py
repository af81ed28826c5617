"""Any scalar distribution, cut to an interval."""

from collections.abc import Sequence

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from bayestpp.numerics import density_table
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.density_table import Tables


def as_array(value: Tensor | float) -> Floats:
    """A detached float64 copy."""
    return torch.as_tensor(value, dtype=torch.float64).detach().cpu().numpy().copy(order="C")


def bounds(law: Distribution) -> tuple[Floats, Floats]:
    """The ends of each element's support."""
    support = law.support
    low = as_array(getattr(support, "lower_bound", -np.inf))
    high = as_array(getattr(support, "upper_bound", np.inf))
    return np.broadcast_to(low, law.batch_shape), np.broadcast_to(high, law.batch_shape)


def tabulate(law: Distribution, low: Floats, high: Floats, typical: Floats | float) -> Tables:
    """One table row for each element of ``law``, cut to ``[low, high]``."""

    def log_density(values: Floats) -> Floats:
        logs = law.log_prob(torch.from_numpy(values).reshape(-1, *law.batch_shape))
        return as_array(logs).reshape(values.shape)

    low, high, typical = (np.broadcast_to(x, law.batch_shape).ravel() for x in (low, high, typical))
    return density_table.tabulate(log_density, low, high, typical)


class Truncated(dist.TorchDistribution):
    """``base`` restricted to ``[low, high]``. It needs only ``base.log_prob``.

    Parameters
    ----------
    base : Distribution
        A continuous scalar distribution, with any batch shape.
    low, high : numpy.ndarray
        Bounds within the support of ``base``. ``low`` is finite.
    typical : float or numpy.ndarray
        Where to start looking for the bulk of the density.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012

    def __init__(
        self, base: Distribution, low: Floats, high: Floats, typical: Floats | float
    ) -> None:
        self.base, self.low, self.high = base, low, high
        self._tables = tabulate(base, low, high, typical)
        values, log_weights = (
            torch.from_numpy(x).reshape(-1, *base.batch_shape)
            for x in density_table.nodes(self._tables.frame)
        )
        self.log_mass = (base.log_prob(values) + log_weights).logsumexp(0)
        super().__init__(base.batch_shape, validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        """The interval, which is open above if ``high`` is infinite."""
        low, high = torch.tensor(self.low), torch.tensor(self.high)
        return (
            constraints.interval(low, high)
            if high.isfinite().all()
            else constraints.greater_than(low)
        )

    def log_prob(self, value: Tensor) -> Tensor:
        """The log density."""
        inside = self.support.check(value)
        middle = torch.from_numpy(self._quantile(np.full(self.batch_shape, 0.5)))
        logs = self.base.log_prob(torch.where(inside, value, middle)) - self.log_mass
        return logs.masked_fill(~inside, -torch.inf)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw by inverting the tabulated distribution function."""
        shares = torch.rand(self._extended_shape(tuple(sample_shape)), dtype=torch.float64)
        return torch.from_numpy(self._quantile(shares.numpy()))

    def _quantile(self, shares: Floats) -> Floats:
        rows = np.arange(len(self._tables.frame)).reshape(self.batch_shape)
        return density_table.look_up(self._tables, density_table.QUANTILE, rows, shares)
