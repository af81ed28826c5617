"""Geweke's test for the moves on the lags' shifts and on the baseline's rhythm."""

import os
from dataclasses import replace

import numpy as np
import oracle
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

import bayestpp as bt
from bayestpp.inference import mcmc, sites
from bayestpp.inference.chain import Chain
from bayestpp.inference.scores import model_streams
from bayestpp.models.lag_by import coding
from bayestpp.numerics.shifts import centred

SWEEPS = int(os.environ.get("GEWEKE_SWEEPS", 600))
DURATION, CUT = np.array([4.0, 6.0, 3.0, 5.0, 4.0]), 2.0
ORIGIN = pd.Index([0.0, 0.7, 1.1, 0.0, 0.3])
COVARIATES = pd.DataFrame({"ward": [0, 1, 2, 3, 0], "age": [-1.5, 0.5, 0.0, -0.5, 1.5]})
PRIORS = {
    "baseline": (dist.Gamma(8.0, 16.0), stats.gamma(8, scale=1 / 16)),
    "branching": (dist.Uniform(0.05, 0.45), stats.uniform(0.05, 0.4)),
    "decay": (dist.LogNormal(0.5, 0.5), stats.lognorm(0.5, scale=np.exp(0.5))),
    "lag": (dist.Normal(1.0, 1.0), stats.truncnorm(-1, 1, 1, 1)),
    "inclusion": (dist.Beta(4.0, 2.0), stats.beta(4, 2)),
    "lag_sd": (dist.LogNormal(-1.2, 0.7), stats.lognorm(0.7, scale=np.exp(-1.2))),
    "lag_shift": (dist.Uniform(-0.3, 0.8), stats.uniform(-0.3, 1.1)),
    "lag_shift_sd": (dist.Gamma(4.0, 10.0), stats.gamma(4, scale=0.1)),
    "rhythm_roughness": (dist.Gamma(3.0, 3.0), stats.gamma(3, scale=1 / 3)),
}
COMMON = ("baseline", "branching", "decay", "lag", "inclusion")


def simulate(rng, model, draw):
    shift = centred(coding(model.lag_by), draw["lag_shift"]) if model.lag_by else None

    def lag_factor(s, source, target, time):
        logs, first = 0.0, 0
        for entry in model.lag_by:
            own = shift[source, target, first:]
            if entry.kind == "number":
                logs += own[0] * COVARIATES["age"].array[s]
            else:
                logs += own[s % 4 if entry.kind == "group" else int(ORIGIN[s] + time >= CUT)]
            first += len(entry.shares)
        return np.exp(logs)

    def rhythm(s, kind, time):  # Two steps in a period of 1, times two in a period of 2.
        clock, heights = ORIGIN[s] + time, draw["rhythm"][kind]
        return heights[int(2 * clock) % 2] * heights[2 + int(clock) % 2]

    values = {"onset_width": np.zeros((2, 2))} | draw
    values["branching"] = draw["branching"] * draw["edge"]
    values["lag"] = np.broadcast_to(draw.get("own", draw["lag"]), (5, 2, 2))
    events = oracle.clusters(rng, values, DURATION, lag_factor, "rhythm" in draw and rhythm)
    return replace(events, covariates=COVARIATES, origin=ORIGIN)


def geweke_draws(names, fixed=None, **settings):
    """Alternate between new events given the state and a sweep given the events."""
    priors = {name: PRIORS[name][0] for name in names} | (fixed or {})
    model, rng = (
        bt.DelayedHawkes(2, baseline="constant", priors=priors, **settings),
        np.random.default_rng(0),
    )
    truth = {"baseline": 0.5, "branching": 0.25, "decay": 2.0, "lag": 0.7}
    events = bt.DelayedHawkes().simulate(truth, types=2, sequences=5, end=DURATION, seed=0)
    events = replace(events, covariates=COVARIATES, origin=ORIGIN)
    model = model.resolve(events)
    (recorder,) = mcmc.start_chains(model, events, np.random.SeedSequence(0), 1)
    mcmc.warm_up([recorder], 150)
    chain, draws = recorder.chain, []
    for _ in range(SWEEPS):
        draws.append(sites.posterior_values(chain, recorder.names))
        if chain.varying:
            draws[-1]["own"] = np.moveaxis(chain.state.sequence_lag, -1, 0).copy()
        streams = model_streams(model, simulate(rng, model, draws[-1]))
        old, chain = chain, Chain(streams, chain.priors, chain.twins, chain.rng)
        chain.copy_from(old)
        chain.state.sequence_lag[:] = old.state.sequence_lag
        chain.births, chain.tuning, chain.adapting = old.births, old.tuning, False
        chain.place_all(settle=False)
        chain.sweep()
    draws = {name: np.array([draw[name] for draw in draws]) for name in draws[0]}
    oracle.assert_agrees(draws["edge"].reshape(-1, 4), 4 / 6)
    shares = [PRIORS[name][1].cdf(draws[name]) for name in names]
    if "lag_shift_sd" in names:
        spread = draws["lag_shift_sd"][..., coding(model.lag_by).covariate]
        shares += list(np.moveaxis(stats.norm.cdf(draws["lag_shift"] / spread), -1, 0))
    return draws, shares


def test_with_pooled_groups_and_a_number():
    draws, shares = geweke_draws([*COMMON, "lag_shift_sd"], lag_by={"ward": "group", "age": None})
    shares.append(stats.beta(0.5, 3).cdf(draws["onset_width"] / (2 * draws["lag"])))
    oracle.assert_uniform(shares)


@pytest.mark.parametrize("fixed_lag", [False, True])
def test_with_periods_and_a_prior_of_ones_own(fixed_lag):
    names = [name for name in (*COMMON, "lag_shift") if not (fixed_lag and name == "lag")]
    fixed = {"lag": dist.Delta(torch.tensor(0.7))} if fixed_lag else {}
    lag_by = {"period": [CUT]} | ({} if fixed_lag else {"age": "number"})
    oracle.assert_uniform(geweke_draws(names, fixed, lag_by=lag_by, onset="sharp")[1])


def test_with_sequence_lags():
    settings = {"lags": "sequence", "onset": "sharp", "lag_by": {"ward": "group", "age": None}}
    draws, shares = geweke_draws([*COMMON, "lag_sd", "lag_shift_sd"], **settings)
    oracle.assert_uniform(shares)
    law = stats.norm(draws["lag"][:, None], draws["lag_sd"][:, None])
    own = (law.cdf(draws["own"]) - law.cdf(0)) / (law.cdf(2) - law.cdf(0)) - 0.5
    sums = [(x * draws["edge"][:, None]).sum(axis=(1, 2, 3)) for x in (own, own**2 - 1 / 12)]
    oracle.assert_agrees(np.column_stack(sums), 0)


def test_with_a_rhythm_of_two_periods():
    draws, shares = geweke_draws([*COMMON, "rhythm_roughness"], periodic={1: 2, 2: 2})
    steps = np.diff(np.log(draws["rhythm"]))[..., ::2].swapaxes(1, 2)
    shares.append(stats.norm.cdf(steps * np.sqrt(2) / draws["rhythm_roughness"]))
    oracle.assert_uniform(shares)
