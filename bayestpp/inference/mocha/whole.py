"""The chain over MOCHA's graph when ranks share the sequences.

The leader runs it on all the sequences, given the rates that the ranks gather there. Each rank's
own chain never moves by itself: it mirrors the leader's, for the steps of training to read.
"""

from collections.abc import Callable

import numpy as np

from bayestpp.inference import shares
from bayestpp.inference.carried import capture, restore
from bayestpp.inference.mocha.chain import Given, GraphChain
from bayestpp.inference.ranks import Ranks
from bayestpp.models.mocha.mocha import Mocha

_COMMON = ("edge", "values", "log_trend", "trend")
_BY_SEQUENCE = ("activity", "own_level", "level")


class Whole:
    """A rank's ``own`` chain, and on the leader the ``chain`` that moves. Alone, they are one."""

    def __init__(self, ranks: Ranks, own: GraphChain, chain: GraphChain) -> None:
        self._ranks, self._own, self.chain = ranks, own, chain
        self.CARRIED = () if chain is own else ("chain",)
        self._offsets = ranks.gather(own.streams.effect_offsets)
        self._ends = np.cumsum([offsets.shape[1] - 1 for offsets in self._offsets])[:-1]
        if ranks.size > 1:  # Each chain drew its own first values.
            values = ranks.lead(lambda: own.state.values)
            for each in (own, chain):
                each.state.values[:] = values
                each.place_all()

    def load(self, model: Mocha, given: Given) -> None:
        """Take this rank's rates and sampled weights, and the masses and prices of all."""
        self._own.load(model, given)
        if self._ranks.size == 1:
            return
        if parts := self._ranks.gather(given):
            rate = shares.interleave([part.rate for part in parts], self._offsets)
            weights = np.concatenate([part.weights for part in parts])
            for name in ("edge", "values"):
                getattr(self.chain.state, name)[:] = getattr(self._own.state, name)
            self.chain.load(model, given._replace(rate=rate, weights=weights))
        self._own.costs.hint[:] = self._ranks.lead(lambda: self.chain.costs.hint)

    def run[Result](self, task: Callable[[GraphChain], Result]) -> Result:
        """Let a task move the chain. Every rank gets its result, and the chain's new position."""
        if self._ranks.size == 1:
            return task(self.chain)
        state, own = self.chain.state, self._own
        result, common, rhythms = self._ranks.lead(
            lambda: (
                task(self.chain),
                {name: getattr(state, name) for name in _COMMON},
                capture(self.chain.rhythms),
            )
        )
        common |= {name: self.deal(getattr(state, name), -1) for name in _BY_SEQUENCE}
        for name, values in common.items():
            getattr(own.state, name)[:] = values
        restore(own.rhythms, rhythms)
        own.resumed()
        return result

    def deal(self, values: np.ndarray | None, axis: int) -> np.ndarray:
        """This rank's part of the leader's array, whose ``axis`` runs over all the sequences."""
        parts = [] if values is None or self._ranks.rank else np.split(values, self._ends, axis)
        return self._ranks.deal(parts)
