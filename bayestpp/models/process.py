"""The delayed Hawkes process as a Pyro distribution, over the compiled likelihood."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from bayestpp.data import Events
from bayestpp.data.grids import offsets_from_sizes
from bayestpp.models.layout import streams_of
from bayestpp.models.truncated import as_array
from bayestpp.numerics import likelihood, profile, simulate, trend
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.streams import Streams

MAX_EVENTS = 20_000_000

SHARP_LAG_MESSAGE = (
    "With a sharp onset on exact times the likelihood falls by jumps as a lag grows, and a "
    "gradient cannot see them, so it would point the wrong way. Use onset='smooth', give the "
    "clock's resolution, or fit with method='mcmc' or 'svi', whose ProfileELBO sees the jumps."
)


class Parameters(NamedTuple):
    """The process's values, for P candidate pairs, D types and K steps.

    Each may have leading batch dimensions, the last of which is the sequence. Only ``lag`` and
    ``background`` may differ between sequences.
    """

    edge: Tensor
    """``[P]``, 0 or 1. A pair with 0 costs nothing."""
    branching: Tensor
    decay: Tensor
    lag: Tensor
    onset_width: Tensor
    background: Tensor
    """``[D]``: the baseline times the sequence's level."""
    trend: Tensor
    """``[D, K]``."""


_EVENT_DIMS = Parameters(1, 1, 1, 1, 1, 1, 2)  # type: ignore[arg-type]


def has_jumps(tick: Floats, source: Ints, target: Ints, width: Floats | float) -> np.ndarray:
    """For each edge, whether the likelihood is discontinuous in its lag."""
    return (width == 0) & (tick[source] == 0) & (tick[target] == 0)


class _LogLikelihood(torch.autograd.Function):
    """Each sequence's log-likelihood; the arguments after the pairs are the compiled layout's."""

    @staticmethod
    def forward(ctx: Any, streams: Streams, source: Ints, target: Ints, *values: Tensor) -> Tensor:
        *by_edge, level, shape = map(as_array, values)
        edges = likelihood.Edges(source, target, *by_edge)
        if not any(ctx.needs_input_grad):
            return torch.from_numpy(likelihood.log_likelihood(streams, edges, level, shape))
        result, gradient = likelihood.log_likelihood_and_gradient(streams, edges, level, shape)
        ctx.saved = streams, edges, level, shape, gradient
        return torch.from_numpy(result)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        streams, edges, level, shape, gradient = ctx.saved
        *_, needs_lag, _, _, needs_trend = ctx.needs_input_grad
        if needs_lag and has_jumps(streams.tick, edges.source, edges.target, edges.width).any():
            raise ValueError(SHARP_LAG_MESSAGE)
        weight = as_array(upstream)
        branching, decay, lag, width = np.einsum("kes,s->ke", gradient.edges, weight)
        lag = gradient.edges[2] * weight if edges.lag.shape[1] > 1 else lag[:, None]
        by_trend = np.zeros_like(shape)
        if needs_trend:
            trend.trend_gradient(
                streams, level * weight, gradient.inverse_rate, by_trend, np.empty(shape.shape[1])
            )
        slopes = branching, decay, lag, width, gradient.background * weight / level, by_trend
        return None, None, None, *map(torch.from_numpy, slopes)


class HawkesProcess(dist.TorchDistribution):
    """The law of the scored events, given the windows, clocks and history of ``events``.

    A value is one table for all sequences, with a row of sequence index, time and type index for
    each event. `log_prob` has one entry per sequence.

    Parameters
    ----------
    events : Events
        Its own scored events are `observed`.
    knots : numpy.ndarray
        The starts of the trend's steps.
    source, target : numpy.ndarray
        Type indices of the candidate pairs.
    parameters : Parameters
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012
    support = constraints.independent(constraints.real, 2)

    def __init__(
        self, events: Events, knots: Floats, source: Ints, target: Ints, parameters: Parameters
    ) -> None:
        self.events, self.knots, self.source, self.target = events, knots, source, target
        self.parameters = parameters
        shapes = [
            value.shape[: value.dim() - dims]
            for value, dims in zip(parameters, _EVENT_DIMS, strict=True)
        ]
        batch_shape = torch.broadcast_shapes((len(events.sequences),), *shapes)
        event_shape = torch.Size([int(np.count_nonzero(events.scored)), 3])
        super().__init__(batch_shape, event_shape, validate_args=False)

    @cached_property
    def observed(self) -> Tensor:
        """The scored events as a value of this distribution."""
        return torch.from_numpy(_table(self.events.time, self.events.offsets)[self.events.scored])

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> Self:
        """The same process with more batch dimensions."""
        new = type(self)(self.events, self.knots, self.source, self.target, self.parameters)
        new._batch_shape = torch.Size(batch_shape)
        new.observed = self.observed
        return new

    def log_prob(self, value: Tensor | None = None) -> Tensor:
        """Each sequence's log-likelihood for ``value``, by default the observed events."""
        known = value is None or value is self.observed or torch.equal(value, self.observed)
        streams = streams_of(self.events if known else self._with_events(value), self.knots)  # type: ignore[arg-type]
        draws = [
            _LogLikelihood.apply(streams, *self._arguments(index))
            for index in np.ndindex(self.batch_shape[:-1])
        ]
        return torch.stack(draws).reshape(self.batch_shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw one table of events, recorded on each type's clock."""
        if torch.Size([*sample_shape, *self.batch_shape[:-1]]).numel() > 1:
            raise ValueError("Each draw has its own number of events, so draw them one at a time.")
        events = self.events
        source, target, *values = self._arguments((0,) * (len(self.batch_shape) - 1))
        *by_edge, level, shape = map(as_array, values)
        past = _table(events.time, events.offsets)[~events.scored]
        past = past[np.argsort(past[:, 0], kind="stable")]
        past_types = past[:, 2].astype(np.int64)
        history = (
            past[:, 1] + events.resolution[past_types] / 2,
            past_types,
            np.searchsorted(past[:, 0], np.arange(len(events.sequences) + 1)),
        )
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        edges = likelihood.Edges(source, target, *by_edge)
        time, offsets = simulate.simulate(
            rng, edges, level, self.knots, shape, events.duration, MAX_EVENTS, history
        )
        time = simulate.floor_to_ticks(time, offsets, events.resolution, events.phase)
        return torch.from_numpy(_table(time, offsets)[time >= 0])

    def without_lag_gradient(self) -> Self:
        """The same process, with no gradient flowing to its lags."""
        parameters = self.parameters._replace(lag=self.parameters.lag.detach())
        return type(self)(self.events, self.knots, self.source, self.target, parameters)

    def rest(self) -> profile.Rest:
        """What the lag profile of any candidate pair needs. Pairs that are off have one too."""
        source, target, *values = self._arguments((), every=True)
        *by_edge, level, shape = map(as_array, values)
        edges, on = likelihood.Edges(source, target, *by_edge), as_array(self.parameters.edge) > 0
        return profile.Rest(streams_of(self.events, self.knots), edges, on, level, shape)

    def _arguments(self, index: tuple[int, ...], every: bool = False) -> tuple[Any, ...]:
        """One batch element's live edges, or ``every`` pair, as the compiled passes take them."""

        def element(value: Tensor, dims: int) -> Tensor:
            value = value[(None,) * (len(self.batch_shape) + dims - value.dim())]
            return value[
                tuple(min(i, size - 1) for i, size in zip(index, value.shape, strict=False))
            ].double()

        values = Parameters(*map(element, self.parameters, _EVENT_DIMS))  # type: ignore[arg-type]
        edge = torch.ones_like(values.edge[0]) if every else values.edge[0]
        live = np.flatnonzero(as_array(edge))
        return (
            self.source[live],
            self.target[live],
            (edge * values.branching[0])[live],
            values.decay[0, live],
            values.lag[:, live].T,
            values.onset_width[0, live],
            values.background.T.expand(-1, self.batch_shape[-1]),
            values.trend[0],
        )

    def _with_events(self, value: Tensor) -> Events:
        events = self.events
        past = _table(events.time, events.offsets)[~events.scored]
        table = np.concatenate([past, as_array(value)])
        order = np.lexsort((table[:, 1], table[:, 0], table[:, 2]))
        sizes = np.zeros(events.phase.shape, dtype=np.int64)
        np.add.at(sizes, (table[:, 2].astype(int), table[:, 0].astype(int)), 1)
        return replace(
            events,
            time=table[order, 1],
            offsets=offsets_from_sizes(sizes),
            scored=order >= len(past),
        )


def _table(time: Floats, offsets: Ints) -> Floats:
    sizes = np.diff(offsets)
    type_index, sequence = (
        np.repeat(index.ravel(), sizes.ravel()) for index in np.indices(sizes.shape)
    )
    return np.column_stack([sequence, time, type_index])
