"""A Transformer over events, whose attention is local so that memory stays linear."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bayestpp.numerics.ragged import cells_of
from bayestpp.numerics.streams import Streams

WIDTH, _HEADS, _LAYERS, _BLOCK = 16, 2, 2, 32
EMBEDDINGS = ("time", "type")


class _Layer(nn.Module):
    """Attention within blocks of neighbouring events, then a feed-forward network."""

    def __init__(self, offset: int) -> None:
        super().__init__()
        self._offset = offset
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, states: Tensor, sequence: Tensor, rank: Tensor) -> Tensor:
        # Each sequence starts a block of its own, so its states do not depend on its neighbours.
        blocks = (torch.bincount(sequence) + self._offset + _BLOCK - 1) // _BLOCK
        slot = (blocks.cumsum(0) - blocks)[sequence] * _BLOCK + self._offset + rank
        size = int(blocks.sum()) * _BLOCK
        padded = states.new_zeros(size, 3 * WIDTH).index_copy(0, slot, self.project(states))
        query, key, value = padded.view(-1, _BLOCK, 3, _HEADS, WIDTH // _HEADS).permute(
            2, 0, 3, 1, 4
        )
        bias = states.new_full((size,), -1e4).index_fill(0, slot, 0.0).view(-1, 1, 1, _BLOCK)
        attended = nn.functional.scaled_dot_product_attention(query, key, value, bias)
        states = states + self.mix(
            attended.transpose(1, 2).reshape(size, WIDTH).index_select(0, slot)
        )
        return states + self.feed(states)


class States(NamedTuple):
    """A state for each row of ``Streams.cause_time``, with the row's type and sequence."""

    states: Tensor
    label: Tensor
    sequence: Tensor


class EventTransformer(nn.Module):
    """Embeds each event's time by sinusoids and its type by a table, as the paper does."""

    def __init__(self, types: int, time_scale: float, embeddings: tuple[str, ...]) -> None:
        super().__init__()
        self._embeddings = embeddings
        self._frequencies = 1 / (time_scale * np.geomspace(1, 1e3, WIDTH // 4))
        self.by_type = nn.Embedding(types, WIDTH // 2)
        self.layers = nn.ModuleList(_Layer(layer % 2 * _BLOCK // 2) for layer in range(_LAYERS))

    def forward(self, streams: Streams) -> States:
        """Encode all events, history included."""
        sizes = np.diff(streams.cause_offsets)
        label, sequence = cells_of(streams.cause_offsets)
        time = streams.cause_time[: len(label)]
        order = np.lexsort((time, sequence))
        lengths = sizes.sum(axis=0)
        rank = np.arange(len(order)) - np.repeat(lengths.cumsum() - lengths, lengths)
        angle = time[order, None] * self._frequencies  # In float64, which long windows need.
        waves = np.concatenate([np.sin(angle), np.cos(angle)], axis=1).astype(np.float32)
        arrays = waves, label, sequence, order, rank
        by_time, labels, sequences, ordered, ranks = (
            torch.from_numpy(x).to(self.by_type.weight.device) for x in arrays
        )
        parts = (
            by_time * ("time" in self._embeddings),
            self.by_type(labels[ordered]) * ("type" in self._embeddings),
        )
        states = torch.cat(parts, dim=1)
        for layer in self.layers if len(order) else ():
            states = layer(states, sequences[ordered], ranks)
        return States(torch.empty_like(states).index_copy(0, ordered, states), labels, sequences)
