"""Pyro's SVI on a `HawkesGuide`, in windows of steps, until the guide stops moving."""

from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer import SVI
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from bayestpp.data import Events
from bayestpp.inference.draws import complete, stack
from bayestpp.inference.ranks import Ranks
from bayestpp.inference.scores import predictive_scores
from bayestpp.inference.variational.elbo import ProfileELBO
from bayestpp.inference.variational.guide import HawkesGuide

MOST_STEPS = 5000
_WINDOW = 150  # Steps over which parameters are averaged.
_RATES = {"population": 0.06, "table": 0.05, "network": 0.01}
# Between windows: the root mean square change of the means, in deviations, and of log deviations.
_MEAN_TOLERANCE, _SPREAD_TOLERANCE = 0.25, 0.08
_PATIENCE = 2


class Training:
    """Call `step` until ``finished``. It uses torch's generator and Pyro's parameter store.

    Attributes
    ----------
    losses : list of float
    settled : bool
        Whether the guide has come to rest.
    """

    CARRIED = (
        "guide",
        "losses",
        "settled",
        "_sum",
        "_averages",
        "_scores",
        "_before",
        "_libraries",
    )

    def __init__(
        self,
        guide: HawkesGuide,
        events: Events,
        ranks: Ranks,
        beta: float,
        anneal: int,
        steps: int | None,
        valid: Events | None,
    ) -> None:
        self.guide, self._events, self._ranks, self._valid = guide, events, ranks, valid
        self._beta, self._anneal, self._steps = beta, anneal, steps
        self._elbo, self._optimiser = ProfileELBO(beta), _optimiser()
        self._svi = SVI(guide.program, guide, self._optimiser, self._elbo.loss, self.loss_and_grads)
        self.losses: list[float] = []
        self.settled = self.finished = False
        self._sum = torch.zeros_like(self._vector())
        self._averages: list[Tensor] = []
        self._scores: list[float] = []
        self._before: tuple[Tensor, Tensor] | None = None

    def step(self) -> None:
        """Take one step, and review the window if that was its last."""
        anneal, most = self._anneal, self._steps or MOST_STEPS + self._anneal
        if anneal:
            self._elbo.beta = self._beta * min(0.1 + 0.9 * len(self.losses) / anneal, 1)
        self.losses.append(self._svi.step(self._events))
        self._optimiser.step()
        self._sum = self._sum + self._vector()
        done = len(self.losses)
        if (most - done) % _WINDOW == 0:  # The first window takes the remainder.
            self._review(max(done - _WINDOW, 0), done == most)

    def loss_and_grads(self, *arguments: Any) -> float:
        """`ProfileELBO.loss_and_grads`, averaged over the ranks."""
        loss = self._elbo.loss_and_grads(*arguments)
        if self._ranks.size == 1:
            return loss
        shared = [part for name, part in self.guide.named_parameters() if _kind(name) != "table"]
        slopes = [torch.zeros_like(part) if part.grad is None else part.grad for part in shared]
        mean, *slopes = self._ranks.mean([torch.tensor(loss, dtype=torch.float64), *slopes])
        for part, slope in zip(shared, slopes, strict=True):
            part.grad = slope
        return mean.item()

    def recent_loss(self) -> float:
        """The mean over about a window."""
        return float(np.mean(self.losses[-_WINDOW:]))

    def _review(self, first: int, last: bool) -> None:
        guide, averages, before = self.guide, self._averages, self._before
        averages.append(self._sum / (len(self.losses) - first))
        self._sum = torch.zeros_like(self._sum)
        self._load(averages[-1])
        guide.settle_encoder()
        now = self._before = guide.population.standardised()
        ripe = first >= self._anneal + 2 * _WINDOW
        self.settled = self._ranks.lead(lambda: bool(before and ripe and _has_settled(before, now)))
        if self._valid is not None and first >= self._anneal:
            centre = complete(stack([guide.sample_population()]), guide.model)
            score = predictive_scores(guide.model, self._valid, centre, 1).sum()
            self._scores.append(float(self._ranks.total(score)))
            since_best = len(self._scores) - int(np.argmax(self._scores))
            if since_best > _PATIENCE:
                self._load(averages[-since_best])
                self.settled = self.finished = True
                return
        self.finished = last or (self.settled and not self._steps)
        if self.finished and self.settled:
            self._load((averages[-1] + averages[-2]) / 2)

    def _vector(self) -> Tensor:
        return parameters_to_vector(self.guide.population.parameters()).detach()

    def _load(self, vector: Tensor) -> None:
        vector_to_parameters(vector.clone(), self.guide.population.parameters())

    @property
    def _libraries(self) -> tuple[dict, Tensor]:
        """The state that Pyro and torch hold."""
        return self._optimiser.get_state(), torch.get_rng_state()

    @_libraries.setter
    def _libraries(self, state: tuple[dict, Tensor]) -> None:
        self._optimiser.set_state(state[0])
        torch.set_rng_state(state[1])


def _kind(name: str) -> str:
    return "population" if "population." in name else "table" if ".table" in name else "network"


def _optimiser() -> Any:
    schedule = {
        "optimizer": torch.optim.Adam,
        "optim_args": lambda name: {"lr": _RATES[_kind(name)], "betas": (0.9, 0.99)},
        "lr_lambda": lambda step: 1 / (1 + step / _WINDOW),
    }
    return pyro.optim.PyroLRScheduler(torch.optim.lr_scheduler.LambdaLR, schedule)


def _has_settled(before: tuple[Tensor, Tensor], now: tuple[Tensor, Tensor]) -> bool:
    shift = (now[0] - before[0]) / now[1]
    watched = shift.isfinite()
    changes = shift[watched], (now[1] / before[1]).log()[watched]
    return not any(
        change.square().mean().sqrt() > limit
        for change, limit in zip(changes, (_MEAN_TOLERANCE, _SPREAD_TOLERANCE), strict=True)
    )
