"""A guide for one rank's share of the sequences, whose population is that of all the ranks."""

import math
from typing import Any

import numpy as np

from bayestpp.data import Events
from bayestpp.inference import shares
from bayestpp.inference.carried import capture, restore
from bayestpp.inference.chain import Chain
from bayestpp.inference.run import Run
from bayestpp.inference.scores import model_streams
from bayestpp.inference.variational.guide import HawkesGuide
from bayestpp.inference.variational.start import Start, find_start
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.shared_sites import Sites
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.sampler.state import Priors

PILOT_EVENTS = 500_000  # The leader's sample, which sets the defaults and the start.


class _CommonSites(Sites):
    """The population's priors as the leader found them, whatever the share."""

    tables: Priors

    @property
    def has_levels(self) -> bool:
        return self.tables.levels

    def trend_terms(self, knots: Floats) -> tuple[Floats, Floats]:
        return self.tables.time_shares, self.tables.pseudo_events


class SharedGuide(HawkesGuide):
    """Each rank's plate counts its sequences once for every rank.

    The mean of the ranks' ELBOs is then the ELBO of all the data. ``batch_size`` is their total.
    """

    def __init__(
        self, model: DelayedHawkes, events: Events, run: Run, batch_size: int | None, **options: Any
    ) -> None:
        self._ranks, sequences = run.ranks, len(events.sequences)
        if batch_size:
            batch_size = math.ceil(batch_size * sequences / run.ranks.total(sequences))
        super().__init__(model, events, batch_size=batch_size, seed=run.seed, **options)
        self._plate_size *= run.ranks.size

    def _find_start(self, seed: np.random.SeedSequence) -> Start:
        model, events, ranks = self.model, self._events, self._ranks
        pilot = shares.pool(ranks, events, PILOT_EVENTS)

        def find() -> tuple:
            start = find_start(model, pilot, seed)
            chain = start.chain
            held = {name: getattr(chain.state, name) for name in ("edge", "values", "trend")}
            bare = start._replace(chain=None)  # type: ignore[arg-type]
            return bare, model.priors_for(pilot), chain.priors, held, capture(chain.rhythms)

        start, priors, tables, held, rhythms = ranks.lead(find)
        self._sites = common = _CommonSites(priors, events)
        common.tables = tables
        rng = np.random.default_rng([ranks.rank, *seed.generate_state(4)])
        chain = Chain(model_streams(model, events), tables, np.empty((0, 2), np.int64), rng)
        for name, values in held.items():
            getattr(chain.state, name)[:] = values
        restore(chain.rhythms, rhythms)
        chain.place_all()
        return start._replace(chain=chain)
