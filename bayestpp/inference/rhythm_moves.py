"""Moves on a baseline that has a rhythm: the trend, then each period's steps, in turn."""

from typing import TYPE_CHECKING

import numpy as np

from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.density_table import QUANTILE, look_up
from bayestpp.numerics.rhythm import period_steps, span_slopes
from bayestpp.numerics.sampler.state import BASELINE, ROUGHNESS
from bayestpp.numerics.sampler.trend_moves import update_walks
from bayestpp.numerics.streams import observed_spans, with_rhythm

if TYPE_CHECKING:
    from bayestpp.inference.chain import Walker


class Rhythms:
    """A chain's rhythm. Each period's logs are a random walk, like the trend's."""

    CARRIED = ("roughness", "logs", "heights", "_leapfrog")

    def __init__(self, chain: Walker) -> None:
        self._chain, self._observed = chain, observed_spans(chain.streams)
        self._steps, rows = period_steps(chain.streams.rhythm), chain.priors.rhythm_row
        shares = chain.rng.uniform(0.15, 0.85, rows.shape)
        self.roughness = look_up(chain.priors.tables, QUANTILE, rows, shares)
        self.logs = np.zeros((rows.shape[1], self._steps[-1].stop))
        self.heights = np.ones(self.logs.shape)
        self._leapfrog = np.full((1 + len(rows), rows.shape[1]), -1.0)

    def copy_from(self, other: Rhythms) -> None:
        """Take another chain's values."""
        self.roughness[:], self.logs[:], self.heights[:] = (
            other.roughness,
            other.logs,
            other.heights,
        )
        self._chain.streams = with_rhythm(self._chain.streams, self.heights)

    def site_values(self) -> dict[str, Floats]:
        """The values of the rhythm's sites."""
        steps = [
            np.diff(self.logs[:, own]) * np.sqrt(own.stop - own.start) / roughness[:, None]
            for own, roughness in zip(self._steps, self.roughness, strict=True)
        ]
        return {
            "rhythm": self.heights.copy(),
            "rhythm_roughness": self.roughness.copy(),
            "rhythm_steps": np.hstack(steps),
        }

    def update(self, by_step: Floats, by_cell: Floats, gain: float) -> None:
        """Update the trend and the rhythm, given the background events in each step and cell."""
        chain = self._chain
        rng, priors, state, phases = (
            chain.rng,
            chain.priors,
            chain.state,
            chain.streams.rhythm.phases,
        )
        if state.trend.shape[1] > 1:
            counts = by_step, self._expected()[0], priors.time_shares
            walks = state.values[0, :, ROUGHNESS].copy(), state.log_trend, state.trend
            update_walks(rng, priors, counts, walks, self._leapfrog[-1], gain)
            state.values[0, :, ROUGHNESS] = walks[0]
        exposure = self._expected()[1]
        for period, own in enumerate(self._steps):
            others = self.heights[:, np.delete(phases, period, axis=0)].prod(axis=1)
            size, row = own.stop - own.start, priors.row.copy()
            cell = (phases[period] - own.start + size * np.arange(len(others))[:, None]).ravel()
            events, expected = (
                np.bincount(cell, x.ravel()).reshape(-1, size).astype(float)
                for x in (by_cell, exposure * others)
            )
            row[ROUGHNESS, 0] = priors.rhythm_row[period]
            walks = self.roughness[period], self.logs[:, own].copy(), self.heights[:, own].copy()
            counts = events, expected, np.full(size, 1 / size)
            update_walks(rng, priors._replace(row=row), counts, walks, self._leapfrog[period], gain)
            self.logs[:, own], self.heights[:, own] = walks[1:]
        chain.streams = with_rhythm(chain.streams, self.heights)

    def _expected(self) -> list[Floats]:
        """The background events expected by step if the trend is flat, by cell if the rhythm is."""
        streams, state, spans = self._chain.streams, self._chain.state, self._observed
        rate = state.values[0, spans.kind, BASELINE] * state.level[spans.kind, spans.sequence]
        slopes = span_slopes(streams.rhythm, streams.knots, state.trend, spans, rate * spans.length)
        return [np.maximum(slope, 0.0) for slope in slopes]
