"""MOCHA's rate by listing chains of events, and models with arbitrary networks to try it on."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

import bayestpp as bt
from bayestpp.models.mocha.network import weight_shapes


def chain_rates(frame, time, target, orders, influence):
    """Each order's sum over chains of earlier events, before its factor alpha.

    ``influence(source, source_time, target, target_time)`` is a weight times a kernel.
    """
    past = list(frame.loc[frame["time"] < time, ["type", "time"]].itertuples(index=False))
    rates = np.zeros(orders)
    for order in range(1, orders + 1):
        for chain in itertools.combinations(past, order):
            steps = list(itertools.pairwise([*chain, (target, time)]))
            if all(a[1] < b[1] and (order == 1 or a[0] != b[0]) for a, b in steps):
                rates[order - 1] += np.prod([influence(*a, *b) for a, b in steps])
    return rates


def random_events(seed, sizes=(12, 0, 7), types=3, end=6.0, **keywords):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "sequence": np.repeat(np.arange(len(sizes)), sizes),
            "time": rng.uniform(-0.5, end, sum(sizes)),
            "type": rng.integers(types, size=sum(sizes)),
        }
    )
    return events_of(frame, len(sizes), types, end, **keywords)


def events_of(frame, sequences, types, end, resolution=0, start=0):
    ends = pd.Series(end, index=range(sequences))
    return bt.Events.from_frame(
        frame, start=start, end=ends, types=range(types), resolution=resolution
    )


def with_random_networks(model, events, seed=0, size=0.25, dtype=torch.float64):
    """A model that is far from static, and values for its latents."""
    model, rng, types = model.resolve(events), np.random.default_rng(seed), len(events.types)
    weights = {
        name: torch.from_numpy(size * rng.standard_normal(shape.size)).to(dtype)
        for name, shape in weight_shapes(model, model.network.scales).items()
    }
    weights["price"] *= 0
    weights["closed"] *= 0
    unit, pair = model.network.scales.unit, (types, types)
    values = {
        "baseline": rng.uniform(0.1, 0.3, types) / unit,
        "branching": rng.uniform(0.02, 0.5 / types, pair),
        "edge": np.ones(pair),
    }
    if model.lags:
        values |= {
            "delay_centre": rng.uniform(0.3, 0.8, pair) * model.max_lag,
            "delay_spread": 0.2,
            "peak": 0.9,
        }
    return replace(model, network=model.network._replace(weights=weights)), values
