"""Networks that read a sequence and return the law of its lags."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bayestpp.data import Events
from bayestpp.inference.draws import Pair
from bayestpp.inference.variational.sequence_guides import family_law
from bayestpp.inference.variational.transformer import WIDTH, EventTransformer, States
from bayestpp.models.lag_laws import FAMILY_LAWS, FamilyLaw, GridLags, LagLaw
from bayestpp.models.layout import streams_of
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.pairs import cause_runs
from bayestpp.numerics.streams import Streams

CELLS = 48
_TAIL_BINS, _CHANNELS, _HIDDEN = 24, 3, 8
_MOST_CAUSES = 32  # Per effect. Where there are more, an even sample of them stands in.
_CHUNK = 50_000  # Events to encode at once outside training.


class EdgeSketch(NamedTuple):
    """Rough values for the E edges that an encoder covers, which set its scales."""

    source: Ints
    target: Ints
    population: FamilyLaw
    decay: Floats
    height: Floats
    """The kernel's peak over the rate that is usual at the target's events."""
    knots: Floats


class Encoder(nn.Module):
    """What both encoders share: the Transformer, the grid of cells, and the guide's family."""

    def __init__(
        self, sketch: EdgeSketch, types: int, family: str, embeddings: tuple[str, ...]
    ) -> None:
        super().__init__()
        self.sketch, self._family, self.population = sketch, family, sketch.population
        self.transformer = EventTransformer(types, sketch.population.max_lag / 12, embeddings)
        low, high = sketch.population.icdf(torch.tensor([[3e-5], [1 - 3e-5]], dtype=torch.float64))
        self._bounds = torch.lerp(
            low[:, None], high[:, None], torch.linspace(0, 1, CELLS + 1, dtype=torch.float64)
        )

    def forward(self, events: Events, _batch: Tensor | None = None) -> LagLaw:
        """The ``[sequence, edge]`` law of the lags."""
        streams = streams_of(events, self.sketch.knots)
        return self._law(streams, self.transformer(streams))

    @torch.no_grad()
    def lag_masses(self, events: Events, bounds: dict[Pair, Floats]) -> dict[Pair, Floats]:
        """For each pair, the ``[sequence, cell]`` probability of the lag."""
        pairs = list(zip(self.sketch.source.tolist(), self.sketch.target.tolist(), strict=True))
        some = next(iter(bounds.values()))
        inner = torch.from_numpy(
            np.array([bounds.get(pair, some)[1:-1] for pair in pairs]).T[:, None]
        )
        chunks = np.array_split(
            np.arange(len(events.sequences)), min(1 + len(events) // _CHUNK, len(events.sequences))
        )
        below = torch.cat([self(events.take(chunk)).cdf(inner) for chunk in chunks], dim=1).numpy()
        mass = np.maximum(np.diff(below, axis=0, prepend=0.0, append=1.0), 0.0)
        return {pair: mass[..., pairs.index(pair)].T for pair in bounds}

    def _law(self, streams: Streams, states: States) -> LagLaw:
        raise NotImplementedError

    def _tilted(self, logits: Tensor) -> GridLags:
        """The population's law, with each cell's mass multiplied by ``exp(logits)``."""
        centres = (self._bounds[:, 1:] + self._bounds[:, :-1]).T / 2
        return GridLags(self._bounds, logits.cpu().double() + self.population.log_prob(centres).T)


class PaperEncoder(Encoder):
    """Pools the states by type, and reads each edge's law from its two types' pools."""

    def __init__(
        self, sketch: EdgeSketch, types: int, family: str, embeddings: tuple[str, ...]
    ) -> None:
        super().__init__(sketch, types, family, embeddings)
        last = nn.Linear(2 * WIDTH, CELLS if family == "grid" else 2)
        nn.init.zeros_(last.weight)
        self.head = nn.Sequential(nn.Linear(3 * WIDTH, 2 * WIDTH), nn.ReLU(), last)
        self.by_edge = nn.Parameter(torch.zeros(len(sketch.source), last.out_features))

    def _law(self, streams: Streams, states: States) -> LagLaw:
        types, sequences = streams.phase.shape
        cell = states.sequence * types + states.label
        sums = states.states.new_zeros(sequences * types, WIDTH).index_add(0, cell, states.states)
        pools = (sums / torch.bincount(cell, minlength=len(sums)).clamp(min=1)[:, None]).view(
            sequences, types, WIDTH
        )
        source, target = pools[:, self.sketch.source], pools[:, self.sketch.target]
        output = self.head(torch.cat([source, target, source * target], dim=-1)) + self.by_edge
        if self._family == "grid":
            return self._tilted(output)
        return family_law(self._family, self.sketch.population, *output.cpu().double().unbind(-1))


class GapEncoder(Encoder):
    """Lets the states weigh a histogram of each edge's gaps, and convolves that into logits.

    A pair of events supports every lag a little below its gap, so the log-likelihood is close to
    such a convolution. Its filter starts at the shape that one lone pair would give.
    """

    lone: Tensor
    offsets: Tensor

    def __init__(
        self, sketch: EdgeSketch, types: int, family: str, embeddings: tuple[str, ...]
    ) -> None:
        super().__init__(sketch, types, family, embeddings)
        edges, bins = len(sketch.source), CELLS + _TAIL_BINS
        self._step = (self._bounds[:, 1] - self._bounds[:, 0]).numpy()
        age = (np.arange(1 - CELLS, bins) * self._step[:, None]).clip(min=0)
        lone = np.log1p(sketch.height[:, None] * np.exp(-sketch.decay[:, None] * age))
        lone[:, : CELLS - 1], lone[:, CELLS - 1] = 0.0, lone[:, CELLS - 1] / 2
        self.register_buffer(
            "lone", torch.from_numpy(lone).float()[:, None].expand(-1, _CHANNELS, -1) / _CHANNELS
        )
        self.register_buffer(
            "offsets", torch.arange(bins)[:, None] - torch.arange(CELLS) + CELLS - 1
        )
        self.filters = nn.Parameter(torch.zeros(edges, _CHANNELS, CELLS - 1 + bins))
        self.of_effect, self.of_cause = nn.Linear(WIDTH, _HIDDEN), nn.Linear(WIDTH, _HIDDEN)
        self.of_pair, self.by_edge = nn.Linear(4, _HIDDEN), nn.Embedding(edges, _HIDDEN)
        self.weigh = nn.Linear(_HIDDEN, _CHANNELS)
        self.refine = nn.Sequential(
            nn.Conv1d(_CHANNELS + 1, _HIDDEN, 5, padding=2),
            nn.ReLU(),
            nn.Conv1d(_HIDDEN, 1, 3, padding=1),
        )
        for weight in (
            self.by_edge.weight,
            self.weigh.weight,
            self.weigh.bias,
            self.refine[-1].weight,
        ):
            nn.init.zeros_(weight)  # type: ignore[arg-type]

    def _law(self, streams: Streams, states: States) -> LagLaw:
        sequences, edges, bins = streams.phase.shape[1], len(self._step), CELLS + _TAIL_BINS
        edge, effect, cause, position, count, features = (
            torch.from_numpy(x).to(states.states.device) for x in self._pairs(streams)
        )
        hidden = (
            self.of_effect(states.states)[effect]
            + self.of_cause(states.states)[cause]
            + self.by_edge(edge)
            + self.of_pair(features)
        )
        weight = 2 * self.weigh(hidden.relu()).sigmoid() * count[:, None]
        cell = (states.sequence[effect] * edges + edge) * bins + position.long()
        histogram = weight.new_zeros(sequences * edges * bins, _CHANNELS).index_add(0, cell, weight)
        histogram = histogram.view(sequences, edges, bins, _CHANNELS)
        logits = torch.einsum(
            "sebc,ecbg->seg", histogram, (self.lone + 0.3 * self.filters)[..., self.offsets]
        )
        local = torch.cat(
            [histogram[:, :, :CELLS], (logits - logits.amax(-1, keepdim=True)).exp()[..., None]],
            dim=-1,
        )
        grid = self._tilted(
            logits + self.refine(local.flatten(0, 1).transpose(1, 2)).view(logits.shape)
        )
        if self._family == "grid":
            return grid
        return FAMILY_LAWS[self._family](grid.mean, grid.stddev, self.population.max_lag)

    def _pairs(self, streams: Streams) -> list[np.ndarray]:
        """For each pair in reach: its edge, its two rows, its bin, its weight and its features."""
        sketch, low, found = self.sketch, self._bounds[:, 0].numpy(), []
        for edge, (source, target) in enumerate(
            zip(sketch.source.tolist(), sketch.target.tolist(), strict=True)
        ):
            first = low[edge] + (streams.tick[source] - streams.tick[target]) / 2
            bins = CELLS + _TAIL_BINS
            start, stop = cause_runs(
                streams, source, target, first, first + bins * self._step[edge]
            )
            taken = np.minimum(stop - start, _MOST_CAUSES)
            own = np.repeat(np.arange(len(taken)), taken)
            stride = (stop - start)[own] / taken[own]
            cause = start[own] + (
                (np.arange(len(own)) - (taken.cumsum() - taken)[own]) * stride
            ).astype(np.int64)
            effect = streams.effect_offsets[target, 0] + own
            gap = streams.effect_time[effect] - streams.cause_time[cause]
            # Scored events come last in their run, so counting from its end finds them as causes.
            after = streams.effect_sequence[effect].astype(np.int64) + 1
            row = (
                effect
                + streams.cause_offsets[target, after]
                - streams.effect_offsets[target, after]
            )
            position = ((gap - first) / self._step[edge]).clip(0, bins - 1)
            count = stride * streams.effect_weight[effect] * streams.cause_weight[cause]
            found.append((np.full(len(own), edge), row, cause, position, count, gap))
        edge_of, row, cause, position, count, gap = map(np.concatenate, zip(*found, strict=True))
        # How well each pair fits the population, and how much else competes for its two events.
        age = (gap - sketch.population.mean.numpy()[edge_of]) / (
            sketch.population.stddev.numpy() + 0.5 / sketch.decay
        )[edge_of]
        claim = sketch.height[edge_of] * np.exp(-np.abs(age - 0.3))
        rivals = (np.bincount(rows, claim)[rows] - claim for rows in (row, cause))
        features = np.column_stack(
            [np.log1p(claim), *(np.log1p(np.abs(x)) for x in rivals), position % 1]
        )
        return [
            edge_of,
            row,
            cause,
            position,
            count.astype(np.float32),
            features.astype(np.float32),
        ]


ENCODERS: dict[str, type[Encoder]] = {"gaps": GapEncoder, "paper": PaperEncoder}
