"""SVI on minibatches, in rounds. Between rounds a short chain updates the gates and the baseline.

A gate has no useful gradient, and the sequences' levels would each get one only once an epoch. But
given the networks the rate is linear in the strengths, so their exact conditional is cheap.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from bayestpp.data import Events
from bayestpp.inference import sites
from bayestpp.inference.draws import Arrays
from bayestpp.inference.mocha.chain import Given, GraphChain
from bayestpp.inference.mocha.guide import MochaGuide
from bayestpp.inference.mocha.scores import effect_rows
from bayestpp.inference.mocha.weights import Weights
from bayestpp.inference.scores import model_streams
from bayestpp.models.layout import timeline_of
from bayestpp.models.mocha import program
from bayestpp.models.mocha.mocha import Mocha
from bayestpp.models.mocha.network import ATTENTION, build_dynamics, weight_shapes
from bayestpp.models.mocha.process import Batch
from bayestpp.models.priors import double
from bayestpp.models.shared_sites import Sites
from bayestpp.models.truncated import as_array
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.gap_points import refined_hazard
from bayestpp.numerics.mocha import passes
from bayestpp.numerics.mocha.intensity import Dynamics, start_memory, view
from bayestpp.numerics.mocha.passes import Sampling
from bayestpp.numerics.mocha.timeline import rows_and_gaps
from bayestpp.numerics.sampler.state import BRANCHING, INCLUSION, free_variables

Snapshot = tuple[dict[str, Tensor], list[Tensor]]

_POINTS = 0.35  # For each gap of a minibatch.
_SWEEPS, _TIMES = 6, 32
_RATE, _GUIDE_RATE = 0.03, 0.03
_PENALTY_EVERY, _MEASURE_EVERY, _RESCALE_EVERY = 4, 7, 10  # Steps.


class _HeldSites(Sites):
    """Leaves out the sites that the chain looks after, and gives their values there."""

    chain: GraphChain

    def sample(self, name: str, dims: int | tuple[int, ...]) -> Tensor:
        if name == "inclusion":
            return double(self.chain.state.values[0, 0, INCLUSION])
        return super().sample(name, dims)

    def trend(self, knots: Floats) -> Tensor:
        return torch.from_numpy(self.chain.state.trend)

    def rhythm(self, periodic: tuple) -> Tensor:
        rhythms = self.chain.rhythms
        return torch.from_numpy(rhythms.heights) if rhythms else super().rhythm(periodic)

    def level_spreads(self) -> None:
        return None

    def level(self, spreads: object) -> Tensor:
        return torch.from_numpy(self.chain.state.level.T)


class Trainer:
    """A model's networks, guide and chain, for some events."""

    first_order: Floats
    """From the last pass over the events; see `Linear`."""

    def __init__(
        self, model: Mocha, events: Events, rng: np.random.Generator, point: bool, device: str
    ) -> None:
        assert model.network is not None
        self._model, self.events, self.rng = model, events, rng
        self.scales, self.timeline = model.network.scales, timeline_of(events)
        self._first_hazard = self.scales.hazard
        self.weights = Weights(weight_shapes(model, self.scales), rng, device)
        if model.network.weights:  # A fit's model goes on from its networks.
            self.weights.load(model.network.weights)
        self.allowed = model.candidates(events.types)
        self.guide = MochaGuide(model.priors_for(events), len(events.types), point)
        self.optimiser = torch.optim.Adam(
            self.guide.parameters() or [torch.zeros(())], _GUIDE_RATE, (0.9, 0.99)
        )
        self.losses: list[float] = []
        self._start_chain()

    def model(self, averaged: bool = True) -> Mocha:
        """The model with the present weights."""
        assert self._model.network is not None
        network = self._model.network._replace(
            scales=self.scales, weights=self.weights.named(averaged)
        )
        return replace(self._model, network=network)

    def _start_chain(self) -> None:
        events, types = self.events, len(self.events.types)
        causes = np.bincount(self.timeline.type, minlength=types)
        self.guide.move("branching", 0.5 * (events.counts + 1) / (causes[:, None] + 1) / types)
        self.guide.move("baseline", 0.5 * (events.counts + 1) / (events.exposure or 1.0))
        self.guide.move("delay_centre", np.full((types, types), (self._model.max_lag or 1) / 8))
        self.guide.probability = self.allowed.astype(np.float64)
        self.memory = start_memory(self.dynamics(), self.timeline, ages=self._model.lags)
        nothing = np.empty(0, np.int64)
        batch = Batch(self.timeline, self.memory, nothing, nothing, self.sampling(1))
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            trace = poutine.trace(program.run).get_trace(self.model(), events, batch)
        self.names = list(sites.sample_sites(trace))
        self.chain = GraphChain(
            model_streams(self._model, events), sites.read_priors(trace), self.rng
        )
        self.allowed &= self.chain.priors.edge != 0
        for route in range(len(ATTENTION)):
            self.weights.close(route, ~self.allowed)
        self.chain.state.edge[:] = self.guide.probability[:] = self.allowed
        self._sites = _HeldSites(self._model.priors_for(events), events)
        self._sites.chain = self.chain
        self.effects = effect_rows(events)

    def sampling(self, points: float) -> Sampling:
        """How to integrate with so many points in each gap."""
        return Sampling(self.rng, points, self.scales.hazard)

    def dynamics(self, attends: np.ndarray | None = None) -> Dynamics:
        """At the averaged weights and the guide's centre, with each edge scaled by its chance."""
        values = self.guide.centre() | {"edge": double(self.guide.probability)}
        attends = self.allowed if attends is None else attends
        return build_dynamics(self._model, self.weights.named(True), values, attends)

    def step(
        self, pieces: Ints, scale: float, pace: float, memory: float, learn_scales: bool
    ) -> None:
        """One step of SVI, with the learning rates at ``pace`` times their highest.

        The weights' average reaches back over ``memory`` steps.
        """
        weights, count = self.weights, len(self.losses)
        batch = Batch(
            self.timeline,
            self.memory,
            *rows_and_gaps(self.timeline, pieces),
            self.sampling(_POINTS),
            scale=scale,
            penalty_scale=_PENALTY_EVERY * (count % _PENALTY_EVERY == 0),
            attends=self.allowed,
        )
        guide = poutine.trace(self.guide).get_trace(self.rng, self._model.graph is not None)
        with poutine.trace() as tracer, poutine.replay(trace=guide):
            program.run(self.model(averaged=False), self.events, batch, self._sites)
        # The events are scored here, since the Fisher information needs each one's log rate.
        observed: Any = tracer.trace.nodes.pop("events")
        by_sequence, log_rates = observed["fn"].terms()
        loss = guide.log_prob_sum() - tracer.trace.log_prob_sum() - scale * by_sequence.sum()
        self.losses.append(loss.item())
        parameters, score = self.guide.parameters(), []
        if count % _MEASURE_EVERY == 0 and len(log_rates):
            signs = torch.from_numpy(self.rng.choice([-1.0, 1.0], len(log_rates)) * np.sqrt(scale))
            score = list(_gradient((signs * log_rates).sum(), [weights.vector], True))
        gradient, *slopes = _gradient(loss, [weights.vector, *parameters], False)
        if not all(part.square().sum().isfinite() for part in (gradient, *slopes, *score)):
            return
        if score:
            weights.measure(score[0])
        if learn_scales and count % _RESCALE_EVERY == 0:
            weights.rescale()
        weights.step(gradient, _RATE * pace, memory)
        for parameter, slope in zip(parameters, slopes, strict=True):
            parameter.grad = slope
        self.optimiser.param_groups[0]["lr"] = _GUIDE_RATE * pace
        self.optimiser.step()

    @torch.no_grad()
    def linearise(self, points: float) -> None:
        """Pass over all events, and hand the chain the rate as a function of the strengths.

        Each edge's dynamic weight is also rescaled, so that its strength is its branching.
        """
        dynamics, chain, guide = self.dynamics(), self.chain, self.guide
        linear = passes.linearise(dynamics, self.timeline, self.memory, self.sampling(points))
        self.scales = self.scales._replace(hazard=refined_hazard(self._first_hazard, linear.power))
        weighed, plain = (linear.first_order[:, 0] * as_array(dynamics.mixture)).sum(-1)
        seen = (plain > 1e-9) & (weighed > 0)
        ratio = np.divide(weighed, plain, out=np.ones_like(plain), where=seen)
        self.weights.fixed["offset"] -= dynamics.tensor(np.log(ratio))
        self.first_order = linear.first_order
        self.first_order[0] /= ratio[..., None]

        centre = {name: as_array(value) for name, value in guide.centre().items()}
        guide.move("branching", centre["branching"] * ratio)
        free = free_variables(chain.priors)[BRANCHING]
        chain.state.values[..., BRANCHING][free] = as_array(guide.centre()["branching"])[free]
        chain.baseline[:] = centre["baseline"]

        price = self.weights.prices(guide.probability, 1 + centre["branching"] * linear.mass)
        price += guide.delay_prices(self.rng)
        price *= np.isfinite(self.scales.relative)  # The data say nothing of an absent source.
        self.weights.fixed["price"] = dynamics.tensor(price)
        rate = linear.rate[:, self.effects] / ratio[:, self.timeline.type[self.effects]]
        times = self.rng.choice(np.flatnonzero(self.timeline.scored), _TIMES)
        factors = view(
            dynamics, self.timeline, self.memory, self.timeline.events.take(times)
        ).weight
        sampled = as_array(factors.permute(2, 0, 1)) / (ratio * self.scales.relative)
        given = Given(np.ascontiguousarray(rate), linear.mass / ratio, sampled, price)
        chain.load(self._model, given)

    def refresh(self, flips: bool, sweeps: int = _SWEEPS) -> Arrays:
        """Run the chain given the averaged weights, and go on from where it leads."""
        self.weights.restart(self.weights.average.clone())
        self.linearise(passes.points_for(self.timeline, 10_000, 2 * _POINTS))
        chain, draws = self.chain, []
        for _ in range(sweeps):
            chain.sweep(flips)
            draws.append((chain.state.edge.copy(), chain.strength, chain.baseline.copy()))
        edge, strength, baseline = (
            np.mean(part[sweeps // 3 :], 0) for part in zip(*draws, strict=True)
        )
        hint = chain.costs.hint
        centre = np.divide(strength, edge, out=hint.copy(), where=edge > 0)
        first = not self.losses
        self.guide.move("branching", centre, (hint / 2 / centre).clip(1e-3, 0.5) if first else None)
        self.guide.move("baseline", baseline)
        self.guide.probability = edge
        return sites.posterior_values(chain, self.names) | {"baseline": baseline}

    def snapshot(self) -> Snapshot:
        """What `restore` needs."""
        weights = {name: value.clone() for name, value in self.weights.named(True).items()}
        return weights, [parameter.detach().clone() for parameter in self.guide.parameters()]

    @torch.no_grad()
    def restore(self, snapshot: Snapshot) -> None:
        """Go back to earlier weights."""
        self.weights.load(snapshot[0])
        for parameter, value in zip(self.guide.parameters(), snapshot[1], strict=True):
            parameter.copy_(value)
        self.refresh(flips=True)


def _gradient(loss: Tensor, tensors: list[Tensor], keep: bool) -> tuple[Tensor, ...]:
    return torch.autograd.grad(loss, tensors, retain_graph=keep, materialize_grads=True)
