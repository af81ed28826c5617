"""The `Outlook` of a trained `Mocha`. Observed events pass messages at the mean strengths."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from scipy import sparse

from bayestpp.data import Events
from bayestpp.inference.draws import Arrays
from bayestpp.inference.lag_posterior import follow_chain
from bayestpp.inference.local import LocalChain
from bayestpp.inference.mocha.scores import effect_rows
from bayestpp.inference.scores import model_streams
from bayestpp.models.layout import timeline_of
from bayestpp.models.mocha.mocha import Mocha
from bayestpp.models.truncated import as_array
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.likelihood import Edges
from bayestpp.numerics.mocha import ahead
from bayestpp.numerics.mocha.histories import recall
from bayestpp.numerics.mocha.intensity import Dynamics
from bayestpp.numerics.mocha.kernels import Exponentials
from bayestpp.numerics.mocha.thinning import thin
from bayestpp.numerics.prediction.cascade import cascade
from bayestpp.numerics.prediction.pending import Links, make_links
from bayestpp.numerics.prediction.plan import Drawn, Plan
from bayestpp.numerics.streams import Streams
from bayestpp.prediction.hawkes import HawkesOutlook
from bayestpp.prediction.outlook import Outlook, Own, Pending


class _LevelChain(LocalChain):
    """Its edges' rates are given."""

    def place_all(self, settle: bool = True) -> None:
        self.place_background()


class MochaOutlook(Outlook):
    """Its particles differ in their strengths and baselines."""

    BUDGET, PATH_SIZE = 1_000_000, 10

    def __init__(
        self, model: Mocha, events: Events, draws: list[Arrays], repeats: int, dynamics: Dynamics
    ) -> None:
        super().__init__(model, events, draws, repeats)
        self.model, self.timeline = model, timeline_of(events)
        self.past = recall(dynamics, self.timeline, events.time, events.offsets)
        self.strengths = np.stack([draw["branching"] for draw in draws * repeats], axis=-1)

    @cached_property
    def _unit_rates(self) -> Floats:
        return ahead.rates_at_events(self.past)

    def excited_at_events(self) -> Floats:
        """The ``[scored event, draw]`` excited rate."""
        bounds, count = self.events.offsets[:, [0, -1]], len(self.draws)
        by_type = [
            self._unit_rates[:, start:stop].T @ self.strengths[:, kind, :count]
            for kind, (start, stop) in enumerate(bounds)
        ]
        return np.concatenate(by_type)[self.events.scored]

    def pending(self, sequence: Ints, known: Floats, lags: Floats) -> Pending:
        """The integral is by quadrature."""
        latest, strengths = self.past.known_rows(sequence, known), self._tensor()

        def over(rows: Ints, low: Floats, high: Floats, instant: bool = False) -> Floats:
            given = self.past, strengths, sequence[rows], latest[:, rows]
            return ahead.excited_mass(*given, low, high, instant)

        return over

    def settled(self, rng: np.random.Generator) -> Own:
        """By the exact sampler's moves."""
        sequences = len(self.events.sequences)
        if not self.has_levels:
            return self.at_levels(1.0, sequences)
        chain = _LevelChain(model_streams(self.model, self.events), None, 0.0, True, rng)
        chain.state.excitation[:] = self._unit_rates[:, effect_rows(self.events)]
        levels = [
            chain.state.level.T.copy() for _ in follow_chain(chain, self.draws * self.repeats)
        ]
        return self.at_levels(np.stack(levels, axis=-1), sequences)

    def simulate(self, rng: np.random.Generator, plan: Plan, level: Floats, lags: Floats) -> Drawn:
        """By thinning."""
        return thin(rng, self.past, self._tensor(), self.background, plan, level)

    def parents(
        self, lags: Floats, background: Floats, share: float
    ) -> Iterator[tuple[sparse.csr_array, Floats]]:
        """An earlier event answers for all the orders that pass through it last."""
        rows, kind = np.flatnonzero(self.events.scored), self.timeline.type
        total = background + np.tile(self.excited_at_events(), self.repeats)
        unit = ahead.rates_by_cause(self.past, rows, share * total.mean(axis=1))
        pair = kind[unit.indices], kind[rows].repeat(np.diff(unit.indptr))
        for particle in range(self.particles):
            rates = unit.data * self.strengths[..., particle][pair]
            yield (
                sparse.csr_array((rates, unit.indices, unit.indptr), unit.shape),
                total[:, particle],
            )

    def _tensor(self) -> torch.Tensor:
        return self.past.dynamics.tensor(self.strengths)


class LinearOutlook(MochaOutlook):
    """For static weights, one order and no lags: a Hawkes process, far quicker to simulate.

    Each exponential in an edge's kernel is a link.
    """

    BUDGET, PATH_SIZE = HawkesOutlook.BUDGET, HawkesOutlook.PATH_SIZE

    @cached_property
    def _streams(self) -> Streams:
        streams = model_streams(self.model, self.events)
        # Here an exogenous event too acts only once its tick has ended.
        return streams._replace(exogenous=np.zeros_like(streams.exogenous))

    @cached_property
    def _links(self) -> Links:
        dynamics, particles = self.past.dynamics, []
        assert isinstance(dynamics.kernel, Exponentials)
        rates = as_array(dynamics.kernel.rates)
        for strength in np.moveaxis(self.strengths, -1, 0):
            branching = strength[..., None] * as_array(dynamics.mixture) / rates
            source, target, part = found = np.nonzero(branching)
            decay, none = rates[part] / dynamics.unit, np.zeros(len(part))
            particles.append(Edges(source, target, branching[found], decay, none[:, None], none))
        return make_links(self._streams, particles)

    def simulate(self, rng: np.random.Generator, plan: Plan, level: Floats, lags: Floats) -> Drawn:
        """By clusters."""
        return cascade(rng, self._streams, self._links, self.background, plan, level, lags)


def outlook_class(model: Mocha) -> type[MochaOutlook]:
    """The quickest that holds for a trained model."""
    linear = model.form.linear and model.kernel != "paper" and not model.lags
    return LinearOutlook if linear else MochaOutlook
