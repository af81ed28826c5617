"""Levels integrated out, against two nested quadratures."""

import numpy as np
import pytest
from scipy import special, stats

import bayestpp as bt
from bayestpp.models.layout import FLAT, streams_of
from bayestpp.numerics import likelihood, marginal


@pytest.mark.parametrize(
    ("end", "level_sd", "activity_sd"),
    [(15, 0.6, 0.5), (15, 1.5, 0.0), (15, 0.02, 1.2), (1500, 0.3, 0.8)],
)
def test_levels_are_integrated_out(end, level_sd, activity_sd):
    parameters = {
        "baseline": np.array([0.3, 0.2]),
        "branching": np.array([[0.3, 0.5], [0, 0]]),
        "decay": np.ones((2, 2)),
    }
    level = np.array([[3.0, 2.0], [0.01, 0.5]])
    events = bt.DelayedHawkes(lags="none").simulate(
        parameters | {"level": level}, sequences=2, end=end, seed=0, resolution=0.25
    )
    streams = streams_of(events, FLAT)
    rates = likelihood.compute_rates(
        streams, *likelihood.from_matrices(**parameters, level=np.ones((2, 2)))
    )
    found = marginal.without_levels(streams, rates, np.full(2, level_sd), np.full(2, activity_sd))

    activity, logs, shape = np.linspace(-8, 8, 401), np.linspace(-45, 6, 12001), level_sd**-2
    own = logs - activity_sd * (activity[:, None] - activity_sd / 2)
    prior = stats.loggamma.logpdf(own + np.log(shape), shape) + np.log(logs[1] - logs[0])
    for s in range(2):
        total = stats.norm.logpdf(activity) + np.log(activity[1] - activity[0])
        for target in range(2):
            rows = slice(*streams.effect_offsets[target, s : s + 2])
            rate = np.exp(logs)[:, None] * rates.background[rows] + rates.excited[rows]
            curve = (
                np.log(rate) @ streams.effect_weight[rows]
                - np.exp(logs) * rates.background_integral[target, s]
            )
            total += special.logsumexp(prior + curve, axis=1) - rates.excited_integral[target, s]
        assert found[s] == pytest.approx(special.logsumexp(total), abs=2e-3)
