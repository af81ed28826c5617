"""Each sequence's lags, and its score with them integrated out, against quadrature."""

import arviz as az
import numpy as np
import oracle
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from scipy import special, stats

import bayestpp as bt
from bayestpp.inference.scores import sequence_scores

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")

TRUTH = {
    "baseline": [0.2, 0.2, 0.1],
    "branching": [[0, 0, 0.7], [0, 0, 0.6], [0, 0, 0]],
    "decay": 3.0,
    "lag": 1.5,
    "lag_sd": 0.4,
}
GRAPH = [(0, 2), (1, 2)]


@pytest.mark.parametrize("family", ["normal", "lognormal", "exponential"])
def test_two_parents_lags_agree_with_a_double_quadrature(family):
    """With the population fixed, a new sequence's posterior is a two-dimensional integral."""
    fixed = {
        name: dist.Delta(torch.tensor(value).double() + 1e-12) for name, value in TRUTH.items()
    }
    if family == "exponential":
        del fixed["lag_sd"]
    model = bt.DelayedHawkes(
        4,
        lags="sequence",
        lag_family=family,
        onset="sharp",
        baseline="constant",
        graph=GRAPH,
        priors=fixed,
    )
    fit = model.fit(
        model.simulate(TRUTH, sequences=3, end=20, seed=0),
        seed=0,
        progress=False,
        warmup=0,
        draws=100,
    )
    new = model.simulate(TRUTH, sequences=5, end=20, seed=1)

    grid = (np.arange(800) + 0.5) / 200
    prior = oracle.untruncated_law(family, 1.5, 0.4).logpdf(grid)
    prior -= special.logsumexp(prior)
    shared = bt.DelayedHawkes()
    values = {name: value for name, value in TRUTH.items() if name != "lag_sd"}
    joint = (
        np.stack(
            [shared.lag_profile(values | {"lag": lag}, new, 1, 2, grid) for lag in grid], axis=1
        )
        + prior[:, None]
        + prior
    )
    evidence = special.logsumexp(joint, axis=(1, 2))
    mass = np.exp(joint - evidence[:, None, None])
    marginals = np.stack([mass.sum(axis=2), mass.sum(axis=1)], axis=1).reshape(10, -1)
    sd = np.sqrt(marginals @ grid**2 - (marginals @ grid) ** 2)

    table = fit.lags(new, interval=0.8)
    # Over 400 correlated sweeps, Monte Carlo error is at most about a tenth of a deviation.
    assert (abs(table["lag"] - marginals @ grid) < 0.3 * sd).all()
    inside = (table[["lag_low"]].to_numpy() < grid) & (grid < table[["lag_high"]].to_numpy())
    np.testing.assert_allclose((marginals * inside).sum(axis=1), 0.8, atol=0.08)
    ratios = np.exp(sequence_scores(fit.model, new, fit._draws.posterior) - evidence)
    oracle.assert_agrees(ratios, 1, 0.01)
    np.testing.assert_allclose(fit.log_likelihood(new)["log_likelihood"], evidence, atol=0.1)


@pytest.fixture(scope="module", params=["mcmc", "svi", "amortized", "map"])
def case(request):
    model, rng = bt.DelayedHawkes(4, lags="sequence"), np.random.default_rng(0)
    lags, level = model.draw_lags(TRUTH, 160, rng), rng.gamma(6, 1 / 6, (160, 1)) * np.ones(3)
    level[0, 0] = 0
    events = model.simulate(
        TRUTH | {"sequence_lag": lags, "level": level},
        types=list("abc"),
        sequences=160,
        end=30,
        seed=rng,
    )
    options = (
        {"chains": 2, "draws": 150, "warmup": 100}
        if request.param == "mcmc"
        else {"steps": 60 if request.param == "map" else 200}
    )
    return (
        model.fit(events.select(range(80)), request.param, seed=0, progress=False, **options),
        events.select(range(80, 160)),
        lags[:, :2, 2],
    )


def test_intervals_cover_the_true_lags_of_fitted_and_new_sequences(case):
    fit, new, lags = case
    table = pd.concat([fit.lags(), fit.lags(new)])
    assert list(table) == [
        "sequence",
        "source",
        "target",
        "lag",
        "lag_low",
        "lag_high",
        "pairs",
        "population",
    ]
    assert table["source"].tolist() == ["a", "b"] * 160
    covered = ((table["lag_low"] < lags.ravel()) & (lags.ravel() < table["lag_high"])).sum()
    assert stats.binomtest(covered, lags.size, 0.9).pvalue > 1e-3
    assert np.std(table["lag"] - lags.ravel()) < 0.8 * lags.std()


def test_a_sequence_without_the_cause_gets_the_population_law(case):
    fit = case[0]
    table, densities = fit.lags(), fit.lag_densities()
    causes = np.diff(fit.events.offsets[:2]).T.ravel()
    assert table["population"].tolist() == (causes == 0).tolist()
    assert table.loc[0, ["pairs", "population"]].tolist() == [0, True]
    assert table.loc[0, "lag"] == pytest.approx(
        fit.idata.posterior["lag"][..., 0, 2].values.mean(), abs=0.01
    )
    np.testing.assert_allclose(densities[0, 0], densities["population"][0])
    mass = densities * (densities["lag"][:, 1] - densities["lag"][:, 0])
    np.testing.assert_allclose(mass.sum("point"), 1)
    np.testing.assert_allclose((mass * densities["lag"]).sum("point").values.ravel(), table["lag"])


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Estimated shape")
def test_arviz_gets_the_sequences_lags_and_a_likelihood_without_them(case, tmp_path):
    fit = case[0]
    lags = fit.idata.sequence_posterior["sequence_lag"]
    assert lags.dims == ("chain", "draw", "sequence", "pair")
    assert (lags["source"].values.tolist(), lags["target"].values.tolist()) == (
        ["a", "b"],
        ["c", "c"],
    )
    if fit.method == "mcmc":
        loo = az.loo(fit.idata)
        elpd = loo["elpd_loo"] if isinstance(loo, pd.Series) else loo.elpd
        assert 0 < fit.log_likelihood(fit.events)["log_likelihood"].sum() - elpd < 40
        fit.save(tmp_path / "fit.nc")
        np.testing.assert_array_equal(
            az.from_netcdf(tmp_path / "fit.nc").sequence_posterior["sequence_lag"], lags
        )


def test_lags_that_do_not_vary_shrink_the_spread_and_still_mix():
    model = bt.DelayedHawkes(4, lags="sequence", onset="sharp", baseline="constant", graph=GRAPH)
    fit = model.fit(
        model.simulate(TRUTH | {"lag_sd": 0}, sequences=60, end=30, seed=0), seed=0, progress=False
    )
    assert fit.convergence.converged
    assert (fit.edges()["lag_sd_high"] < 0.03).all()


def test_shared_lags_give_every_sequence_the_populations_row():
    model = bt.DelayedHawkes(4, graph=GRAPH, baseline="constant")
    events = model.simulate(TRUTH | {"lag_sd": 0}, sequences=20, end=30, seed=0)
    fit = model.fit(events, seed=0, progress=False, draws=200)
    table, draws = fit.lags(), fit.idata.posterior["lag"].values[..., 0, 2]
    assert table["population"].all()
    shares = [(draws < table.loc[38, end]).mean() for end in ("lag_low", "lag_high")]
    assert shares == pytest.approx([0.05, 0.95], abs=0.02)
    with pytest.raises(ValueError, match="amortized"):
        fit.lags(exact=False)


def test_nuts_takes_sequence_lags_on_a_rounded_clock():
    model = bt.DelayedHawkes(4, lags="sequence", onset="sharp", baseline="constant", graph=GRAPH)
    events = model.simulate(TRUTH, sequences=10, end=30, seed=0, resolution=0.5)
    fit = model.fit(events, "nuts", seed=0, progress=False, chains=1, warmup=15, draws=15)
    assert fit.idata.sequence_posterior["sequence_lag"].std("draw").min() > 0
    assert fit.lags()["lag"].mean() == pytest.approx(1.5, abs=0.5)
