"""What all engines must do, and what is particular to each."""

import random

import numpy as np
import oracle
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC
from scipy import optimize

import bayestpp as bt
from bayestpp.inference import mcmc
from bayestpp.inference.diagnostics import Convergence
from bayestpp.inference.warmup import favour

TRUTH = {
    "baseline": [0.3, 0.1],
    "branching": [[0, 0.6], [0, 0]],
    "decay": 2.0,
    "lag": 1.5,
    "onset_width": 0.8,
}
KNOWN = {"max_lag": 4, "graph": [("a", "b")], "baseline": "constant"}
QUICK = {
    "mcmc": {"draws": 100, "chains": 2},
    "map": {},
    "svi": {"steps": 150},
    "nuts": {"chains": 1, "warmup": 20, "draws": 20},
}

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def events():
    return bt.DelayedHawkes().simulate(TRUTH, types=["a", "b"], sequences=40, end=40, seed=0)


def edge_draws(fit, name):
    return fit.idata.posterior[name].sel(source="a", target="b").values.ravel()


@pytest.mark.parametrize("method", QUICK)
def test_every_engine_obeys_the_priors(events, method):
    priors = {
        "branching": dist.Uniform(0.2, 0.3),
        "lag": dist.Normal(1.0, 0.001),
        "decay": dist.Delta(torch.tensor(3.0)),
        "baseline": dist.LogNormal(torch.tensor([0.0, -1.0]), 0.001),
    }
    fit = bt.DelayedHawkes(**KNOWN, priors=priors).fit(
        events, method, seed=0, progress=False, **QUICK[method]
    )
    assert 0.2 < edge_draws(fit, "branching").min() <= edge_draws(fit, "branching").max() <= 0.30001
    np.testing.assert_allclose(edge_draws(fit, "lag"), 1, atol=0.006)
    assert (edge_draws(fit, "decay") == 3).all()
    np.testing.assert_allclose(
        fit.idata.posterior["baseline"].mean(["chain", "draw"]), np.exp([0, -1]), rtol=0.005
    )


@pytest.mark.parametrize("method", QUICK)
def test_a_seed_fixes_the_draws_and_nothing_else(events, method):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    before = states()
    options = QUICK[method] | ({"warmup": 5, "draws": 5} if method == "nuts" else {})
    first, again, other = (
        bt.DelayedHawkes(**KNOWN).fit(events, method, seed=seed, progress=False, **options)
        for seed in (1, 1, 2)
    )
    assert np.array_equal(edge_draws(first, "lag"), edge_draws(again, "lag"))
    assert not np.array_equal(edge_draws(first, "lag"), edge_draws(other, "lag"))
    assert states() == before
    assert not pyro.get_param_store().keys()


def test_threads_do_not_change_the_draws(events):
    one, two = (
        bt.DelayedHawkes(4).fit(events, seed=0, progress=False, threads=threads)
        for threads in (1, 2)
    )
    for name, values in one.idata.posterior.data_vars.items():
        assert np.array_equal(values, two.idata.posterior[name])


def test_nuts_and_the_exact_sampler_agree(events):
    """With a trend and levels too, so that the Pyro program and the compiled moves must match."""
    # Spreads near zero make funnels, in which NUTS takes very long trajectories.
    priors = dict.fromkeys(["level_sd", "activity_sd", "trend_roughness"], dist.Gamma(16.0, 32.0))
    priors["onset_width"] = dist.Delta(torch.tensor(0.8))
    model = bt.DelayedHawkes(4, graph=[("a", "b")], knots=3, priors=priors)
    few = events.select(range(6))
    nuts = model.fit(few, "nuts", seed=0, progress=False, chains=1, warmup=80, draws=160)
    exact = model.fit(few, seed=0, progress=False, draws=2000)

    def columns(fit):
        posterior = fit.idata.posterior
        by_type = [
            posterior[name].values.reshape(-1, 2)
            for name in ("baseline", "level_sd", "activity_sd", "trend_roughness")
        ]
        return np.log(
            np.column_stack([*(edge_draws(fit, name) for name in ("branching", "delay")), *by_type])
        )

    expected = columns(exact)
    oracle.assert_agrees(columns(nuts), expected.mean(axis=0), expected.std(axis=0) / np.sqrt(1000))
    assert nuts.idata.sample_stats["diverging"].mean() < 0.1


@pytest.mark.parametrize(
    ("settings", "message"), [({}, "needs graph="), (KNOWN | {"onset": "sharp"}, "jumps")]
)
def test_nuts_is_refused_with_the_reason(events, settings, message):
    with pytest.raises(ValueError, match=message):
        bt.DelayedHawkes(**settings).fit(events, "nuts", progress=False)


def test_map_is_the_mode():
    truth = {"baseline": 0.5, "branching": 0.5, "decay": 2.0}
    priors = {name: dist.Gamma(2.0, 1.0) for name in truth}
    model = bt.DelayedHawkes(lags="none", baseline="constant", graph=[(0, 0)], priors=priors)
    events = model.simulate(truth, end=60, seed=0)

    def loss(logs):
        return (np.exp(logs) - logs).sum() - oracle.log_likelihood(
            dict(zip(truth, np.exp(logs), strict=True)), events
        )[0]

    posterior = model.fit(events, "map", seed=0).idata.posterior
    np.testing.assert_allclose(
        [posterior[name].item() for name in truth],
        np.exp(optimize.minimize(loss, np.zeros(3)).x),
        rtol=1e-3,
    )


@pytest.mark.parametrize("onset", ["sharp", "smooth"])
def test_map_finds_the_graph_and_its_lag(onset):
    events = bt.DelayedHawkes().simulate(TRUTH | {"onset_width": 0}, sequences=200, end=40, seed=1)
    table = bt.DelayedHawkes(4, onset=onset).fit(events, "map", seed=0).edges()
    assert table["probability"].tolist() == [1, 0, 0, 0]
    assert table.loc[0, ["source", "target", "lag"]].tolist() == [
        0,
        1,
        pytest.approx(1.5, abs=0.01),
    ]


def test_the_kernel_runs_under_pyros_mcmc_with_a_site_of_the_users(events):
    def model(events):
        scale = pyro.sample("scale", dist.Gamma(3.0, 2.0))
        priors = {"decay": dist.Gamma(4.0, scale), "onset_width": dist.Delta(torch.tensor(0.8))}
        bt.DelayedHawkes(**KNOWN, priors=priors)(events)

    pyro.set_rng_seed(0)
    mcmc = MCMC(bt.HawkesKernel(model), num_samples=800, warmup_steps=100, disable_progbar=True)
    mcmc.run(events)
    draws = mcmc.get_samples()
    assert draws["lag"][:, 0, 1].mean().item() == pytest.approx(
        1.5, abs=4 * draws["lag"][:, 0, 1].std().item()
    )
    # Given the one decay that the data inform, the user's site is conjugate.
    oracle.assert_agrees((draws["scale"] - 7 / (2 + draws["decay"][:, 0, 1]))[:, None], 0)


def test_the_kernel_obeys_conditioning(events):
    model = poutine.condition(bt.DelayedHawkes(**KNOWN), {"lag": torch.full((2, 2), 0.5).double()})
    pyro.set_rng_seed(0)
    mcmc = MCMC(bt.HawkesKernel(model), num_samples=50, warmup_steps=50, disable_progbar=True)
    mcmc.run(events)
    assert "lag" not in mcmc.get_samples()
    assert mcmc.get_samples()["decay"][:, 0, 1].mean() < 1  # A slow decay must reach the effects.


def test_the_kernel_refuses_what_it_would_ignore(events):
    def penalised(events):
        with poutine.trace() as tracer:
            bt.DelayedHawkes(**KNOWN)(events)
        pyro.factor("penalty", -tracer.trace.nodes["branching"]["value"].sum())

    def tied(events):
        priors = {"lag": dist.Delta(pyro.sample("x", dist.Uniform(0.5, 3.0)))}
        bt.DelayedHawkes(**KNOWN, priors=priors)(events)

    fixed = poutine.condition(bt.DelayedHawkes(4), {"level": torch.ones(40, 2)})
    for model, message in [
        (penalised, "'penalty' depends"),
        (tied, "'lag' is fixed"),
        (fixed, "cannot hold 'level'"),
    ]:
        with pytest.raises(ValueError, match=message):
            bt.HawkesKernel(model).setup(10, events)


@pytest.mark.parametrize("lags", ["shared", "sequence"])
def test_an_edge_with_prior_probability_zero_stays_off(events, lags):
    priors = {"edge": dist.Bernoulli(torch.tensor([[0.0, 0.5], [0.5, 0.5]]))}
    fit = bt.DelayedHawkes(4, lags=lags, priors=priors).fit(
        events, "svi", seed=0, progress=False, steps=60
    )
    assert not fit.idata.posterior["edge"][..., 0, 0].any()
    assert fit.edges().loc[0, "lag"] == pytest.approx(1.5, abs=0.15)


@pytest.mark.parametrize("method", QUICK)
def test_a_model_with_nothing_left_to_learn_still_fits(events, method):
    fixed = {
        name: dist.Delta(torch.tensor(0.5)) for name in ("baseline", "branching", "decay", "lag")
    }
    model = bt.DelayedHawkes(**KNOWN, onset="sharp", priors=fixed)
    if method == "nuts":
        with pytest.raises(ValueError, match="nothing to sample"):
            model.fit(events, method, progress=False)
    else:
        assert (
            edge_draws(model.fit(events, method, seed=0, progress=False, **QUICK[method]), "delay")
            == 2.5
        ).all()


def test_svi_leaves_an_absent_source_its_prior_and_trains_under_no_grad(events):
    padded = events.select(range(12)).conform(["a", "b", "c"], None)
    with torch.no_grad():
        fit = bt.DelayedHawkes(4).fit(padded, "svi", seed=0, progress=False, steps=450)
    table = fit.edges().set_index("source")
    assert table["probability"].iloc[0] > 0.99
    assert table.loc["c", "probability"].between(0.08, 0.5).all()


def test_slow_edges_and_rare_ones_get_more_turns(events):
    model = bt.DelayedHawkes(4, forbid=[("b", "b")]).resolve(events)
    recorders = mcmc.start_chains(model, events, np.random.SeedSequence(0), 2)
    mcmc.warm_up(recorders, 10)
    chains = [recorder.chain for recorder in recorders]
    chains[0].tuning.visits[:], chains[0].births.attempt[:] = 1.0, [[0.01, 0.01], [0.01, 0.0]]
    ess, seen = np.array([[400, 100], [400, np.inf]]), np.array([[0, 1], [0.005, 0]])
    chains[0].alternates = True
    for worst in (100, 50):  # The second is a baseline's.
        assert chains[0].alternates
        favour(chains, Convergence(1.1, "", worst, "", ess), seen)
    assert not chains[0].alternates
    for chain in chains:
        np.testing.assert_allclose(chain.tuning.visits, [[1, 3], [1, 1]])
        np.testing.assert_allclose(chain.births.attempt, [[0.01, 0.9], [0.5, 0]])
