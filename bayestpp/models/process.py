"""The delayed Hawkes process as a Pyro distribution, over the compiled likelihood."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from bayestpp.data import Events
from bayestpp.models.point_process import PointProcess
from bayestpp.models.truncated import as_array
from bayestpp.numerics import likelihood, profile, trend
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.prediction.background import make_background
from bayestpp.numerics.prediction.cascade import cascade
from bayestpp.numerics.prediction.pending import make_links
from bayestpp.numerics.prediction.plan import Drawn, Plan
from bayestpp.numerics.rhythm import with_table
from bayestpp.numerics.streams import Streams, period_source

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
    lag_shift: Tensor = torch.zeros(0, 0)
    """``[P, shift]``: the logs of the factors by which covariates and periods multiply ``lag``."""
    rhythm: Tensor = torch.zeros(0, 0)
    """``[D, phase]``."""


_EVENT_DIMS = Parameters(1, 1, 1, 1, 1, 1, 2, 2, 2)  # type: ignore[arg-type]


def has_jumps(tick: Floats, source: Ints, target: Ints, width: Floats | float) -> np.ndarray:
    """For each edge, whether the likelihood is discontinuous in its lag."""
    return (width == 0) & (tick[source] == 0) & (tick[target] == 0)


class _LogLikelihood(torch.autograd.Function):
    """Each sequence's log-likelihood; the arguments after the pairs are the compiled layout's."""

    @staticmethod
    def forward(ctx: Any, streams: Streams, source: Ints, target: Ints, *values: Tensor) -> Tensor:
        *by_edge, level, shape, table = map(as_array, values)
        edges = likelihood.Edges(source, target, *by_edge)
        streams = streams._replace(rhythm=with_table(streams.rhythm, table))
        if not any(ctx.needs_input_grad):
            return torch.from_numpy(likelihood.log_likelihood(streams, edges, level, shape))
        result, gradient = likelihood.log_likelihood_and_gradient(streams, edges, level, shape)
        ctx.saved = streams, edges, level, shape, gradient
        return torch.from_numpy(result)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        streams, edges, level, shape, gradient = ctx.saved
        *_, needs_lag, _, _, needs_trend, needs_rhythm = ctx.needs_input_grad
        if needs_lag and has_jumps(streams.tick, edges.source, edges.target, edges.width).any():
            raise ValueError(SHARP_LAG_MESSAGE)
        weight = as_array(upstream)
        branching, decay, lag, width = np.einsum("kes,s->ke", gradient.edges, weight)
        lag = gradient.edges[2] * weight if edges.lag.shape[1] > 1 else lag[:, None]
        by_shape = np.zeros_like(shape), np.zeros_like(streams.rhythm.table)
        if needs_trend or needs_rhythm:
            by_shape = trend.shape_gradient(streams, shape, level * weight, gradient.inverse_rate)
        slopes = branching, decay, lag, width, gradient.background * weight / level, *by_shape
        return None, None, None, *map(torch.from_numpy, slopes)


class HawkesProcess(PointProcess):
    """The delayed Hawkes process. Its values are those of a `PointProcess`.

    Parameters
    ----------
    events : Events
        Its own scored events are `observed`.
    knots : numpy.ndarray
        The starts of the trend's steps.
    source, target : numpy.ndarray
        Type indices of the candidate pairs.
    parameters : Parameters
    lag_by, periodic : tuple
        Those of a resolved model.
    """

    def __init__(
        self,
        events: Events,
        knots: Floats,
        source: Ints,
        target: Ints,
        parameters: Parameters,
        lag_by: tuple = (),
        periodic: tuple = (),
    ) -> None:
        self.parameters = parameters
        shapes = [
            value.shape[: value.dim() - dims]
            for value, dims in zip(parameters, _EVENT_DIMS, strict=True)
        ]
        batch_shape = torch.broadcast_shapes((len(events.sequences),), *shapes)
        super().__init__(events, knots, source, target, batch_shape, lag_by, periodic)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> Self:  # type: ignore[override]
        """The same process with more batch dimensions."""
        new = self._with(self.parameters)
        new._batch_shape = torch.Size(batch_shape)
        return new

    def log_prob(self, value: Tensor | None = None) -> Tensor:
        """Each sequence's log-likelihood for ``value``, by default the observed events."""
        streams = self.streams(value)
        draws = [
            _LogLikelihood.apply(streams, *self._arguments(index), self._rhythm_table(index))
            for index in np.ndindex(self.batch_shape[:-1])
        ]
        return torch.stack(draws).reshape(self.batch_shape)

    def _draw(self, rng: np.random.Generator, plan: Plan) -> Drawn:
        index = (0,) * (len(self.batch_shape) - 1)
        source, target, *values = self._arguments(index)
        *by_edge, level, shape = map(as_array, values)
        streams = self._streams_at(index)
        links = make_links(streams, [likelihood.Edges(source, target, *by_edge)])
        background, level = (
            make_background(self.knots, shape[None], streams.rhythm),
            level.T[:, None].copy(),
        )
        return cascade(rng, streams, links, background, plan, level, np.empty((0, 0)), True)

    def without_lag_gradient(self) -> Self:
        """The same process, with no gradient flowing to its lags."""
        lag, shift = self.parameters.lag.detach(), self.parameters.lag_shift.detach()
        return self._with(self.parameters._replace(lag=lag, lag_shift=shift))

    def log_factors(self, shift: Tensor) -> Tensor:
        """``[pair, sequence]``: what the covariates add to the log lag, for ``[pair, shift]``."""
        design = self.streams().design
        return (shift[:, design.column] * torch.from_numpy(design.value)).sum(-1)

    def rest(self) -> profile.Rest:
        """What the lag profile of any candidate pair needs. Pairs that are off have one too."""
        source, target, *values = self._arguments((), every=True)
        *by_edge, level, shape = map(as_array, values)
        edges, on = likelihood.Edges(source, target, *by_edge), as_array(self.parameters.edge) > 0
        factors = np.ones((len(source), 1))
        if self.lag_by:
            factors = as_array(self.log_factors(self.parameters.lag_shift).exp())
        return profile.Rest(self._streams_at(()), edges, on, level, shape, factors)

    def _with(self, parameters: Parameters) -> Self:
        pairs = self.source, self.target
        return type(self)(self.events, self.knots, *pairs, parameters, self.lag_by, self.periodic)

    def _element(self, value: Tensor, dims: int, index: tuple[int, ...]) -> Tensor:
        value = value[(None,) * (len(self.batch_shape) + dims - value.dim())]
        return value[
            tuple(min(i, size - 1) for i, size in zip(index, value.shape, strict=False))
        ].double()

    def _rhythm_table(self, index: tuple[int, ...]) -> Tensor:
        if not self.periodic:
            return torch.zeros(0, 0, dtype=torch.float64)
        return self._element(self.parameters.rhythm, 2, index)[0][
            :, self.streams().rhythm.phases
        ].prod(1)

    def _streams_at(self, index: tuple[int, ...]) -> Streams:
        """The layout with one batch element's rhythm."""
        streams = self.streams()
        return streams._replace(
            rhythm=with_table(streams.rhythm, as_array(self._rhythm_table(index)))
        )

    def _arguments(self, index: tuple[int, ...], every: bool = False) -> tuple[Any, ...]:
        """One batch element's live edges, or ``every`` pair, as the compiled passes take them."""
        values = Parameters(*map(self._element, self.parameters, _EVENT_DIMS, repeat(index)))  # type: ignore[arg-type]
        edge = torch.ones_like(values.edge[0]) if every else values.edge[0]
        live = np.flatnonzero(as_array(edge))
        source, lag = self.source[live], values.lag[:, live].T
        if self.lag_by:
            streams, shift = self.streams(), values.lag_shift[0, live]
            design, lag = streams.design, lag * self.log_factors(shift).exp()
            if len(design.periods):  # As in `likelihood.shifted`.
                period, row = np.indices((len(design.periods), len(live))).reshape(2, -1)
                source, live = period_source(streams, source[row], period), live[row]
                lag = lag[row] * shift[row, design.periods[period], None].exp()
        return (
            source,
            self.target[live],
            (edge * values.branching[0])[live],
            values.decay[0, live],
            lag,
            values.onset_width[0, live],
            values.background.T.expand(-1, self.batch_shape[-1]),
            values.trend[0],
        )
