"""Reading a fitted `Mocha`: its graphs, paths, rates and scores."""

import pickle

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mocha_oracle import events_of
from mocha_problems import CHAIN, QUICK, SIMULATOR, TYPES, found, switching
from scipy.sparse.csgraph import connected_components

import bayestpp as bt
from bayestpp.numerics.dags import drop_cycles


@pytest.fixture(scope="module")
def fit():
    return bt.Mocha().fit(switching(0, 120), seed=0, progress=False)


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


def test_a_fits_model_trains_on_from_its_networks(fit):
    again = fit.model.fit(fit.events, **QUICK | {"steps": 10}, draws=20)
    assert float(again.graph(at=35)["probability"].sel(source="b", target="c").mean()) < 0.3
    with pytest.raises(ValueError, match="unit='h'"):
        fit.model.fit(fit.events.conform(TYPES, "min"))
    with pytest.raises(ValueError, match="networks are for the types"):
        fit.model.fit(
            events_of(pd.DataFrame({"sequence": [0], "time": [1.0], "type": [0]}), 1, 2, 3.0)
        )
