"""A user's own chains, as a fit."""

from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC

import bayestpp as bt

TRUTH = {"baseline": 0.2, "branching": [[0, 0.8], [0, 0]], "decay": 3, "lag": 1.5, "lag_sd": 0.3}
KNOWN = bt.DelayedHawkes(4, graph=[(0, 1)], baseline="constant")

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def events():
    return bt.DelayedHawkes(4, lags="sequence").simulate(TRUTH, sequences=20, end=40, seed=0)


def run_chains(program, events, draws=30):
    chains = []
    for seed in range(2):
        pyro.set_rng_seed(seed)
        mcmc = MCMC(bt.HawkesKernel(program), draws, warmup_steps=30, disable_progbar=True)
        mcmc.run(events)
        chains.append(mcmc.get_samples())
    return chains


@pytest.mark.parametrize(
    "model",
    [
        replace(KNOWN, priors={"decay": dist.Delta(torch.tensor(3.0))}),
        bt.DelayedHawkes(4, lags="sequence", knots=3, periodic=10),
        bt.DelayedHawkes(4, lag_by={"period": [20]}),
    ],
)
def test_each_draw_has_the_values_of_its_own_trace(events, model, tmp_path):
    def program(events):
        priors = {"branching": dist.Gamma(2.0, pyro.sample("rate", dist.Gamma(3.0, 1.0)))}
        replace(model, priors=model.priors | priors)(events)

    chains = run_chains(program, events)
    model.from_samples(events, chains).save(tmp_path / "fit.nc", log_likelihood=False)
    fit = bt.load(tmp_path / "fit.nc")
    one = {name: values[17] for name, values in chains[1].items()}
    nodes = poutine.trace(poutine.condition(program, one)).get_trace(events).nodes
    sites = {name: node["value"] for name, node in nodes.items() if node["type"] == "sample"}
    draw, own = (
        part.isel(chain=1, draw=17) if (part := getattr(fit.idata, group, None)) else {}
        for group in ("posterior", "sequence_posterior")
    )
    np.testing.assert_allclose(draw["branching"], sites["branching"] * sites["edge"])
    for name in sites.keys() & {"baseline", "decay", "onset_width", "trend", "rhythm"}:
        np.testing.assert_allclose(draw[name], sites[name])
    if "level" in sites:
        np.testing.assert_allclose(own["level"], sites["level"], rtol=1e-6)
    if "sequence_lag" in sites:
        np.testing.assert_allclose(own["sequence_lag"][:, 0], sites["sequence_lag"][:, 1], 1e-6)
    assert fit.edges().loc[0, "lag"] == pytest.approx(1.5, abs=0.5)
    assert np.isfinite(fit.log_likelihood(events)["log_likelihood"]).all()


def test_samples_of_another_model_are_refused_and_short_chains_warn(events):
    chains = run_chains(KNOWN, events, draws=10)
    with pytest.warns(bt.ConvergenceWarning) as caught:
        KNOWN.from_samples(events, chains)
    assert caught[0].filename == __file__
    with pytest.raises(TypeError, match="must be a list"):
        KNOWN.from_samples(events, chains[0])
    with pytest.raises(ValueError, match="lack 'lag_sd'"):
        replace(KNOWN, lags="sequence").from_samples(events, chains)
    with pytest.raises(ValueError, match="one length"):
        KNOWN.from_samples(events, [chains[0], {k: v[:5] for k, v in chains[1].items()}])


def test_a_step_to_a_prior_that_the_model_refuses_is_rejected(events):
    def program(events):
        centre = pyro.sample("centre", dist.Normal(1.5, 0.1))
        # Out of the lag's range from just above the posterior's bulk.
        lag = dist.Normal(torch.where(centre > 1.8, 100.0, centre), 0.5)
        replace(KNOWN, priors={"lag": lag})(events)

    for chain in run_chains(program, events):
        assert chain["centre"].max() <= 1.8
        assert chain["centre"].std() > 0
