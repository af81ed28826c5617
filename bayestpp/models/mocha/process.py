"""MOCHA's point process as a Pyro distribution."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from bayestpp.data import Events
from bayestpp.models.layout import timeline_of
from bayestpp.models.periodic import rhythm_of
from bayestpp.models.point_process import PointProcess
from bayestpp.models.truncated import as_array
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.mocha import passes
from bayestpp.numerics.mocha.histories import recall
from bayestpp.numerics.mocha.intensity import Dynamics, Memory, start_memory, view
from bayestpp.numerics.mocha.passes import Sampling
from bayestpp.numerics.mocha.thinning import thin
from bayestpp.numerics.mocha.timeline import Moments, Timeline, rows_and_gaps
from bayestpp.numerics.prediction.background import make_background
from bayestpp.numerics.prediction.plan import Drawn, Plan
from bayestpp.numerics.rhythm import (
    Rhythm,
    Spans,
    make_spans,
    span_means,
    span_slopes,
    with_heights,
    with_table,
)


class Batch(NamedTuple):
    """Some of the events and gaps of a timeline."""

    timeline: Timeline
    memory: Memory
    rows: Ints
    gaps: Ints
    sampling: Sampling
    scale: float = 1.0
    """One over the chance that any event or gap is in the batch."""
    penalty_scale: float = 1.0
    """The same for the penalties, given the batch. It is 0 where they are skipped."""
    attends: np.ndarray | None = None
    """The pairs that are attended to, if not those with an edge."""


def whole_batch(events: Events, dynamics: Dynamics, sampling: Sampling) -> Batch:
    """All of ``events``."""
    timeline = timeline_of(events)
    every = rows_and_gaps(timeline, np.arange(len(timeline.piece_events) - 1))
    return Batch(timeline, start_memory(dynamics, timeline), *every, sampling)


def _mean_trend(trend: Tensor, knots: Floats, moments: Moments, kind: Ints | slice) -> Tensor:
    """The trend averaged over each moment, for one type each or for every type."""
    first, last = (
        np.searchsorted(knots[1:], moments.time + share * moments.span, side="right")
        for share in (1e-9, 1 - 1e-9)
    )
    mean, wide = trend[kind, first], np.flatnonzero(last > first)
    if len(wide) == 0:
        return mean
    before = torch.nn.functional.pad(
        (trend[:, :-1] * torch.from_numpy(np.diff(knots))).cumsum(1), (1, 0)
    )
    kind = kind if isinstance(kind, slice) else kind[wide]
    start = moments.time[wide]
    span = moments.span[wide]
    low, high = (
        before[kind, step] + trend[kind, step] * torch.from_numpy(time - knots[step])
        for step, time in ((first[wide], start), (last[wide], start + span))
    )
    return mean.index_copy(-1, torch.from_numpy(wide), (high - low) / torch.from_numpy(span))


class _SpanMeans(torch.autograd.Function):
    """`span_means`, with its gradient in the trend and in the rhythm's table."""

    @staticmethod
    def forward(ctx: Any, rhythm: Rhythm, knots: Floats, spans: Spans, *values: Tensor) -> Tensor:
        trend, table = map(as_array, values)
        ctx.saved = with_table(rhythm, table), knots, trend, spans
        return torch.from_numpy(span_means(*ctx.saved))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        rhythm, knots, trend, spans = ctx.saved
        slopes = span_slopes(rhythm, knots, trend, spans, as_array(upstream))
        return None, None, None, *map(torch.from_numpy, slopes)


class MochaProcess(PointProcess):
    """The multi-order process. Its values are those of a `PointProcess`.

    In a dynamic model, `log_prob` is an unbiased estimate.

    Parameters
    ----------
    events : Events
    knots : numpy.ndarray
        The starts of the trend's steps.
    candidates : numpy.ndarray
        The ``[source, target]`` pairs that may have an edge.
    dynamics : Dynamics
    background, trend : torch.Tensor
        ``[sequence, type]`` rates, and their ``[type, step]`` shape.
    batch : Batch
        The part of ``events`` that `log_prob` scores.
    rhythm : torch.Tensor, optional
        ``[type, phase]``, for the ``periodic`` of a resolved model.
    """

    def __init__(
        self,
        events: Events,
        knots: Floats,
        candidates: np.ndarray,
        dynamics: Dynamics,
        background: Tensor,
        trend: Tensor,
        batch: Batch,
        rhythm: Tensor | None = None,
        periodic: tuple = (),
    ) -> None:
        source, target = np.nonzero(candidates)
        super().__init__(events, knots, source, target, (len(events.sequences),), (), periodic)
        self.dynamics, self.batch = dynamics, batch
        self.background = background.reshape(-1, len(candidates)).expand(*self.batch_shape, -1)
        self.trend = trend.reshape(len(candidates), -1)
        self.rhythm = (
            rhythm.reshape(len(candidates), -1) if periodic and rhythm is not None else None
        )

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> Self:  # type: ignore[override]
        """The process itself, which takes no more batch dimensions."""
        if torch.Size(batch_shape).numel() != self.batch_shape.numel():
            raise ValueError("Mocha takes one draw at a time, so do not vectorise its particles.")
        return self

    def log_prob(self, value: Tensor | None = None) -> Tensor:
        """Each sequence's log-likelihood for ``value``, by default the observed events."""
        return self.terms(value)[0]

    def terms(self, value: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`log_prob`, and the log rate at each scored event of the batch."""
        events, batch = self._events_of(value), self.batch
        if events is not self.events:
            batch = whole_batch(events, self.dynamics, batch.sampling)
        timeline, rows = batch.timeline, batch.rows
        excited, integral = passes.excitation(self.dynamics, *batch[:5])
        scored = np.flatnonzero(timeline.scored[rows])
        at, kind = timeline.events.take(rows[scored]), timeline.type[rows[scored]]
        background = self.background[at.sequence, kind] * self._mean_shape(at, kind)
        log_rates = (background + excited.cpu()[scored]).log()
        over = timeline.gaps.moments.take(batch.gaps)
        time = torch.from_numpy(timeline.gaps.observed[:, batch.gaps] * over.span)
        own = self.background.index_select(0, torch.from_numpy(over.sequence)).T
        expected = (time * self._mean_shape(over, slice(None)) * own).sum(0)
        total = (-integral.cpu()).index_add(0, torch.from_numpy(at.sequence), log_rates)
        return total.index_add(0, torch.from_numpy(over.sequence), -expected), log_rates

    def _mean_shape(self, moments: Moments, kind: Ints | slice) -> Tensor:
        """`_mean_trend`, of the trend times any rhythm."""
        if self.rhythm is None:
            return _mean_trend(self.trend, self.knots, moments, kind)
        clock, every = self.streams().rhythm, isinstance(kind, slice)
        kinds = np.arange(len(self.trend))[:, None] if isinstance(kind, slice) else kind
        spans = make_spans(kinds, moments.sequence, moments.time, moments.span)
        table = self.rhythm[:, clock.phases].prod(1)
        means = _SpanMeans.apply(clock, self.knots, spans, self.trend, table)
        return means.view(len(self.trend), len(moments.time)) if every else means

    def sampled_weights(self, count: int) -> tuple[Tensor, int]:
        """``[time, source, target]`` scorer's factors at some of the batch's scored events.

        Also returns the number of events from which they were drawn, evenly.
        """
        timeline, memory, rows = self.batch[:3]
        rows = rows[timeline.scored[rows]]
        count = min(count, len(rows))
        chosen = (np.arange(count) + self.batch.sampling.rng.random()) * len(rows) / max(count, 1)
        moments = timeline.events.take(rows[chosen.astype(np.int64)])
        return view(self.dynamics, timeline, memory, moments).weight.permute(2, 0, 1), len(rows)

    def _draw(self, rng: np.random.Generator, plan: Plan) -> Drawn:
        events, strengths = self.events, self.dynamics.strength[..., None]
        past = recall(self.dynamics, timeline_of(events), events.time, events.offsets)
        rhythm = with_heights(
            rhythm_of(self.periodic, events), None if self.rhythm is None else as_array(self.rhythm)
        )
        background = make_background(self.knots, as_array(self.trend)[None], rhythm)
        return thin(
            rng, past, strengths, background, plan, as_array(self.background)[:, None], True
        )
