"""Lags that depend on groups, numbers and periods."""

from dataclasses import replace

import numpy as np
import oracle
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI
from scipy import stats

import bayestpp as bt
from bayestpp.inference.scores import sequence_scores

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")

QUICK = {"seed": 0, "progress": False, "chains": 2, "warmup": 80, "draws": 150}
SETTINGS = {"exogenous": ["dose"], "baseline": "constant", "lag_by": "arm"}


def cohort(sequences, seed=0, decay=3.0, spread=0.0, resolution=0.25):
    """Lags of 2 on placebo and 2.6 on the drug, and each sequence's own."""
    arm = np.resize(["placebo", "drug"], sequences)
    lags = np.where(arm == "drug", 2.6, 2.0)
    lags *= 1 + spread * np.random.default_rng(seed).standard_normal(sequences)
    truth = {"baseline": [0.15, 0.05], "branching": [[0, 0.8], [0, 0]], "decay": decay}
    truth["sequence_lag"] = lags[:, None, None] * np.ones((2, 2))
    shape = {"types": ["dose", "relief"], "sequences": sequences, "end": 48}
    events = bt.DelayedHawkes().simulate(truth, **shape, seed=seed, resolution=resolution)
    return replace(events, covariates=pd.DataFrame({"arm": arm})), lags


@pytest.fixture(scope="module")
def fit():
    return bt.DelayedHawkes(6, **SETTINGS).fit(cohort(60)[0], **QUICK)


def shifted_problem(ticks):
    parameters, events = oracle.random_problem(3, ticks, smooth=True, flexible=True)
    table = pd.DataFrame({"arm": ["b", "a", "b"], "age": [30.0, 50.0, 55.0]}, events.sequences)
    parameters["lag_shift"] = np.random.default_rng(0).normal(0, 0.4, (3, 3, 6))
    model = bt.DelayedHawkes(lag_by={"arm": None, "period": [3.0, 6.0], "age": None})
    return model, parameters, replace(events, covariates=table)


@pytest.mark.parametrize("ticks", [(0.0, 0.0, 0.0), (0.5, 1.0, 0.0)])
def test_the_likelihood_agrees_with_the_oracle(ticks):
    model, parameters, events = shifted_problem(ticks)
    age = stats.zscore(events.covariates["age"].to_numpy())

    def lag_factor(s, source, target, cause):
        shift, clock = parameters["lag_shift"][source, target], events.origin[s] + cause + 1e-9
        return np.exp(shift[1 - s % 2] + shift[2 + int(min(clock // 3, 2))] + shift[5] * age[s])

    expected = oracle.log_likelihood(parameters, events, lag_factor)
    assert model.log_likelihood(parameters, events) == pytest.approx(expected.sum(), rel=1e-8)
    # A fit's scores take another route.
    resolved = replace(model, knots=parameters.pop("knots")).resolve(events)
    parameters |= {"edge": np.ones((3, 3)), "level": np.ones((3, 3))}
    expected = oracle.log_likelihood(parameters | {"knots": resolved.knots}, events, lag_factor)
    draw = {name: value[None, None] for name, value in parameters.items() if name != "level"}
    np.testing.assert_allclose(sequence_scores(resolved, events, draw)[0], expected, rtol=1e-8)


def test_the_gradient_agrees_with_finite_differences():
    model, parameters, events = shifted_problem((0.5, 1.0, 0.0))

    def total(lag, shift):
        values = parameters | {"lag": lag, "lag_shift": shift}
        return torch.as_tensor(model.log_likelihood(values, events), dtype=torch.float64)

    at = [torch.tensor(parameters[name], requires_grad=True) for name in ("lag", "lag_shift")]
    assert torch.autograd.gradcheck(total, at, atol=1e-4, fast_mode=True)


def test_the_contrast_is_found(fit):
    (row,) = fit.contrasts(0.999, reference={"arm": "placebo"}).itertuples()
    assert row[1:7] == ("dose", "relief", "arm", "drug", "placebo", 1.0)
    truth = {"lag_ratio": 1.3, "lag_difference": 0.6, "delay_difference": 0.6, "lag": 2.6}
    truth |= {"reference_lag": 2.0, "delay": 2.6 + 1 / 3, "delay_ratio": 8.8 / 7}
    for name, value in truth.items():
        low, high = getattr(row, f"{name}_low"), getattr(row, f"{name}_high")
        assert 0.7 * value < low < value < high < 1.3 * value, name
    assert fit.contrasts().loc[0, "lag_ratio"] == pytest.approx(1 / row.lag_ratio, rel=1e-3)
    shift = fit.idata.posterior["lag_shift"]
    assert shift["shift"].values.tolist() == ["arm: drug", "arm: placebo"]
    np.testing.assert_allclose(shift.sum("shift"), 0, atol=1e-12)


def test_new_sequences_use_their_own_covariates(fit, tmp_path):
    new, lags = cohort(20, seed=1)
    np.testing.assert_allclose(fit.lags(new)["lag"], lags, atol=0.15)
    np.testing.assert_allclose(fit.lags(new.take([1]))["lag"], 2.6, atol=0.15)
    swapped = replace(new, covariates=new.covariates[::-1].reset_index(drop=True))
    right, wrong = (fit.log_likelihood(x)["log_likelihood"].sum() for x in (new, swapped))
    assert right > wrong + 50
    fit.save(tmp_path / "fit.nc")
    loaded = bt.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.contrasts(), fit.contrasts())
    assert loaded.log_likelihood(new)["log_likelihood"].sum() == right
    for arm, message in (("sham", "'sham', which the fit has not seen"), (None, "is missing")):
        with pytest.raises(ValueError, match=message):
            fit.lags(replace(new, covariates=new.covariates.assign(arm=arm)))


def test_each_group_of_a_sharp_edge_finds_its_own_mode():
    events, _ = cohort(40, decay=40.0, resolution=0)
    row = bt.DelayedHawkes(6, onset="sharp", **SETTINGS).fit(events, **QUICK).contrasts().iloc[0]
    np.testing.assert_allclose(row[["lag_low", "lag_high"]].tolist(), 2.0, atol=0.005)
    np.testing.assert_allclose(
        row[["reference_lag_low", "reference_lag_high"]].tolist(), 2.6, atol=0.005
    )


def test_sequence_lags_vary_about_their_groups():
    events, lags = cohort(60, spread=0.1)
    fit = bt.DelayedHawkes(6, lags="sequence", onset="sharp", **SETTINGS).fit(events, **QUICK)
    row = fit.contrasts(0.999).iloc[0]
    assert 0.65 < row["lag_ratio_low"] < 1 / 1.3 < row["lag_ratio_high"] < 0.9
    assert fit.edges().loc[0, "lag_sd"] < 0.32  # The groups' difference alone would give 0.3.
    drawn = fit.idata.sequence_posterior["sequence_lag"].mean(("chain", "draw"))[:, 0]
    for found in (fit.lags()["lag"], drawn):
        assert np.sqrt(np.mean(np.square(found - lags))) < 0.15
    # With the lag integrated out, by quadrature.
    draw = {name: values[:1, :1] for name, values in fit._draws.posterior.items()}
    one, values = fit.events.take([1]), {name: value[0, 0] for name, value in draw.items()}
    law = stats.norm(values["untruncated_lag"][0, 1], values["untruncated_lag_sd"][0, 1])
    grid = law.ppf((np.arange(400) + 0.5) / 400) * np.exp(values["lag_shift"][0, 1, 0])
    curve = fit.model.lag_profile(values, one, "dose", "relief", grid)[0]
    expected = np.log(np.exp(curve).mean())
    assert sequence_scores(fit.model, one, draw).item() == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("method", ["map", "nuts"])
def test_the_gradient_engines_agree_with_the_sampler(fit, method):
    model = bt.DelayedHawkes(6, graph=[("dose", "relief")], onset="sharp", **SETTINGS)
    options = {"chains": 1, "warmup": 2, "draws": 4} if method == "nuts" else {}
    found = model.fit(fit.events, method, seed=0, progress=False, **options).contrasts().iloc[0]
    exact = fit.contrasts(0.999).iloc[0]
    assert exact["lag_ratio_low"] < found["lag_ratio"] < exact["lag_ratio_high"]


@pytest.mark.parametrize("lags", ["shared", "sequence"])
def test_svi_moves_to_the_samplers_contrast(lags):
    events = cohort(40, spread=0.1 * (lags == "sequence"), resolution=0)[0]
    model = bt.DelayedHawkes(6, lags=lags, onset="sharp", graph=[("dose", "relief")], **SETTINGS)
    exact = model.fit(events, **QUICK).idata.posterior["lag_shift"].values[..., 0, 1, 0]
    with pyro.get_param_store().scope(), torch.random.fork_rng():
        torch.manual_seed(0)
        guide = bt.HawkesGuide(model, events, seed=0)
        with torch.no_grad():  # Away from the start, which is already right.
            guide.population.loc[guide.population._slots["lag_shift"]] = 4.0
        svi = SVI(guide.model, guide, pyro.optim.Adam({"lr": 0.06}), bt.ProfileELBO())
        before = np.diff(guide.sample_population()[0]["lag_shift"][0, 1]).item() / -2
        for _ in range(110):
            svi.step(events)
        after = np.diff(guide.sample_population()[0]["lag_shift"][0, 1]).item() / -2
    assert abs(before - exact.mean()) > 2 * exact.std()
    assert abs(after - exact.mean()) < exact.std()


@pytest.mark.parametrize("lags", ["shared", "sequence"])
def test_svi_copes_with_no_edges(lags):
    model = bt.DelayedHawkes(6, lags=lags, graph=[], **SETTINGS)
    assert model.fit(cohort(4)[0], "svi", progress=False, steps=3, draws=5).contrasts().empty


def test_a_period_is_set_by_the_cause_on_the_calendar():
    rng = np.random.default_rng(0)
    causes = np.sort(rng.uniform(0, 360, 150))
    effects = causes + np.where(causes < 182, 5, 8) + rng.exponential(0.2, 150)
    times = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.r_[causes, effects], unit="D")
    frame = pd.DataFrame({"time": times, "type": np.repeat(["dose", "relief"], 150)})
    events = bt.Events.from_frame(frame, unit="d", resolution=0)
    model = bt.DelayedHawkes(12, **SETTINGS | {"lag_by": {"half": ["2020-07-01"]}})
    row = model.fit(events, **QUICK).contrasts().iloc[0]
    assert row[["level", "reference"]].tolist() == ["from 2020-07-01", "before 2020-07-01"]
    np.testing.assert_allclose(row[["lag", "reference_lag"]].tolist(), [8, 5], atol=0.05)


def test_the_shifts_are_sites_whose_priors_can_be_replaced():
    events = cohort(6)[0]
    pooled = poutine.trace(bt.DelayedHawkes(6, **SETTINGS)).get_trace(events).nodes
    assert pooled["lag_shift"]["value"].shape == (2, 2, 2)
    assert pooled["lag_shift_sd"]["value"].shape == (2, 2, 1)
    priors = {"lag_shift": dist.Delta(torch.tensor([0.4, 0.0]))}
    fixed = bt.DelayedHawkes(6, priors=priors, **SETTINGS).fit(events, **QUICK)
    assert "lag_shift_sd" not in fixed.idata.posterior
    ends = fixed.contrasts().loc[0, ["lag_ratio_low", "lag_ratio_high"]].tolist()
    np.testing.assert_allclose(ends, np.exp(-0.4))


@pytest.mark.parametrize(
    ("settings", "method", "message"),
    [
        ({"lag_by": "sex"}, "mcmc", "names 'sex', but the events have the covariates 'arm'"),
        ({"lag_by": {"arm": "number"}}, "mcmc", "must be a finite number, but sequence 0"),
        ({"lag_by": {"arm": "ordinal"}}, "mcmc", "'group', 'number' or a list"),
        ({"lag_by": ["arm", "arm"]}, "mcmc", "twice"),
        ({"lag_by": {"period": [20, 10]}}, "mcmc", "must rise"),
        ({"lag_by": {"period": ["July"]}}, "mcmc", "cuts of 'period' must be one or more numbers"),
        ({"lag_by": {"period": [500]}}, "mcmc", "all events fall in one"),
        ({"lag_by": {"period": [20]}, "lags": "sequence"}, "mcmc", "need lags='shared'"),
        ({"lag_by": "arm", "lags": "none"}, "mcmc", "needs lags='shared' or 'sequence'"),
        ({"lag_by": "arm", "lags": "sequence"}, "amortized", "Use method='mcmc'"),
        ({"lag_by": {"period": [20]}}, "svi", "Use method='mcmc', 'map' or 'nuts'"),
        ({"priors": {"lag_shift": dist.Normal(0.0, 1.0)}}, "mcmc", "does not apply"),
    ],
)
def test_bad_settings_are_named(settings, method, message):
    with pytest.raises(ValueError, match=message):
        bt.DelayedHawkes(6, **settings).fit(cohort(4)[0], method, progress=False)


def test_a_reference_must_be_a_level(fit):
    with pytest.raises(ValueError, match="Its levels are 'drug', 'placebo'"):
        fit.contrasts(reference={"arm": "sham"})
    with pytest.raises(ValueError, match="The names are 'arm'"):
        fit.contrasts(reference="placebo")
