"""Fitting `Mocha`: its engines, its options and what it finds."""

import itertools
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from mocha_oracle import events_of
from mocha_problems import CHAIN, QUICK, SIMULATOR, TYPES, found

import bayestpp as bt
from bayestpp.inference.mocha.exact import ExactChain
from bayestpp.inference.mocha.training import Trainer
from bayestpp.inference.mocha.weights import Weights
from bayestpp.numerics.mocha.frozen import freeze
from bayestpp.numerics.mocha.penalties import cyclicity


@pytest.fixture(scope="module")
def small():
    return SIMULATOR.simulate(CHAIN, types=TYPES, sequences=25, end=30, seed=5)


def test_lags_give_each_edge_and_path_its_delay():
    truth = CHAIN | {"lag": np.diag([1.0, 3.0, 0], 1), "onset_width": np.diag([1.5, 4.0, 0], 1)}
    events = bt.DelayedHawkes().simulate(truth, types=TYPES, sequences=100, end=50, seed=0)
    fit = bt.Mocha(lags=True).fit(events, seed=0, progress=False)
    assert found(fit) == {("a", "b"), ("b", "c")}
    table = fit.paths("c").set_index("source")
    np.testing.assert_allclose(table.loc[["b", "a"], "delay"], [3.5, 5.0], rtol=0.12)
    assert (
        (table["delay_low"] < table["delay"]) & (table["delay_high"] < 1.3 * table["delay"])
    ).all()
    assert fit.edges().loc[0, "delay"] == pytest.approx(1.5, rel=0.12)
    assert fit.plot_lags().get_yticklabels()[0].get_text() == "a → b"
    plt.close("all")


def test_independent_types_with_a_shared_trend_give_no_edges():
    rng = np.random.default_rng(0)
    truth = {
        "baseline": 0.25,
        "branching": 0,
        "decay": 1,
        "level": np.repeat(rng.choice([0.5, 1.5], (80, 1)), 4, axis=1),
        "trend": np.tile(1 + 0.8 * np.sin(np.linspace(0, 9, 200)), (4, 1)),
    }
    events = SIMULATOR.simulate(truth, types=4, sequences=80, end=40, seed=rng)
    assert not found(bt.Mocha().fit(events, seed=0, progress=False))


def test_edges_on_very_different_time_scales_are_both_found():
    truth = CHAIN | {
        "baseline": [0.004, 0.001, 0.001, 0.004],
        "decay": np.diag([10, 0.05, 0], 1) + 1e-9,
    }
    events = SIMULATOR.simulate(truth, types=TYPES, sequences=40, end=5000, seed=0)
    assert found(bt.Mocha().fit(events, seed=0, progress=False)) == {("a", "b"), ("b", "c")}


def test_a_quick_effect_before_a_long_silence_has_the_right_branching_and_a_steady_score():
    rng = np.random.default_rng(0)
    cause = pd.DataFrame({"sequence": range(600), "time": rng.uniform(0, 100, 600), "type": 0})
    effect = cause[:300].assign(time=cause["time"][:300] + rng.exponential(0.1, 300), type=1)
    events = events_of(pd.concat([cause, effect]), 600, 2, 1000.0)
    fit = bt.Mocha(baseline="constant", graph=[(0, 1)]).fit(events, **QUICK, draws=200)
    assert fit.edges().loc[0, "branching"] == pytest.approx(0.5, abs=0.04)
    draw = {
        name: fit.idata.posterior[name].values[0, 0] for name in ("baseline", "branching", "edge")
    }
    assert np.std([fit.model.log_likelihood(draw, events, seed) for seed in range(4)]) < 0.002 * 900


def test_the_priors_on_gates_are_obeyed_and_a_coarse_clock_is_noted():
    truth = {
        "baseline": [0.3, 0.05, 0.3, 0],
        "branching": np.outer([0.6, 0, 0.6, 0], [0, 1, 0, 0]),
        "decay": 1.0,
    }
    events = SIMULATOR.simulate(truth, sequences=60, end=40, seed=0, resolution=1)
    chance = torch.full((4, 4), 0.5).index_put(
        (torch.tensor(0), torch.tensor(1)), torch.tensor(0.0)
    )
    fit = bt.Mocha(priors={"edge": dist.Bernoulli(chance)}).fit(events, **QUICK)
    table = fit.edges().set_index(["source", "target"])
    assert table.loc[[(0, 1), (2, 1)], "probability"].tolist() == [0, 1]
    assert "extrapolated" in table.loc[(2, 1), "note"]
    np.testing.assert_allclose(table.loc[3, "probability"], 0.5, atol=0.12)


def test_a_delay_at_the_end_of_the_range_is_reported():
    truth = {"baseline": 0.05, "branching": [[0, 0.9], [0, 0]], "decay": 2.0, "lag": 2.0}
    events = bt.DelayedHawkes().simulate(truth, sequences=60, end=60, seed=0)
    with pytest.warns(bt.LagRangeWarning, match="0 -> 1 is close to max_lag=2"):
        bt.Mocha(lags=True, max_lag=2, graph=[(0, 1)]).fit(
            events, **QUICK | {"steps": 120}, draws=20
        )


@pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")
def test_mcmc_matches_enumeration_of_the_programs_posterior():
    """With strong second-order terms and penalties, so that the linear chain alone is wrong."""

    pairs = [(0, 1), (1, 2), (2, 0)]
    truth = {"baseline": 0.25, "branching": np.roll(np.eye(3), 1, axis=1) * 0.3, "decay": 1.0}
    events = SIMULATOR.simulate(truth, sequences=2, end=14, seed=3)
    priors = {
        "baseline": dist.Delta(torch.tensor(0.25)),
        "edge": dist.Bernoulli(0.6),
        "branching": dist.Uniform(0.05, 0.65),
    }
    forbid = set(itertools.product(range(3), repeat=2)) - set(pairs)
    model = bt.Mocha(
        3, dynamic=False, baseline="constant", acyclicity=6, forbid=forbid, priors=priors
    )
    trainer = Trainer(model.resolve(events), events, np.random.default_rng(0), False, "cpu")
    trainer.weights.split(trainer.weights.average)["order"].fill_(1.1)
    trainer.linearise(1)
    model, grid = trainer.model(), np.r_[0, 0.05 + 0.6 * (np.arange(7) + 0.5) / 7]
    points, logs = np.array(list(itertools.product(grid, repeat=3))), []
    for point in points:
        branching = np.roll(np.diag(point), 1, axis=1)
        weight = torch.from_numpy(branching / model.network.scales.relative)
        prior = (
            np.log(np.where(point > 0, 0.6 / 7, 0.4)).sum() - 6 * cyclicity(weight) - weight.sum()
        )
        logs.append(
            float(prior) + model.log_likelihood({"baseline": 0.25, "branching": branching}, events)
        )
    posterior = np.exp(logs - np.logaddexp.reduce(logs))
    expected = posterior @ np.hstack([points > 0, points])
    frozen = freeze(trainer.dynamics(), trainer.timeline, trainer.sampling(1))

    def errors(chain):
        draws, chain.adapting = [], False
        for _ in range(4000):
            chain.sweep()
            draws.append(
                np.r_[chain.state.edge[*np.transpose(pairs)], chain.strength[*np.transpose(pairs)]]
            )
        means = np.reshape(draws, (20, -1, 6)).mean(axis=1)
        return abs(means.mean(axis=0) - expected) / (means.std(axis=0, ddof=1) / np.sqrt(20) + 1e-3)

    assert (
        errors(
            ExactChain(model, trainer.chain, frozen, trainer.effects, np.random.default_rng(1))
        ).max()
        < 4
    )
    assert errors(trainer.chain).max() > 6


@pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("settings", "method", "options", "shape"),
    [
        ({}, "mcmc", {"chains": 2, "warmup": 10, "draws": 30}, (2, 30)),
        ({"lags": True, "max_order": 3}, "map", {"steps": 150}, (1, 1)),
        ({"scorer": "gat", "kernel": "paper"}, "svi", {"draws": 30}, (1, 30)),
        ({"graph": [("a", "b"), ("b", "c")], "baseline": "constant"}, "map", {}, (1, 1)),
    ],
)
def test_each_engine_and_option_finds_the_chain(small, settings, method, options, shape):
    fit = bt.Mocha(**settings).fit(small, method, **QUICK | options)
    assert found(fit) >= {("a", "b"), ("b", "c")}
    branching = fit.idata.posterior["branching"].mean(("chain", "draw")).values
    assert branching[CHAIN["branching"] == 0].sum() < 0.1
    assert fit.idata.posterior["edge"].shape[:2] == shape
    assert fit.edges().loc[0, "branching"] == pytest.approx(0.65, abs=0.25)
    truth = SIMULATOR.log_likelihood(CHAIN, small)
    assert fit.log_likelihood(small)["log_likelihood"].sum() == pytest.approx(truth, rel=0.08)


def test_the_seed_fixes_the_fit_in_any_unit_and_leaves_no_trace(small):
    state, frame = torch.get_rng_state(), small.to_frame()
    seconds = bt.Events.from_frame(frame.assign(time=frame["time"] * 3600), start=0, end=30 * 3600)
    first, again, scaled = (
        bt.Mocha().fit(events, **QUICK, draws=40) for events in (small, small, seconds)
    )
    assert torch.equal(state, torch.get_rng_state())
    pd.testing.assert_frame_equal(first.edges(), again.edges(), check_exact=True)
    pd.testing.assert_frame_equal(first.edges()[:2], scaled.edges()[:2], rtol=0.1)
    change = first.log_likelihood(small) - scaled.log_likelihood(seconds)
    assert change["log_likelihood"].sum() == pytest.approx(len(small) * np.log(3600), abs=2)


def test_valid_stops_training_early(small):
    fit = bt.Mocha().fit(
        small.select(range(4)), **QUICK | {"steps": 300}, valid=small.select(range(4, 25)), draws=10
    )
    assert len(fit.losses) < 300


@pytest.mark.parametrize("times", [[1.0], [0.0, 1.0, 1.0, 1.0, 5.0]])
def test_tiny_data_with_an_absent_type_and_an_empty_sequence(times):
    frame = pd.DataFrame({"sequence": 0, "time": times, "type": np.arange(len(times)) % 2})
    events = events_of(frame, 2, 3, 5.0)
    fit = bt.Mocha(lags=True).fit(events, **QUICK | {"steps": 20})
    table = fit.edges()
    assert table["probability"].max() < 0.7
    assert table.query("source == 2")["note"].str.contains("never occurs").all()
    assert np.isfinite(fit.log_likelihood(events)["log_likelihood"]).all()
    assert fit.graph(at=2)["probability"].notnull().all()


def test_what_cannot_be_fitted_is_refused(small):
    with pytest.raises(ValueError, match="'svi', 'mcmc', 'map'"):
        bt.Mocha().fit(small, "nuts")
    with pytest.raises(ValueError, match="device='nowhere'"):
        bt.Mocha().fit(small, device="nowhere")
    with pytest.raises(ValueError, match="at least one scored event"):
        bt.Mocha().fit(replace(small, opens=small.duration + 1))
    with pytest.raises(ValueError, match="at most 120"):
        bt.Mocha().fit(small.conform([*TYPES, *range(200)], None))


def test_a_delayed_hawkes_fit_has_paths_too(small):
    fit = bt.DelayedHawkes(2, lags="none").fit(small, "map", seed=0, progress=False)
    assert fit.paths("c")["path"].tolist() == [("b", "c"), ("a", "b", "c")]
    assert fit.graph(at=1)["probability"].sum() == 2 * 25


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("settings", [{}, {"lags": True}, {"scorer": "gat", "kernel": "paper"}])
@pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")
def test_a_gpu_trains_like_the_cpu(small, settings):
    options = QUICK | {"chains": 1, "draws": 20, "warmup": 5, "valid": small}
    fits = [
        bt.Mocha(**settings).fit(small, "mcmc", device=device, **options)
        for device in ("cpu", "cuda")
    ]
    np.testing.assert_allclose(fits[0].losses[:3], fits[1].losses[:3], rtol=1e-3)
    assert found(fits[0]) == found(fits[1])


def test_an_edge_that_cannot_pay_for_dynamic_weights_is_found_with_static_ones(monkeypatch):
    """Such prices arise with some dozens of types, and a few effects along each edge."""
    prices = Weights.prices
    monkeypatch.setattr(
        Weights,
        "prices",
        lambda self, *given: prices(self, *given) + 500 * ("value" in self.shapes),
    )
    truth = {"baseline": 0.2, "branching": [[0, 0.6], [0, 0]], "decay": 2.0}
    events = bt.Mocha().simulate(truth, sequences=15, end=30, seed=0)
    fit = bt.Mocha().fit(events, seed=0, steps=30, draws=50, progress=False)
    assert not fit.model.form.dynamic
    assert fit.edges().query("probability > 0.5")[["source", "target"]].values.tolist() == [[0, 1]]


def test_linear_data_leave_a_linear_model_whose_what_if_follows_from_its_branching():
    truth = CHAIN | {"branching": CHAIN["branching"] + np.diag([0.3, 0.3, 0.3, 0])}
    events, paths = SIMULATOR.simulate(truth, types=TYPES, sequences=40, end=30, seed=1), 8000
    fit = bt.Mocha().fit(events, **QUICK | {"steps": 100}, draws=100)
    assert fit.model.form == (False, 1)
    assert not fit.intensity(at=5).sel(order=2).any()
    table = fit.what_if(events.take([0]), 30, add={"time": 30, "type": "a"}, paths=paths)
    # The mean and variance of a cluster's size, by the type of its root.
    generations = np.linalg.inv(np.eye(4) - fit.idata.posterior["branching"].values[0])
    size = generations.sum(axis=-1)
    variance = np.einsum("du,du->d", generations[:, 0], size**2) - size[:, 0] ** 2
    error = np.sqrt(variance.mean() / paths)
    assert table["difference"].sum() == pytest.approx(size[:, 0].mean() - 1, abs=4 * error)
    again = fit.model.fit(events, **QUICK | {"steps": 10}, draws=20)
    assert found(again) == found(fit)


def test_a_second_order_effect_is_kept_without_dynamic_weights():
    truth = CHAIN | {"order_weight": [[0, 0, 3.0, 0]]}
    events = bt.Mocha().simulate(truth, types=TYPES, sequences=60, end=30, seed=0)
    assert bt.Mocha(dynamic=False).fit(events, **QUICK, draws=20).model.form == (False, 2)
