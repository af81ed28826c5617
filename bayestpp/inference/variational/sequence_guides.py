"""Guides for each sequence's lags that have parameters of their own."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bayestpp.data import Events
from bayestpp.models.lag_laws import FAMILY_LAWS, FamilyLaw, LagLaw


class Conditional(NamedTuple):
    """The best grid-valued guide: the lags' exact conditional, at the points of the profile."""

    log_density: Tensor

    def log_prob(self, _points: Tensor) -> Tensor:
        """The log density at its own points."""
        return self.log_density


def family_law(family: str, population: FamilyLaw, shift: Tensor, log_factor: Tensor) -> LagLaw:
    """A family's law, moved from the population's by ``shift`` of its deviations."""
    mean, sd, top = population.mean, population.stddev, population.max_lag
    if family == "exponential":
        return FAMILY_LAWS[family](mean * shift.exp(), sd, top)
    share = mean / top
    centre = top * (share.logit() + shift * sd / (top * share * (1 - share))).sigmoid()
    return FAMILY_LAWS[family](centre, sd * log_factor.clamp(-8, 2).exp(), top)


class FreeLags(nn.Module):
    """A location and a scale for each fitted sequence and edge."""

    def __init__(self, family: str, population: FamilyLaw, lags: np.ndarray) -> None:
        super().__init__()
        self._family, self._population = family, population
        scores = (torch.from_numpy(lags) - population.mean) / population.stddev
        start = torch.stack([scores * (family != "exponential") / 2, torch.full_like(scores, -0.5)])
        self.table = nn.Parameter(start)

    def forward(self, _events: Events, batch: Tensor) -> LagLaw:
        """The law of the lags of the sequences at these positions."""
        return family_law(self._family, self._population, *self.table[:, batch])
