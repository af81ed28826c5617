"""The `Outlook` of a `DelayedHawkes`."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
import torch
from scipy import sparse

from bayestpp.data import Events
from bayestpp.inference.draws import Arrays
from bayestpp.inference.lag_posterior import follow_draws
from bayestpp.inference.scores import model_streams
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.lag_by import event_periods
from bayestpp.models.lag_laws import population_law
from bayestpp.numerics import likelihood
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.lag_integral import blur, tail_heavy_shares
from bayestpp.numerics.prediction import pending
from bayestpp.numerics.prediction.cascade import cascade
from bayestpp.numerics.prediction.lag_filter import LagFilter, follow_lags
from bayestpp.numerics.prediction.plan import Drawn, Plan
from bayestpp.numerics.ragged import cells_of
from bayestpp.numerics.shifts import lag_factors
from bayestpp.prediction.outlook import NO_LAGS, LagFollower, Outlook, Own, Pending

_POINTS = 32
_FIRST_ROOM = 8  # Causes for each effect.


class HawkesOutlook(Outlook):
    """Its links are the edges of one particle after another."""

    BUDGET, PATH_SIZE = 40_000_000, 1

    def __init__(
        self, model: DelayedHawkes, events: Events, draws: list[Arrays], repeats: int
    ) -> None:
        super().__init__(model, events, draws, repeats)
        self.model, self.streams = model, model_streams(model, events)
        self.varying, level = model.lags == "sequence", np.ones((1, len(events.types)))
        self.edges = [likelihood.from_draw(self.streams, **draw, level=level)[1] for draw in draws]

    @cached_property
    def links(self) -> pending.Links:
        """The edges of all particles."""
        return pending.make_links(self.streams, self.edges, self.repeats)

    @cached_property
    def _factors(self) -> Floats:
        """``[link, sequence]`` or ``[link, 1]``: what multiplies lags from the population's law."""
        if not self.model.lag_by:
            return np.ones((len(self.links.source), 1))
        return np.ascontiguousarray(lag_factors(self.streams.design, self._by_link("lag_shift")))

    def excited_at_events(self) -> Floats:
        """Lags that vary between sequences stand in as a wider onset."""
        streams, rates = self.streams, []
        level, trend = np.ones(streams.phase.shape), np.ones(self.background.height.shape[:2])
        for draw, edges in zip(self.draws, self.edges, strict=True):
            edges = blur(edges, draw["lag_sd"]) if self.varying else edges
            rates.append(likelihood.compute_rates(streams, edges, level, trend).excited)
        return np.column_stack(rates).repeat(streams.effect_weight.astype(np.int64), axis=0)

    def lag_follower(self) -> LagFollower | None:
        """The particles of an edge read its lags at different quantiles."""
        links, rng = self.links, np.random.default_rng(0)
        if not (self.varying and len(links.source)):
            return None
        count = len(links.source) // self.repeats
        shares, prior = tail_heavy_shares(rng, (count, _POINTS))
        grid, prior = self._lag_quantiles(shares.T).T.copy(), prior / prior.sum(axis=1)[:, None]
        pairs, pair = np.unique(
            links.source * len(self.events.types) + links.target, return_inverse=True
        )
        strata = rng.random((len(pairs), self.particles)).argsort(axis=1)[pair, links.particle]
        state = LagFilter(
            grid, prior, prior.copy(), np.zeros(len(pair)), strata.astype(float), self._factors
        )
        return partial(follow_lags, self.streams, links, state, self.particles)

    def pending(self, sequence: Ints, known: Floats, lags: Floats) -> Pending:
        """The integral is exact."""

        def over(rows: Ints, low: Floats, high: Floats, instant: bool = False) -> Floats:
            out = np.zeros((*low.shape, self.particles))
            pending.add_excited_mass(
                self.streams, self.links, sequence, known, lags, rows, low, high, instant, out
            )
            return out

        return over

    def settled(self, rng: np.random.Generator) -> Own:
        """By the exact sampler's moves."""
        sequences = len(self.events.sequences)
        if not (self.has_levels or self.varying):
            return self.at_levels(1.0, sequences)
        levels, lags = [], []
        chains = follow_draws(self.model, self.events, self.draws * self.repeats, rng)
        for (chain, _), edges in zip(chains, self.edges * self.repeats, strict=True):
            levels.append(chain.state.level.T.copy())
            if self.varying:
                lags.append(chain.state.sequence_lag[edges.source, edges.target])
        own_lags = (np.concatenate(lags) * self._factors).T.copy() if self.varying else NO_LAGS
        return self.at_levels(np.stack(levels, axis=-1), sequences, own_lags)

    def fresh_lags(self, rng: np.random.Generator) -> Floats:
        """Lags for each sequence from the population's law."""
        if not self.varying:
            return NO_LAGS
        shares = rng.random((len(self.events.sequences), len(self.links.source)))
        return np.ascontiguousarray(self._lag_quantiles(shares) * self._factors.T)

    def simulate(self, rng: np.random.Generator, plan: Plan, level: Floats, lags: Floats) -> Drawn:
        """By clusters."""
        return cascade(rng, self.streams, self.links, self.background, plan, level, lags)

    def parents(
        self, lags: Floats, background: Floats, share: float
    ) -> Iterator[tuple[sparse.csr_array, Floats]]:
        """Each event's causes along every edge."""
        events = self.events
        kind, sequence = (index[events.scored] for index in cells_of(events.offsets))
        effects, room = (kind, sequence, events.time[events.scored]), _FIRST_ROOM * len(kind)
        rows = np.arange(len(events))
        if len(self.streams.design.periods):  # The causes are laid out again, period by period.
            rows = np.r_[rows, np.argsort(event_periods(self.model.lag_by, events), kind="stable")]
        for particle in range(self.particles):
            own = np.flatnonzero(self.links.particle == particle)
            own = own[np.argsort(self.links.target[own])]
            by_target = (
                own,
                np.searchsorted(self.links.target[own], np.arange(len(events.types) + 1)),
            )
            while True:
                offsets, total = np.zeros(len(kind) + 1, np.int64), background[:, particle].copy()
                causes, rates = np.empty(room, np.int64), np.empty(room)
                given = self.streams, self.links, by_target, lags, effects, share
                pending.list_parents(*given, total, offsets, causes, rates)
                if (count := offsets[-1]) <= room:
                    break
                room = 2 * count
            shape = len(kind), len(events)
            yield sparse.csr_array((rates[:count], rows[causes[:count]], offsets), shape), total

    def _by_link(self, name: str) -> Floats:
        pairs = zip(self.draws, self.edges, strict=True)
        return np.concatenate([draw[name][e.source, e.target] for draw, e in pairs] * self.repeats)

    def _lag_quantiles(self, shares: Floats) -> Floats:
        """``[row, link]`` quantiles of the population's laws, for the first so many links."""
        lag, sd = (
            self._by_link(name)[: shares.shape[1]]
            for name in ("untruncated_lag", "untruncated_lag_sd")
        )
        law = population_law(self.model.lag_family, lag, sd, self.model.max_lag or 0.0)
        return np.ascontiguousarray(law.icdf(torch.from_numpy(shares)).numpy())
