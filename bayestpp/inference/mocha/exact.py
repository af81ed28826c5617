"""Exact MCMC over MOCHA's graph, given its networks.

A strength also changes the messages that pass along its edge. The linear chain ignores that, so
here its moves are proposals, which a second test accepts by the exact posterior.
"""

from dataclasses import replace

import numpy as np
import torch

from bayestpp.inference.chain import Walker
from bayestpp.inference.interrupts import check_stop
from bayestpp.inference.mocha.chain import GraphChain
from bayestpp.models.mocha.mocha import Mocha
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.mocha.frozen import Frozen, frozen_rates
from bayestpp.numerics.mocha.penalties import cyclicity
from bayestpp.numerics.sampler.gate_moves import total_cost
from bayestpp.numerics.sampler.state import BRANCHING, free_variables, prior_range

_ACCEPTED = 0.6


class ExactChain(GraphChain):
    """Starts from a scattered copy of a linear chain."""

    CARRIED = (*Walker.CARRIED, "costs", "_group")

    def __init__(
        self,
        model: Mocha,
        start: GraphChain,
        frozen: Frozen,
        effects: Ints,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(start.streams, start.priors, rng)
        self.model, self._start, self.frozen, self.effects = model, start, frozen, effects
        self._target = frozen.timeline.type[effects]
        self._group = float(len(start.state.edge))  # How many targets a proposal moves.
        self.copy_from(start)
        self.place_all()
        self.load(model, start.given)
        self._scatter()
        self._exact = self._evaluate()

    def resumed(self) -> None:
        """Leave the buffers until the next step, which may be taken elsewhere."""
        Walker.resumed(self)

    def rebuild(self) -> None:
        """Compute the background and the exact rates afresh."""
        super().rebuild()
        self._exact = self._evaluate()

    def _arguments(self) -> tuple:
        # Neither the priors, which are tabulated, nor the networks need to travel.
        model = replace(self.model, priors={}, network=None)
        frozen = self.frozen._replace(dynamics=self.frozen.dynamics._replace(scorer=None))
        return model, self._start, frozen, self.effects, np.random.default_rng(0)

    def _scatter(self) -> None:
        """Flip some doubtful gates, and move the strengths by about two deviations."""
        priors, hint, values = self.priors, self.costs.hint, self.state.values[..., BRANCHING]
        doubtful = (priors.edge != 0) & (priors.edge != 1) & (self.strength < 3 * hint)
        flipped = doubtful & (self.rng.random(doubtful.shape) < 0.3)
        self.state.edge[flipped] ^= True
        centre = np.where(flipped, hint, values)
        spread = (hint / centre.clip(min=1e-300)).clip(max=0.5)
        moved = centre * np.exp(spread * self.rng.standard_normal(values.shape))
        free = free_variables(priors)[BRANCHING]
        values[free] = np.clip(moved, *prior_range(priors, priors.row[BRANCHING]))[free]

    def _evaluate(self) -> tuple[Floats, float]:
        """The exact ``[source, effect]`` rates, and the exact integral plus the penalties."""
        strength, given = self.strength, self.given
        rate, integral = frozen_rates(self.frozen, strength)
        weight = given.weights * strength
        cost = (given.price * self.state.edge).sum()
        cost += self.model.sparsity * weight.mean(axis=0).sum()
        if self.model.acyclicity:
            cost += self.model.acyclicity * float(cyclicity(torch.from_numpy(weight)).mean())
        return rate.take(self.effects, axis=1), integral.sum() + cost

    def _excess(self, exact: tuple[Floats, float]) -> float:
        """The log of the exact posterior over the linear chain's, at this position."""
        strength, state = self.strength, self.state
        background = self.baseline[self._target] * state.background
        by_effect = strength[:, self._target]
        true, linear = (
            background + np.einsum("ue,ue->e", by_effect, rate)
            for rate in (exact[0], state.excitation)
        )
        spent = (strength * state.mass).sum() + total_cost(self.costs, state)
        return float(self.streams.effect_weight @ np.log(true / linear) - exact[1] + spent)

    def sweep(self, flips: bool = True) -> None:
        """Propose moves for groups of targets, then update the baseline at the exact rates."""
        state, types = self.state, len(self.state.edge)
        excess = self._excess(self._exact)
        for targets in np.array_split(self.rng.permutation(types), round(types / self._group)):
            check_stop()
            before = state.edge.copy(), state.values.copy()
            self.update_edges(targets, flips)
            exact = self._evaluate()
            new = self._excess(exact)
            accepted = np.log(self.rng.random()) < new - excess
            if accepted:
                self._exact, excess = exact, new
            else:
                state.edge[:], state.values[:] = before
            if self.adapting:
                self._group = np.clip(self._group * np.exp(0.2 * (accepted - _ACCEPTED)), 1, types)
        self.state = state._replace(excitation=self._exact[0])
        self.update_rest()
        self.state = state
        if self.adapting:
            self.linearise_cycles(0.1)
