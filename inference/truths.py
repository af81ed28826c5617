"""Fits that know the truth, and a simulator that tells each event's parent."""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch

import bayestpp as bt


def true_fit(truth, events, kind=bt.DelayedHawkes, **settings):
    """A fit whose one draw is ``truth``: the prior of a model in which everything is fixed."""
    branching = np.asarray(truth["branching"], dtype=float)
    graph = [(events.types[u], events.types[v]) for u, v in np.argwhere(branching)]
    values = truth | {"branching": np.where(branching > 0, branching, 1.0)}
    priors = {
        name: dist.Delta(torch.tensor(np.array(v, dtype=float))) for name, v in values.items()
    }
    defaults = (
        {"baseline": "flexible", "knots": 1} if "level_sd" in truth else {"baseline": "constant"}
    )
    if kind is bt.DelayedHawkes:
        defaults |= {"max_lag": 30, "onset": "smooth" if "onset_width" in truth else "sharp"}
        defaults |= {"lags": "sequence" if "lag_sd" in truth else "shared"}
    return kind(graph=graph, priors=priors, **defaults | settings).prior(events, draws=1, seed=0)


def family_trees(truth, sequences, end, seed):
    """A table in the order of `Events.to_frame`, with the row of each parent and root."""
    rng, rows = np.random.default_rng(seed), []
    types = len(truth["baseline"])
    branching, decay, lag = (
        np.broadcast_to(truth[name], (types, types)) for name in ("branching", "decay", "lag")
    )
    for sequence in range(sequences):
        place, own_lag = len(rows), lag + truth.get("lag_sd", 0) * rng.standard_normal(lag.shape)
        for kind, rate in enumerate(truth["baseline"]):
            for time in rng.uniform(0, end, rng.poisson(rate * end)):
                rows.append((sequence, time, kind, -1, len(rows)))
        while place < len(rows):
            _, time, source, _, root = rows[place]
            for target in np.repeat(np.arange(types), rng.poisson(branching[source])):
                later = time + own_lag[source, target] + rng.exponential(1 / decay[source, target])
                if later < end:
                    rows.append((sequence, later, target, place, root))
            place += 1
    table = pd.DataFrame(rows, columns=["sequence", "time", "type", "parent", "root"])
    table = table.sort_values(["sequence", "time"])
    number = np.append(np.argsort(table.index), -1)
    return table.assign(parent=number[table["parent"]], root=number[table["root"]]).reset_index(
        drop=True
    )
