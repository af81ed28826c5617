import io
import itertools

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import stats

import bayestpp as bt
from bayestpp.results.plots.words import short_names

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")

TYPES = A, B, C = "<script>", "$x^$", "_x"
TRUTH = {"baseline": 0.15, "branching": np.diag([0.8, 0.6], 1), "decay": 3, "lag": 1.5}
MODEL = bt.DelayedHawkes(4, lags="sequence", baseline="constant", forbid=[(C, A)])
QUICK = {"seed": 0, "progress": False}


@pytest.fixture(scope="module")
def events():
    truth = TRUTH | {"lag_sd": 0.2}
    return MODEL.simulate(truth, types=TYPES, sequences=20, end=30, seed=0, unit="h")


@pytest.fixture(scope="module")
def fit(events):
    return MODEL.fit(events, chains=1, warmup=40, draws=40, **QUICK)


@pytest.fixture(scope="module")
def mocha(events):
    return bt.Mocha(lags=True, graph=[(A, B), (B, C)]).fit(events, steps=20, draws=20, **QUICK)


@pytest.fixture(autouse=True)
def no_global_state():
    before = dict(mpl.rcParams)
    yield
    plt.close("all")
    assert dict(mpl.rcParams) == before


def words(axes):
    """All the text of a figure, which is drawn first: bad mathematics fails only then."""
    figure = np.ravel(axes)[0].figure
    figure.savefig(io.BytesIO(), dpi=30)
    return [text.get_text() for text in figure.findobj(Text) if text.get_text()]


def band_of(ax, place=0):
    """The x, low and high of a filled band."""
    points = pd.DataFrame(ax.collections[place].get_paths()[0].vertices, columns=["x", "y"])
    return points.groupby("x")["y"].agg(["min", "max"]).reset_index().to_numpy().T


def test_the_graph_labels_each_arrow_with_its_lag_and_probability(fit):
    ax = fit.plot_graph(0.9)
    lags = fit.edges()["lag"][:2]
    assert {*TYPES, *(f"{lag:.3g} h\n>99%" for lag in lags)} < set(words(ax))
    nodes = {
        text.get_text(): line.get_xydata()[0]
        for text, line in zip(ax.texts[:3], ax.lines, strict=True)
    }
    ends = sorted(np.array(arrow._posA_posB).tolist() for arrow in ax.patches)
    assert ends == sorted(np.array([nodes[a], nodes[b]]).tolist() for a, b in [(A, B), (B, C)])


def test_the_matrix_has_sources_down_and_marks_what_is_ruled_out(fit):
    ax = fit.plot_matrix("lag", 0.9)
    ruled_out, values = (image.get_array() for image in ax.images)
    assert np.argwhere(~ruled_out.mask).tolist() == [[2, 0]]
    assert np.argwhere(~values.mask).tolist() == [[0, 1], [1, 2]]
    lags = fit.edges().set_index(["source", "target"])["lag"]
    assert values.compressed().tolist() == [lags[A, B], lags[B, C]]
    assert [label.get_text() for label in ax.get_yticklabels()] == list(TYPES)
    assert "Lag (h)" in words(ax)


def test_lags_show_each_edges_interval(fit):
    ax, first = fit.plot_lags(0.9), fit.edges().iloc[0]
    assert ax.get_yticklabels()[0].get_text() == f"{first['source']} → {first['target']}"
    assert list(ax.lines[0].get_xdata()) == [first["lag_low"], first["lag_high"]]
    assert "Time after the cause (h)" in words(ax)


def test_sequences_are_ranked_by_their_own_lags(fit):
    (ax,) = fit.plot_sequence_lags(edges=[(B, C)], interval=0.5)
    own = (
        fit.lags(interval=0.5)
        .query("source == @B and target == @C and not population")
        .sort_values("lag")
    )
    np.testing.assert_array_equal(ax.lines[1].get_xdata(), own["lag"])
    bars = np.array(ax.collections[0].get_segments())[..., 0]
    np.testing.assert_array_equal(bars, own[["lag_low", "lag_high"]])
    assert {f"{B}\n→ {C}", "50% of the population"} < set(words(ax))


def test_a_few_sequences_densities_are_named(fit, events):
    (ax,) = fit.plot_lag_densities(few := events.select([3, 7]), edges=[(A, B)])
    means = [np.trapezoid(np.prod(line.get_data(), axis=0), line.get_xdata()) for line in ax.lines]
    own = fit.lags(few).query("source == @A and target == @B")["lag"]
    np.testing.assert_allclose(means[1:], own, rtol=0.01)
    assert {"sequence 3", "sequence 7", "the population"} < set(words(ax))


def test_kernels_show_their_table(mocha):
    (ax,), table = mocha.plot_kernels([(B, C)], interval=0.5), mocha.kernels([(B, C)], interval=0.5)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), table["kernel"])
    np.testing.assert_array_equal(band_of(ax).T, table[["time", "kernel_low", "kernel_high"]])
    assert "Added rate (per h)" in words(ax)


def test_mochas_graph_over_time_and_its_paths(mocha, events):
    ax = mocha.plot_graph_over_time(sequence=4, edges=[(B, C)])
    graph = mocha.graph(events.select([4]), at=[0.15, 29.85])["weight"].sel(source=B, target=C)
    np.testing.assert_allclose(ax.collections[0].get_array()[0, [0, -1]], graph[0], rtol=1e-5)
    assert "Sequence 4" in words(ax)
    ax = mocha.plot_paths(C)
    assert [bar.get_width() for bar in ax.patches] == mocha.paths(C)["probability"].tolist()
    assert f"{A} → {B} → {C}" in words(ax)


def test_rates_are_drawn_over_their_own_events(fit, events):
    (ax,) = fit.plot_rates(sequence=2, types=B)
    rate, _, marks = ax.lines
    own = events.to_frame().query("sequence == 2 and type == @B")["time"]
    np.testing.assert_array_equal(marks.get_xdata(), own)
    expected = fit.rates(events.select([2]), rate.get_xdata())["rate"].sel(type=B)[0]
    np.testing.assert_allclose(rate.get_ydata(), expected)
    assert {B, "rate (per h)"} < set(words(ax))


def test_an_added_cause_lifts_the_second_fan_after_its_lag(fit, events):
    (plain,) = fit.plot_forecast(events, 5, sequence=1, types=[B])
    table = fit.forecast(events.select([1]), plain.lines[0].get_xdata()).query("type == @B")
    np.testing.assert_array_equal(band_of(plain).T, table[["horizon", "count_low", "count_high"]])
    dose = pd.DataFrame({"sequence": [1, 2, 2], "time": 29.9, "type": A})
    (ax,) = fit.plot_forecast(None, "300min", types=[B], add=dose)
    assert ax.get_xlim() == (0, 5)
    gain = ax.lines[1].get_ydata() - ax.lines[0].get_ydata()
    np.testing.assert_allclose(gain[[1, -1]], [0, 0.8], atol=0.25)
    assert "with the edits" in words(ax)


def test_the_qq_band_holds_each_order_statistic_as_often_as_it_says(fit):
    (ax,) = fit.plot_residuals(types=[C], interval=0.8)
    residuals = np.sort(fit.residuals().query("type == @C")["residual"])
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), residuals)
    _, low, high = band_of(ax)
    draws = np.sort(stats.expon.rvs(size=(2000, len(residuals)), random_state=0))
    for beyond in (draws < low, draws > high):
        np.testing.assert_allclose(beyond.mean(axis=0), 0.1, atol=5 * np.sqrt(0.09 / 2000))
    assert f"{C} (n={len(residuals)})" in words(ax)


def test_predictive_checks_mark_what_lies_outside(fit):
    axes, table = fit.plot_predictive_check(interval=0.2), fit.predictive_check(interval=0.2)
    outside = table.query("observed < predicted_low or observed > predicted_high")["observed"]
    marked = np.concatenate([ax.lines[2].get_xdata() for ax in axes])
    assert 0 < len(marked) < len(table)
    assert sorted(marked) == sorted(outside)
    assert set(TYPES) < set(words(axes))


def test_a_point_estimate_with_no_edges_says_so():
    model = bt.DelayedHawkes(4, lags="sequence", graph=[])
    events = model.simulate({**TRUTH, "branching": 0}, types=2, sequences=5, end=30, seed=0)
    fit = model.fit(events, "map", **QUICK)
    for name in ("graph", "lags", "kernels", "sequence_lags", "lag_densities", "graph_over_time"):
        assert "No edge was found" in words(getattr(fit, f"plot_{name}")())
    assert "No path was found" in words(fit.plot_paths(0))


def test_panels_use_the_axes_that_they_are_given(fit):
    figure, both = Figure(), [(A, B), (B, C)]
    left, middle, right = figure.subplots(1, 3)
    assert list(fit.plot_kernels(both, ax=[left, middle])) == [left, middle]
    space = right.get_position()
    halves = fit.plot_kernels(both, ax=right)
    assert figure.axes == [left, middle, *halves]
    assert (halves[0].get_position().x0, halves[1].get_position().x1) == pytest.approx(
        space.intervalx
    )
    assert not plt.get_fignums()


def test_bad_arguments_are_named(fit, mocha, events):
    for call, message in [
        (lambda: fit.plot_graph(50), "probability must"),
        (lambda: fit.plot_matrix("size"), "'branching'"),
        (lambda: fit.plot_kernels(ax=[Figure().subplots()]), "axes: one a panel"),
        (lambda: fit.plot_rates(sequence="nobody"), "no sequence"),
        (lambda: fit.plot_rates(types=["other"]), "'other' is unknown"),
        (lambda: fit.plot_forecast(events, [1, 2]), "one positive time"),
        (lambda: mocha.plot_graph_over_time(value="lag"), "'weight' or"),
        (mocha.plot_sequence_lags, "lags='sequence'"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_shortened_labels_stay_distinct():
    start = "Mean arterial pressure, invasive, measured in the radial artery"
    labels = [f"{start} rises", f"{start} falls", 1, "1", "a\nb\0"]
    assert list(short_names(labels).values()) == [
        "Mean arterial… rises",
        "Mean arterial… falls",
        "1 [2]",
        "1 [3]",
        "a b\ufffd",
    ]


def test_25_long_labels_neither_overlap_nor_leave_the_figure():
    types = [f"Serum creatinine above the reference range, stage {i}" for i in range(25)]
    model = bt.DelayedHawkes(4, baseline="constant", graph=list(itertools.pairwise(types)))
    truth = TRUTH | {"branching": np.diag(np.full(24, 0.5), 1)}
    fit = model.fit(model.simulate(truth, types=types, sequences=4, end=30, seed=0), "map", **QUICK)
    for axes in (fit.plot_matrix(), fit.plot_lags(), fit.plot_kernels()):
        axes = np.ravel(axes)
        axes[0].figure.draw_without_rendering()
        texts = axes[0].get_yticklabels() if len(axes) == 1 else [ax._left_title for ax in axes]
        boxes, page = [text.get_window_extent() for text in texts], axes[0].figure.bbox
        assert len({text.get_text() for text in texts}) >= 24
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
        assert all(page.contains(*box.p0) and page.contains(*box.p1) for box in boxes)


@pytest.mark.parametrize("name", ["kernels", "lag_densities", "residuals", "forecast"])
def test_panels_that_share_their_axes_cut_nothing_off(fit, name):
    options = {"events": None, "horizon": 20} if name == "forecast" else {}
    count = len(getattr(fit, f"plot_{name}")(**options))
    axes = Figure().subplots(1, count + 1, sharex=True, sharey=True)
    axes[0].plot([0, 99], [0, 99])
    axes[0].set(xlim=(0, 0.01), ylim=(0, 0.01))  # As an earlier, smaller plot leaves them.
    getattr(fit, f"plot_{name}")(**options, ax=axes[1:])
    for ax in axes:
        assert ax.viewLim.y0 == 0
        assert (ax.viewLim.p1 >= ax.dataLim.p1).all()
