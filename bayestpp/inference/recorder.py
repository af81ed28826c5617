"""A chain with its draws."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from bayestpp.inference import sites
from bayestpp.inference.carried import capture, restore
from bayestpp.inference.draws import Arrays, Pair, stack
from bayestpp.inference.interrupts import check_stop

_SEQUENCE_VALUES = 10_000_000  # Per chain, the most numbers to keep of the sequences' variables.


class Recorder:
    """Each sequence's own variables are thinned as the draws grow, to at ``most`` so many.

    Attributes
    ----------
    names : list of str
        The model's sites.
    laws : dict
        The priors of the latent ones.
    """

    CARRIED = ("chain", "chain.history", "_stacked", "own")

    def __init__(
        self, chain: Any, names: list[str], laws: Mapping[str, Any] | None = None, most: int = 200
    ) -> None:
        self.chain, self.names, self.laws = chain, names, laws or {}
        size = chain.state.level.size * (3 if chain.varying else 1)
        self._room = int(np.clip(_SEQUENCE_VALUES // size, 4, most))
        self.clear()

    @property
    def latent(self) -> list[str]:
        """The names of the latent sites."""
        return list(self.laws)

    def clear(self, first: int = 0) -> None:
        """Forget the draws so far. The next one has the index ``first``."""
        self.draws: list[Arrays] = []
        self.stats: list[Arrays] = []
        self.own: dict[int, tuple[Arrays, dict[Pair, np.ndarray]]] = {}
        self._first = first

    def run(self, sweeps: int) -> None:
        """Run some sweeps, and record those after the warm-up."""
        for _ in range(sweeps):
            self.chain.step()
            check_stop()
            if not self.chain.adapting:
                index = self._first + len(self.draws)
                own = {} if index % self.stride(index + 1) else {index: self.chain.own_values()}
                draw, stats = self.observe()
                self._add([draw], [stats], own)

    def observe(self) -> tuple[Arrays, Arrays]:
        """The population's variables at the chain's position, and the sampler's statistics."""
        stats = {"edges": self.chain.state.edge.sum()}
        return sites.posterior_values(self.chain, self.names), stats

    def stride(self, length: int) -> int:
        """The spacing of the sequences' variables among so many draws."""
        return 1 << ((length - 1) // self._room).bit_length()

    def sequel(self) -> Self:
        """A recorder to send away, which goes on from here without the draws so far."""
        other = copy.copy(self)
        other.laws = {}
        other.clear(len(self.draws))
        return other

    def report(self) -> tuple:
        """What a `sequel` has added, for `absorb`. Sweeps never change the birth proposals."""
        state = {name: part for name, part in capture(self.chain).items() if name != "births"}
        return state, self.chain.history, self.draws, self.stats, self.own

    def absorb(self, report: tuple) -> None:
        """Catch up with a `sequel`."""
        state, history, *drawn = report
        restore(self.chain, state)
        self.chain.history += history
        self._add(*drawn)

    def _add(self, draws: list[Arrays], stats: list[Arrays], own: dict) -> None:
        if own:
            stride = self.stride(max(own) + 1)
            self.own = {at: part for at, part in (self.own | own).items() if at % stride == 0}
        self.stats += stats
        self.draws += draws

    @property
    def _stacked(self) -> list[Arrays]:
        """The draws and statistics as a few large arrays, which are quick to write."""
        return [stack([part]) for part in (self.draws, self.stats)] if self.draws else []

    @_stacked.setter
    def _stacked(self, stacked: list[Arrays]) -> None:
        for part, arrays in zip((self.draws, self.stats), stacked, strict=False):
            rows = zip(*(values[0] for values in arrays.values()), strict=True)
            part[:] = [dict(zip(arrays, row, strict=True)) for row in rows]


class Recorded(NamedTuple):
    """The draws that all chains have reached."""

    posterior: Arrays
    stats: Arrays
    levels: Arrays
    lags: list[list[dict[Pair, np.ndarray]]]
    kept: np.ndarray


def common_length(recorders: Sequence[Recorder]) -> int:
    """How many draws every chain has."""
    return min(len(recorder.draws) for recorder in recorders)


def collect(recorders: Sequence[Recorder]) -> Recorded:
    """Stack the chains' draws, cut to their `common_length`."""
    length, owns = common_length(recorders), [recorder.own for recorder in recorders]
    kept = [at for at in owns[0] if at < length and all(at in own for own in owns)]
    return Recorded(
        stack([recorder.draws[:length] for recorder in recorders]),
        stack([recorder.stats[:length] for recorder in recorders]),
        stack([[own[at][0] for at in kept] for own in owns]),
        [[own[at][1] for at in kept] for own in owns],
        np.array(kept),
    )
