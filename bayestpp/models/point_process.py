"""What both models' laws share: events as the value of a Pyro distribution."""

import weakref
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from bayestpp.data import Events
from bayestpp.models.layout import streams_of
from bayestpp.models.plans import replica_plan
from bayestpp.models.truncated import as_array
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.prediction.plan import Drawn, Plan
from bayestpp.numerics.ragged import cells_of, offsets_of
from bayestpp.numerics.simulate import floor_to_ticks
from bayestpp.numerics.streams import Streams

MAX_EVENTS = 20_000_000
_OBSERVED: weakref.WeakKeyDictionary[Events, Tensor] = weakref.WeakKeyDictionary()


class PointProcess(dist.TorchDistribution):
    """The law of the scored events, given the windows, clocks and history of ``events``.

    A value is one table for all sequences, with a row of sequence index, time and type index for
    each event. ``log_prob`` has one entry per sequence.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012
    support = constraints.independent(constraints.real, 2)

    def __init__(
        self,
        events: Events,
        knots: Floats,
        source: Ints,
        target: Ints,
        batch_shape: Sequence[int],
        lag_by: tuple = (),
        periodic: tuple = (),
    ) -> None:
        self.lag_by, self.periodic = lag_by, periodic
        self.events, self.knots, self.source, self.target = events, knots, source, target
        event_shape = torch.Size([int(np.count_nonzero(events.scored)), 3])
        super().__init__(torch.Size(batch_shape), event_shape, validate_args=False)

    def streams(self, value: Tensor | None = None) -> Streams:
        """The layout of ``value``, by default the observed events, with any rhythm flat."""
        return streams_of(self._events_of(value), self.knots, self.lag_by, self.periodic)

    @property
    def observed(self) -> Tensor:
        """The scored events as a value of this distribution."""
        events = self.events
        if events not in _OBSERVED:
            _OBSERVED[events] = torch.from_numpy(_table(events.time, events.offsets)[events.scored])
        return _OBSERVED[events]

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw one table of events, recorded on each type's clock."""
        if torch.Size([*sample_shape, *self.batch_shape[:-1]]).numel() > 1:
            raise ValueError("Each draw has its own number of events, so draw them one at a time.")
        time, offsets = self.simulate(np.random.default_rng(int(torch.randint(2**62, ()))))
        time = floor_to_ticks(time, offsets, self.events.resolution, self.events.phase)
        return torch.from_numpy(_table(time, offsets)[time >= 0])

    def simulate(
        self, rng: np.random.Generator, max_events: int = MAX_EVENTS
    ) -> tuple[Floats, Ints]:
        """True times by type and sequence, and their offsets, given the unscored events."""
        sequence, time, kind, cut_off = self._draw(rng, replica_plan(self.events, max_events))
        if cut_off.any():
            raise ValueError(
                f"The simulation was stopped, since it would pass max_events={max_events:,}. "
                "Feedback with a branching of 1 or more explodes, and sooner with higher orders. "
                "Lower it, shorten the windows, or raise max_events."
            )
        offsets = offsets_of(kind, sequence, self.events.phase.shape)
        return time[np.argsort(kind, kind="stable")], offsets

    def _draw(self, rng: np.random.Generator, plan: Plan) -> Drawn:
        """One future from each origin. It stops altogether at the plan's most events."""
        raise NotImplementedError

    def _events_of(self, value: Tensor | None) -> Events:
        """The events with ``value`` in place of the scored ones."""
        if value is None or value is self.observed or torch.equal(value, self.observed):
            return self.events
        events = self.events
        past = _table(events.time, events.offsets)[~events.scored]
        table = np.concatenate([past, as_array(value)])
        order = np.lexsort((table[:, 1], table[:, 0], table[:, 2]))
        kind, sequence = table[:, 2].astype(np.int64), table[:, 0].astype(np.int64)
        offsets = offsets_of(kind, sequence, events.phase.shape)
        return replace(events, time=table[order, 1], offsets=offsets)


def _table(time: Floats, offsets: Ints) -> Floats:
    kind, sequence = cells_of(offsets)
    return np.column_stack([sequence, time, kind])
