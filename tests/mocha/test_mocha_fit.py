"""Fitting `Mocha`, and reading the result."""

import itertools
import pickle
from dataclasses import replace

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mocha_oracle import events_of
from scipy.sparse.csgraph import connected_components

import bayestpp as bt
from bayestpp.inference.mocha.exact import ExactChain
from bayestpp.inference.mocha.training import Trainer
from bayestpp.inference.mocha.weights import Weights
from bayestpp.numerics.dags import drop_cycles
from bayestpp.numerics.mocha.frozen import freeze
from bayestpp.numerics.mocha.penalties import cyclicity

TYPES = ["a", "b", "c", "noise"]
CHAIN = {"baseline": [0.3, 0.05, 0.05, 0.2], "branching": np.diag([0.7, 0.6, 0], 1), "decay": 2.0}
QUICK = {"seed": 0, "progress": False, "steps": 60}
SIMULATOR = bt.DelayedHawkes(lags="none")


def switching(seed, sequences):
    """a -> b -> c, where the second edge closes at time 20."""
    early = SIMULATOR.simulate(
        CHAIN, types=TYPES, sequences=sequences, end=40, seed=seed
    ).to_frame()
    late = SIMULATOR.simulate(
        CHAIN | {"branching": 0}, types=TYPES, sequences=sequences, end=40, seed=seed + 1
    ).to_frame()
    closed = "type == 'c' and time >= 20"
    frame = pd.concat([early.query(f"not ({closed})"), late.query(closed)])
    return bt.Events.from_frame(frame, start=0, end=40, types=TYPES, unit="h")


@pytest.fixture(scope="module")
def fit():
    return bt.Mocha().fit(switching(0, 120), seed=0, progress=False)


@pytest.fixture(scope="module")
def small():
    return SIMULATOR.simulate(CHAIN, types=TYPES, sequences=25, end=30, seed=5)


def found(fit):
    return set(
        fit.edges()
        .query("probability > 0.5")[["source", "target"]]
        .itertuples(index=False, name=None)
    )


def has_cycle(adjacency):
    return connected_components(adjacency, connection="strong")[0] < len(adjacency)


def test_a_chain_gives_its_two_edges_and_no_shortcut(fit):
    table = fit.edges().set_index(["source", "target"])
    assert found(fit) == {("a", "b"), ("b", "c")}
    assert list(table) == ["probability", "branching", "branching_low", "branching_high", "note"]
    for pair, truth in ((("a", "b"), 0.7), (("b", "c"), 0.3)):
        row = table.loc[pair]
        assert abs(row["branching"] - truth) < 1.3 * (row["branching_high"] - row["branching_low"])
    assert "Fit of Mocha (order 2, pairwise dynamic weights" in repr(fit)
    assert "stationary" not in repr(fit)


def test_the_graph_follows_an_edge_that_closes(fit):
    graph = fit.graph(switching(10, 5), at=[5, 12, 28, 35, 50])
    assert graph["probability"].dims == ("sequence", "time", "source", "target")
    assert graph["observed"].values[0].tolist() == [True] * 4 + [False]
    mean = graph.mean("sequence").sel(time=[5, 12, 28, 35])
    np.testing.assert_allclose(
        mean["probability"].sel(source="b", target="c"), [1, 1, 0, 0], atol=0.25
    )
    np.testing.assert_allclose(mean["probability"].sel(source="a", target="b"), 1)
    # The data fix a weight's mean far better than its value at one moment.
    steady = mean["weight"].sel(source="a", target="b")
    assert float(steady.mean()) == pytest.approx(0.7, rel=0.2)
    assert float(steady.max() / steady.min()) < 3


def test_times_are_on_the_events_own_clock(fit):
    events = switching(10, 2)
    frame = events.to_frame()
    start = pd.Timestamp("2024-03-01")
    expected = fit.graph(events, at=[5, 30])["weight"].values
    shifted = bt.Events.from_frame(
        frame.assign(time=frame["time"] + 100), start=100, end=140, unit="h"
    )
    hours = pd.to_timedelta([5, 30], "h")
    dated = bt.Events.from_frame(
        frame.assign(time=start + pd.to_timedelta(frame["time"], "h")),
        start=start,
        end=start + hours[0] * 8,
        resolution=0,
    )
    for other, keywords in (
        (shifted, {"at": [105, 130]}),
        (shifted, {"at": [5, 30], "since_start": True}),
        (dated, {"at": start + hours}),
        (dated, {"at": ["2024-03-01 05:00", "2024-03-02 06:00"]}),
        (dated, {"at": hours}),
        (events.conform(TYPES, "min"), {"at": [300, 1800]}),
    ):
        np.testing.assert_allclose(fit.graph(other, **keywords)["weight"], expected, rtol=1e-3)
    for wrong in ("noon", [np.nan], []):
        with pytest.raises(ValueError, match="at must be"):
            fit.graph(events, at=wrong)
    with pytest.raises(ValueError, match="the limit is"):
        fit.graph(at=np.arange(10**6))


def test_paths_and_their_matching_rate(fit):
    table = fit.paths("c").set_index("path")
    assert list(table.index) == [("b", "c"), ("a", "b", "c")]
    times = fit.events.to_frame().query("type == 'c'")["time"]
    np.testing.assert_allclose(table["probability"], (times < 20).mean(), atol=0.1)
    posterior = fit.idata.posterior["branching"]
    product = posterior.sel(source="a", target="b") * posterior.sel(source="b", target="c")
    assert table["strength"].iloc[1] == pytest.approx(float(product.median()), rel=0.02)
    match = fit.match_paths([("a", "b", "c"), ("noise", "c")])
    assert match.paths["rate"].tolist() == pytest.approx(
        [table["probability"].iloc[1], 0], abs=0.02
    )
    assert (match.rate, match.precision) == pytest.approx(
        (match.paths["rate"].mean(), 0.5), abs=0.02
    )
    assert fit.paths("a").empty
    with pytest.raises(ValueError, match="'z' is unknown"):
        fit.paths("z")
    with pytest.raises(ValueError, match="two or more distinct"):
        fit.match_paths(["abc"])


def test_the_intensity_by_order_integrates_to_the_counts(fit):
    rate = fit.intensity(at=np.arange(0.05, 40, 0.1))
    expected = rate.sum(("sequence", "time")).values * 0.1
    assert (abs(expected.sum(axis=1) - fit.events.counts) < 3 * np.sqrt(fit.events.counts)).all()
    assert expected[1, 1] == pytest.approx(0.7 * fit.events.counts[0], rel=0.1)
    assert expected[1, 2] < 1  # Nothing leads to a, so nothing of order 2 leads to b.


def test_held_out_scores_beat_a_static_model_and_do_not_depend_on_their_company(fit):
    new = switching(20, 40)
    scores = fit.log_likelihood(new)
    static = SIMULATOR.log_likelihood(CHAIN | {"branching": np.diag([0.7, 0.3, 0], 1)}, new)
    assert scores["log_likelihood"].sum() > static + 30
    assert scores["events"].sum() == len(new)
    alone = fit.log_likelihood(new.select([3]))["log_likelihood"]
    assert alone.iloc[0] == pytest.approx(scores.loc[3, "log_likelihood"], abs=0.15)


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")
def test_arviz_plots_and_pickle_take_the_fit(fit, tmp_path):
    assert fit.idata.posterior["edge"].dtype == np.int8
    assert fit.idata.sequence_posterior["level"].dims == ("chain", "draw", "sequence", "type")
    assert len(az.summary(fit.idata, var_names=["baseline"])) == 4
    assert fit.idata.log_likelihood["events"].shape == (1, 200, 120)
    fit.save(tmp_path / "fit.nc", log_likelihood=False)
    assert len(fit.plot_graph().patches) == 2
    plt.close("all")
    assert pickle.loads(pickle.dumps(fit)).graph(at=3).equals(fit.graph(at=3))


def test_a_fit_simulates_events_like_its_own(fit):
    frame = fit.simulate(120, end=40, seed=0).to_frame()
    for part in ("type == 'b'", "type == 'c' and time < 18", "type == 'c' and time > 22"):
        own, drawn = (len(table.query(part)) for table in (fit.events.to_frame(), frame))
        assert abs(drawn - own) < 6 * np.sqrt(2 * own)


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


def test_feedback_is_projected_away_unless_acyclicity_is_off():
    truth = {"baseline": 0.2, "branching": [[0.3, 0.5], [0.3, 0]], "decay": 2.0}
    events = SIMULATOR.simulate(truth, sequences=60, end=40, seed=0)
    for acyclicity, back in ((10, 0), (0, 1)):
        fit = bt.Mocha(dynamic=False, acyclicity=acyclicity).fit(events, **QUICK, draws=50)
        assert found(fit) >= {(0, 0), (0, 1), (1, 0)}
        graph = fit.graph(at=10).isel(sequence=0, time=0)
        np.testing.assert_allclose(graph["probability"].values.ravel()[:3], [1, 1, back], atol=0.1)
        assert float(graph["removed"]) == pytest.approx(0.3 * (1 - back), abs=0.08)
    strict = bt.Mocha(dynamic=False, acyclicity=1e5).fit(events, **QUICK, draws=50).edges()
    assert strict.query("source != target")["branching"].fillna(0).min() < 0.03


@given(st.integers(0, 10**6), st.sampled_from([3, 6, 70]))
def test_dropping_cycles_keeps_each_edge_that_heavier_ones_allow(seed, types):
    rng = np.random.default_rng(seed)
    source, target = np.divmod(rng.choice(types**2, min(types**2, 150), replace=False), types)
    weight = rng.random((1, len(source)))
    kept = weight > 0.2
    drop_cycles(weight, source, target, kept)
    graph = np.zeros((types, types), bool)
    for edge in np.argsort(-weight[0]):
        graph[source[edge], target[edge]] = True
        graph[source[edge], target[edge]] = weight[0, edge] > 0.2 and not has_cycle(graph)
    assert np.array_equal(kept[0], graph[source, target])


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


def test_a_fits_model_trains_on_from_its_networks(fit):
    again = fit.model.fit(fit.events, **QUICK | {"steps": 10}, draws=20)
    assert float(again.graph(at=35)["probability"].sel(source="b", target="c").mean()) < 0.3
    with pytest.raises(ValueError, match="unit='h'"):
        fit.model.fit(fit.events.conform(TYPES, "min"))
    with pytest.raises(ValueError, match="networks are for the types"):
        fit.model.fit(
            events_of(pd.DataFrame({"sequence": [0], "time": [1.0], "type": [0]}), 1, 2, 3.0)
        )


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
