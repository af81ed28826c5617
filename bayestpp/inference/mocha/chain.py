"""A Markov chain over MOCHA's graph and baseline, given its networks and messages."""

from typing import NamedTuple

import numpy as np
import torch

from bayestpp.inference.chain import Walker
from bayestpp.models.mocha.mocha import Mocha
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.mocha.penalties import SHARPNESS, soft_adjacency
from bayestpp.numerics.sampler import edge_moves, gate_moves
from bayestpp.numerics.sampler.gate_moves import Costs
from bayestpp.numerics.sampler.state import BASELINE, BRANCHING, NOTHING, rate_without


class Given(NamedTuple):
    """What the networks give each edge, per unit of strength."""

    rate: Floats
    """``[source, effect]``."""
    mass: Floats
    weights: Floats
    """``[time, source, target]`` at some sampled events, as the penalties take them."""
    price: Floats


class GraphChain(Walker):
    """Its target is the posterior with the messages held, and long cycles' cost linearised."""

    CARRIED: tuple[str, ...] = (*Walker.CARRIED, "priors_edge", "given", "costs", "_per_time")
    given: Given = None  # type: ignore[assignment]
    costs: Costs = None  # type: ignore[assignment]
    _per_time = 0.0

    @property
    def priors_edge(self) -> Floats:
        """The edges' prior probabilities, some of which training raises to 1."""
        return self.priors.edge

    @priors_edge.setter
    def priors_edge(self, probability: Floats) -> None:
        self.priors.edge[:] = probability

    @property
    def strength(self) -> Floats:
        """``[source, target]``, with 0 where there is no edge."""
        return self.state.values[..., BRANCHING] * self.state.edge

    @property
    def baseline(self) -> Floats:
        """A view of each type's baseline."""
        return self.state.values[0, :, BASELINE]

    def place_all(self, settle: bool = True) -> None:
        """Recompute the background. The edges' rates are given."""
        self.place_background()

    def resumed(self) -> None:
        """Point the state at the given rates again."""
        super().resumed()
        if self.given:
            self.state = self.state._replace(excitation=self.given.rate, mass=self.given.mass)
        self.rebuild()  # Training reads the background between sweeps.

    def load(self, model: Mocha, given: Given) -> None:
        """Take what the networks give now."""
        self.state = self.state._replace(excitation=given.rate, mass=given.mass)
        self.given, self._per_time = given, model.acyclicity / len(given.weights)
        hint = np.empty(given.mass.shape)
        for target, bounds in enumerate(self.streams.effect_offsets[:, [0, -1]]):
            rows = slice(*bounds)
            shares = given.rate[:, rows] / rate_without(self.streams, self.state, NOTHING, target)
            information = np.square(shares) @ self.streams.effect_weight[rows]
            hint[:, target] = 2 / np.sqrt(information.clip(min=1.0))
        exponent = np.ascontiguousarray(SHARPNESS * given.weights.transpose(1, 2, 0))
        self.costs = Costs(
            price=given.price,
            sparsity=model.sparsity * given.weights.mean(axis=0),
            exponent=exponent[..., : len(given.weights) * bool(model.acyclicity)].copy(),
            long_cycles=np.zeros(exponent.shape),
            two_cycles=self._per_time,
            hint=hint,
        )
        self.linearise_cycles(1.0)

    def linearise_cycles(self, share: float) -> None:
        """Move the slopes of the long cycles' cost, by a ``share``, to those at this position."""
        if self._per_time:
            adjacency = soft_adjacency(torch.from_numpy(self.given.weights * self.strength))
            longer = (torch.matrix_exp(adjacency) - adjacency).numpy().transpose(2, 1, 0)
            self.costs.long_cycles[:] += share * (self._per_time * longer - self.costs.long_cycles)

    def update_edges(self, targets: np.ndarray, flips: bool = True) -> None:
        """Update the edges into some targets, and their baselines."""
        for target in targets.tolist():
            gate_moves.update_target(
                self.rng,
                self.streams,
                self.priors,
                self.costs,
                self.state,
                self.work,
                target,
                flips,
            )

    def update_rest(self) -> None:
        """Update the inclusion rate and the flexible baseline."""
        edge_moves.update_inclusion(self.rng, self.priors, self.state)
        self.update_background()

    def sweep(self, flips: bool = True) -> None:
        """Apply every move once."""
        self.update_edges(self.rng.permutation(len(self.state.edge)), flips)
        self.update_rest()
        if self.adapting:
            self.linearise_cycles(0.3)
