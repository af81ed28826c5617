"""Each proposal's ratio, against the prior that it must leave as it is."""

import numba
import numpy as np
import oracle
import pyro.distributions as dist
import pytest

import bayestpp as bt
from bayestpp.inference import mcmc
from bayestpp.inference.births import BirthPlanner
from bayestpp.numerics.density_table import CDF, QUANTILE, look_up
from bayestpp.numerics.sampler import proposals
from bayestpp.numerics.sampler.state import BRANCHING, DECAY, EDGE_VARIABLES, LAG, ONSET


@numba.njit(error_model="numpy")
def step_each(rng, priors, births, tuning, kind, values):
    buffers, first = np.empty((2, EDGE_VARIABLES)), np.int64(0)
    for old in values:
        ratio = proposals.propose(
            rng, priors, births, tuning, kind, kind, first, first, old, buffers
        )
        if np.log(rng.random()) < ratio:
            for variable in range(EDGE_VARIABLES):
                old[variable] = buffers[0, variable]


@pytest.mark.parametrize("kind", [ONSET, DECAY, proposals.RIDGE])
@pytest.mark.parametrize(
    "settings", [{}, {"lags": "sequence"}, {"priors": {"onset_width": dist.Gamma(1.0, 2.0)}}]
)
def test_a_step_from_the_prior_ends_in_the_prior(kind, settings):
    events = oracle.make_events([(1.0, "a"), (2.5, "a")], start=0, end=10, resolution=0)
    model, rng = bt.DelayedHawkes(2, **settings).resolve(events), np.random.default_rng(0)
    chain = mcmc.start_chains(model, events, np.random.SeedSequence(0), 1)[0].chain
    tables, rows = chain.priors.tables, chain.priors.row[:EDGE_VARIABLES, 0, 0]
    values = look_up(tables, QUANTILE, rows, rng.random((200_000, EDGE_VARIABLES)))
    before, births = look_up(tables, CDF, rows, values), BirthPlanner(chain.streams, chain.priors)
    step_each(rng, chain.priors, births.births, chain.tuning, kind, values)
    after, free = look_up(tables, CDF, rows, values), [LAG, ONSET, DECAY, BRANCHING]
    assert (after != before).any(axis=1).mean() > 0.2
    # A wrong ratio may err one way for wide onsets, and the other way for narrow ones.
    moments = [np.hstack([x[:, free], x[:, free] * x[:, [ONSET]]]) for x in (before, after)]
    oracle.assert_agrees(moments[1] - moments[0], 0.0)
