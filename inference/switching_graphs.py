"""Random DAGs with higher-order effects and edges that switch, simulated apart from `Mocha`.

This is a cluster process, and shares no code or kernel with the model. An event has children along
each open edge. Its *depth* is the length of its chain of ancestors, and some edges give more
children to events of depth 1 (a second-order effect) or 2 (third order).
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

import bayestpp as bt

END = 60.0


class Truth(NamedTuple):
    baseline: np.ndarray
    branching: np.ndarray
    """``[depth 0, 1 or more, source, target]``."""
    delay: np.ndarray
    shape: np.ndarray
    """Of the gamma law of each edge's delay."""
    closed: np.ndarray
    """``[source, target, 2]``: an edge has no effects between these times."""

    @property
    def edges(self):
        return self.branching[0] > 0

    def open_at(self, times):
        """``[time, source, target]``."""
        times = np.asarray(times)[:, None, None]
        return self.edges & ~((self.closed[..., 0] <= times) & (times < self.closed[..., 1]))


def draw_truth(rng, types=10, edges=15, peaked=False):
    """Half of the edges switch off for a half or a third of the window."""
    order, upper = rng.permutation(types), np.transpose(np.triu_indices(types, 1))
    pairs = [(0, 1), (1, 2), (2, 3)]  # At least one path of three edges.
    pairs += [pair for pair in map(tuple, rng.permutation(upper)) if pair not in pairs]
    branching, closed = np.zeros((3, types, types)), np.zeros((types, types, 2))
    spells = [(0, END / 2), (END / 2, END + 1), (END / 3, 2 * END / 3)]
    for index, pair in enumerate(pairs[:edges]):
        source, target = order[list(pair)]
        boost = [1, 1 + rng.uniform(0, 1), 1 + rng.uniform(0.5, 1.5)]
        branching[:, source, target] = rng.uniform(0.25, 0.5) * np.array(boost)
        if index % 2:
            closed[source, target] = spells[rng.integers(3)]
    delay = rng.uniform(1, 4, (types, types)) if peaked else rng.uniform(0.3, 1, (types, types))
    shape = rng.uniform(3, 8, (types, types)) if peaked else rng.uniform(0.8, 1.5, (types, types))
    return Truth(rng.uniform(0.05, 0.15, types), branching, delay, shape, closed)


def simulate(rng, truth, sequences):
    """One generation at a time, for all sequences at once."""
    types = len(truth.baseline)
    counts = rng.poisson(truth.baseline * END, (sequences, types))
    sequence, kind = (
        np.repeat(index.ravel(), counts.ravel()) for index in np.indices(counts.shape)
    )
    time, tables, depth = rng.uniform(0, END, len(kind)), [], 0
    while len(kind):
        tables.append(pd.DataFrame({"sequence": sequence, "time": time, "type": kind}))
        children = rng.poisson(truth.branching[min(depth, 2), kind])
        parent, target = (
            np.repeat(i.ravel(), children.ravel()) for i in np.indices(children.shape)
        )
        pair = kind[parent], target
        time = time[parent] + rng.gamma(truth.shape[pair], truth.delay[pair] / truth.shape[pair])
        start, stop = truth.closed[pair].T
        kept = (time < END) & ~((start <= time) & (time < stop))
        sequence, time, kind, depth = sequence[parent][kept], time[kept], target[kept], depth + 1
    end = pd.Series(END, index=range(sequences))
    return bt.Events.from_frame(
        pd.concat(tables), start=0, end=end, types=range(types), resolution=0
    )
