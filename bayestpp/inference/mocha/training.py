"""SVI on minibatches, in rounds. Between rounds a short chain updates the gates and the baseline.

A gate has no useful gradient, and the sequences' levels would each get one only once an epoch. But
given the networks the rate is linear in the strengths, so their exact conditional is cheap.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from bayestpp.data import Events
from bayestpp.inference import shares, sites
from bayestpp.inference.draws import Arrays
from bayestpp.inference.mocha.chain import Given, GraphChain
from bayestpp.inference.mocha.guide import MochaGuide
from bayestpp.inference.mocha.scores import effect_rows
from bayestpp.inference.mocha.weights import Weights
from bayestpp.inference.mocha.whole import Whole
from bayestpp.inference.ranks import Ranks
from bayestpp.inference.scores import model_streams
from bayestpp.models.layout import timeline_of
from bayestpp.models.mocha import program
from bayestpp.models.mocha.mocha import Mocha
from bayestpp.models.mocha.network import ATTENTION, Form, build_dynamics, form_of, weight_shapes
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
from bayestpp.numerics.sampler.state import BRANCHING, INCLUSION, Priors, free_variables

Snapshot = tuple[dict[str, Tensor], list[Tensor]]

_POINTS = 0.35  # For each gap of a minibatch.
_SWEEPS, _TIMES = 6, 32
# Nats: about what a kernel costs. Once the scorer is gone, an absent edge would pay for nothing.
_LEAST_PRICE = 2.0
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
    """A model's networks, guide and chain, for some events.

    If those are one rank's share, the weights, the guide and the gradients are common to all ranks.
    """

    CARRIED = (
        *("form", "rng", "scales", "weights", "guide", "optimiser", "losses", "first_order"),
        *("_messages", "chain", "whole"),
    )
    first_order: Floats = np.empty(0)
    """From the last pass over the events; see `Linear`."""

    def __init__(
        self,
        model: Mocha,
        events: Events,
        rng: np.random.Generator,
        point: bool,
        device: str,
        ranks: Ranks | None = None,
    ) -> None:
        assert model.network is not None
        self._model, self.events, self.rng = model, events, rng
        self.ranks = ranks = ranks or Ranks()
        self.counts = ranks.total(events.counts)
        self.share = events.counts.sum() / max(self.counts.sum(), 1)
        """This rank's share of the scored events."""
        self.scales, self.timeline = model.network.scales, timeline_of(events)
        self._first_hazard = self.scales.hazard
        self.weights = Weights(weight_shapes(model, self.scales), rng, device)
        if model.network.weights:  # A fit's model goes on from its networks.
            self.weights.load(model.network.weights)
        if ranks.rank:  # From here on, each rank has its own noise.
            self.rng = np.random.default_rng([ranks.rank, int(rng.integers(2**62))])
        self.allowed, everything = model.candidates(events.types), shares.pool(ranks, events)
        priors = ranks.lead(lambda: model.priors_for(everything))
        self._sites = _HeldSites(priors, events)
        self.guide = MochaGuide(priors, len(events.types), point)
        self.optimiser = torch.optim.Adam(
            self.guide.parameters() or [torch.zeros(())], _GUIDE_RATE, (0.9, 0.99)
        )
        self.losses: list[float] = []
        self._start_chain(everything)

    @property
    def form(self) -> Form:
        """What is left of the model. Setting it drops the other parts for good."""
        return form_of(self.weights.named())

    @form.setter
    def form(self, form: Form) -> None:
        dynamic, orders = form
        if self.form.dynamic and not dynamic:
            self.weights.fixed["offset"].zero_()
            self.chain.priors_edge = self._first_edge_priors  # Attention no longer opens a gate.
        model = replace(self._model, dynamic=dynamic, max_order=orders)
        self.weights.narrow(weight_shapes(model, self.scales))
        del self.memory.states[orders:]

    def model(self, averaged: bool = True) -> Mocha:
        """The model with the present weights."""
        assert self._model.network is not None
        network = self._model.network._replace(
            scales=self.scales, weights=self.weights.named(averaged)
        )
        return replace(self._model, network=network)

    def _start_chain(self, everything: Events) -> None:
        events, types = self.events, len(self.events.types)
        causes = self.ranks.total(np.bincount(self.timeline.type, minlength=types))
        exposure = self.ranks.total(events.exposure)
        self.guide.move("branching", 0.5 * (self.counts + 1) / (causes[:, None] + 1) / types)
        self.guide.move("baseline", 0.5 * (self.counts + 1) / (exposure or 1.0))
        self.guide.move("delay_centre", np.full((types, types), (self._model.max_lag or 1) / 8))
        self.guide.probability = self.allowed.astype(np.float64)
        self.memory = start_memory(self.dynamics(), self.timeline, ages=self._model.lags)
        nothing = np.empty(0, np.int64)
        batch = Batch(self.timeline, self.memory, nothing, nothing, self.sampling(1))

        def read_sites() -> tuple[list[str], Priors]:
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                trace = poutine.trace(program.run).get_trace(self.model(), everything, batch)
            return list(sites.sample_sites(trace)), sites.read_priors(trace)

        self.names, priors = self.ranks.lead(read_sites)
        self.chain = moving = GraphChain(model_streams(self._model, events), priors, self.rng)
        if everything is not events:
            moving = GraphChain(model_streams(self._model, everything), priors, self.rng)
        self.whole = Whole(self.ranks, self.chain, moving)
        self._first_edge_priors = self.chain.priors.edge.copy()
        self.allowed &= self._first_edge_priors != 0
        for route in range(len(ATTENTION)):
            self.weights.close(route, ~self.allowed)
        self.chain.state.edge[:] = self.guide.probability[:] = self.allowed
        self._sites.chain = self.chain
        self.effects = effect_rows(events)

    @property
    def _messages(self) -> dict[int, Tensor]:
        """The parts of the memory that steps rewrite."""
        return dict(list(enumerate(self.memory.states))[1:])

    @_messages.setter
    def _messages(self, states: dict[int, Tensor]) -> None:
        for order, state in states.items():
            self.memory.states[order].copy_(state)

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
        loss, gradient, slopes, score = self.gradients(pieces, scale)
        self.losses.append(loss)
        if not all(part.square().sum().isfinite() for part in (gradient, *slopes, *score)):
            return
        if score:
            weights.measure(score[0])
        if learn_scales and count % _RESCALE_EVERY == 0:
            weights.rescale()
        weights.step(gradient, _RATE * pace, memory)
        for parameter, slope in zip(self.guide.parameters(), slopes, strict=True):
            parameter.grad = slope
        self.optimiser.param_groups[0]["lr"] = _GUIDE_RATE * pace
        self.optimiser.step()

    def gradients(
        self, pieces: Ints, scale: float
    ) -> tuple[float, Tensor, list[Tensor], list[Tensor]]:
        """The loss, its slopes in the weights and in the guide, and now and then a score.

        Each rank counts its pieces once for every rank, so the mean is that of all the data.
        """
        weights, count, ranks = self.weights, len(self.losses), self.ranks.size
        scale *= ranks
        batch = Batch(
            self.timeline,
            self.memory,
            *rows_and_gaps(self.timeline, pieces),
            self.sampling(_POINTS),
            scale=scale,
            penalty_scale=_PENALTY_EVERY * (count % _PENALTY_EVERY == 0) * self.share,
            attends=self.allowed,
        )
        guide = poutine.trace(self.guide).get_trace(self.rng, self._model.graph is not None)
        with poutine.trace() as tracer, poutine.replay(trace=guide):
            program.run(self.model(averaged=False), self.events, batch, self._sites)
        # The events are scored here, since the Fisher information needs each one's log rate.
        observed: Any = tracer.trace.nodes.pop("events")
        by_sequence, log_rates = observed["fn"].terms()
        loss = guide.log_prob_sum() - tracer.trace.log_prob_sum() - scale * by_sequence.sum()
        score = []
        if count % _MEASURE_EVERY == 0 and self.ranks.total(len(log_rates)):
            # The ranks' scores are independent, so it is their variances that add up.
            signs = self.rng.choice([-1.0, 1.0], len(log_rates)) * np.sqrt(scale * ranks)
            total = (torch.from_numpy(signs) * log_rates).sum()
            score = list(_gradient(total, [weights.vector], True))
        slopes = _gradient(loss, [weights.vector, *self.guide.parameters()], False)
        loss, gradient, *rest = self.ranks.mean([loss, *slopes, *score])
        return loss.item(), gradient, rest[: len(slopes) - 1], rest[len(slopes) - 1 :]

    @torch.no_grad()
    def linearise(self, points: float) -> None:
        """Pass over all events, and hand the chain the rate as a function of the strengths.

        Each edge's dynamic weight is also rescaled, so that its strength is its branching.
        """
        dynamics, chain, guide = self.dynamics(), self.chain, self.guide
        linear = passes.linearise(dynamics, self.timeline, self.memory, self.sampling(points))
        sums = ("mass", "first_order", "power")
        linear = linear._replace(**{name: self.ranks.total(getattr(linear, name)) for name in sums})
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
        price += self.ranks.lead(lambda: guide.delay_prices(self.rng))
        if self._model.dynamic and not self.form.dynamic:
            price = price.clip(min=_LEAST_PRICE)
        price *= np.isfinite(self.scales.relative)  # The data say nothing of an absent source.
        self.weights.fixed["price"] = dynamics.tensor(price)
        rate = linear.rate[:, self.effects] / ratio[:, self.timeline.type[self.effects]]
        times = self.rng.choice(
            np.flatnonzero(self.timeline.scored), math.ceil(_TIMES * self.share)
        )
        factors = view(
            dynamics, self.timeline, self.memory, self.timeline.events.take(times)
        ).weight
        sampled = as_array(factors.permute(2, 0, 1)) / (ratio * self.scales.relative)
        given = Given(np.ascontiguousarray(rate), linear.mass / ratio, sampled, price)
        self.whole.load(self._model, given)

    def refresh(self, flips: bool, sweeps: int = _SWEEPS) -> Arrays:
        """Run the chain given the averaged weights, and go on from where it leads."""
        self.weights.restart(self.weights.average.clone())
        self.linearise(passes.points_for(self.timeline, 10_000, 2 * _POINTS))
        chain = self.chain
        edge, strength, baseline = self.whole.run(partial(_mean_position, flips, sweeps))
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


def _mean_position(flips: bool, sweeps: int, chain: GraphChain) -> list[Floats]:
    """The mean gates, strengths and baselines over the later part of some sweeps."""
    draws = []
    for _ in range(sweeps):
        chain.sweep(flips)
        draws.append((chain.state.edge.copy(), chain.strength, chain.baseline.copy()))
    return [np.mean(part[sweeps // 3 :], 0) for part in zip(*draws, strict=True)]


def _gradient(loss: Tensor, tensors: list[Tensor], keep: bool) -> tuple[Tensor, ...]:
    return torch.autograd.grad(loss, tensors, retain_graph=keep, materialize_grads=True)
