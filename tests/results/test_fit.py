import pickle

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import special
from truths import true_fit

import bayestpp as bt
from bayestpp.inference.diagnostics import rhat_and_ess

TRUTH = {"baseline": [0.3, 0.1], "branching": [[0, 0.6], [0, 0]], "decay": 2.0, "lag": 1.5}
SHAPE = {"types": ["dose", "relief"], "end": 40, "unit": "h"}
MODEL = bt.DelayedHawkes(4)


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(MODEL.simulate(TRUTH, **SHAPE, sequences=60, seed=0), seed=0, progress=False)


def test_the_edge_table_summarises_the_draws_that_have_the_edge(fit):
    table, posterior = fit.edges(0.8), fit.idata.posterior
    variables = ["branching", "lag", "delay", "decay", "onset_width"]
    assert list(table) == [
        "source",
        "target",
        "probability",
        *(v + end for v in variables for end in ("", "_low", "_high")),
        "note",
    ]
    assert table.loc[0, ["source", "target", "probability"]].tolist() == ["dose", "relief", 1]
    for row in table[table["probability"] > 0].itertuples():
        draws = posterior.sel(source=row.source, target=row.target)
        delay = (draws["lag"] + 1 / draws["decay"]).values[draws["edge"] == 1]
        assert row.probability == pytest.approx(draws["edge"].mean())
        assert [row.delay_low, row.delay, row.delay_high] == pytest.approx(
            np.quantile(delay, [0.1, 0.5, 0.9])
        )
    with pytest.raises(ValueError, match="interval must be"):
        fit.edges(90)


def test_the_groups_follow_the_documented_layout(fit):
    posterior, level = fit.idata.posterior, fit.idata.sequence_posterior["level"]
    assert posterior["edge"].dtype == np.int8
    assert posterior["trend"].dims == ("chain", "draw", "type", "knot")
    assert np.array_equal(posterior["branching"] > 0, posterior["edge"] == 1)
    lengths = np.diff(np.append(posterior["knot"], 40))
    np.testing.assert_allclose(posterior["trend"].values @ lengths / 40, 1)
    assert level.dims == ("chain", "draw", "sequence", "type")
    assert np.isin(level["draw"], posterior["draw"]).all()
    assert fit.idata.observed_data["events"].sum() == len(fit.events)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_arviz_takes_the_fit(fit):
    names = ["branching", "lag", "decay"]
    summary = az.summary(fit.idata)
    assert float(summary.loc["lag[dose, relief]", "mean"]) == pytest.approx(1.5, abs=0.05)
    draws = np.stack([fit.idata.posterior[name].values[..., 0, 1] for name in names], axis=-1)
    rhat, ess = rhat_and_ess(draws)
    np.testing.assert_allclose(
        rhat, [az.rhat(fit.idata, var_names=names)[name][0, 1] for name in names], atol=1e-9
    )
    np.testing.assert_allclose(
        ess, [az.ess(fit.idata, var_names=names)[name][0, 1] for name in names], rtol=0.1
    )
    assert fit.convergence.converged
    elpd = az.loo(fit.idata).elpd
    assert 0 < fit.log_likelihood(fit.events)["log_likelihood"].sum() - elpd < 15
    az.plot_trace(fit.idata, var_names=["lag", "baseline"])
    assert plt.get_fignums()
    plt.close("all")


def test_held_out_scores_average_the_likelihood_over_the_draws():
    model = bt.DelayedHawkes(4, baseline="constant")
    with pytest.warns(bt.ConvergenceWarning):
        fit = model.fit(
            model.simulate(TRUTH, **SHAPE, sequences=10, seed=0), seed=0, progress=False, draws=5
        )
    new, posterior = model.simulate(TRUTH, **SHAPE, sequences=3, seed=1), fit.idata.posterior
    draws = [
        {name: values.values[index] for name, values in posterior.data_vars.items()}
        for index in np.ndindex(4, 5)
    ]
    expected = special.logsumexp(
        [oracle.log_likelihood(draw, new) for draw in draws], axis=0
    ) - np.log(20)
    np.testing.assert_allclose(fit.log_likelihood(new)["log_likelihood"], expected)
    np.testing.assert_allclose(
        fit.idata.log_likelihood["events"][3, 4], oracle.log_likelihood(draws[-1], fit.events)
    )


def test_new_events_are_matched_by_label_and_unit(fit):
    frame = MODEL.simulate(TRUTH, **SHAPE, sequences=5, seed=1).to_frame()
    plain = fit.log_likelihood(bt.Events.from_frame(frame, start=0, end=40, unit="h"))
    minutes = bt.Events.from_frame(
        frame.assign(time=frame["time"] * 60),
        start=0,
        end=2400,
        unit="min",
        types=["relief", "dose"],
    )
    pd.testing.assert_frame_equal(fit.log_likelihood(minutes), plain)
    assert plain["events"].tolist() == frame.groupby("sequence").size().tolist()
    doses = frame[frame["type"] == "dose"]
    some, padded = (
        bt.Events.from_frame(doses, start=0, end=40, unit="h", types=types)
        for types in (None, SHAPE["types"])
    )
    pd.testing.assert_frame_equal(fit.log_likelihood(some), fit.log_likelihood(padded))
    with pytest.raises(ValueError, match="'rash' is unknown"):
        fit.log_likelihood(
            bt.Events.from_frame(doses.assign(type="rash"), start=0, end=40, unit="h")
        )


def test_no_fit_beats_the_truth_on_poisson_data():
    truth = TRUTH | {"branching": 0}
    fit = MODEL.fit(MODEL.simulate(truth, **SHAPE, sequences=100, seed=0), seed=0, progress=False)
    new = MODEL.simulate(truth, **SHAPE, sequences=1000, seed=1)
    gain = fit.log_likelihood(new)["log_likelihood"] - oracle.log_likelihood(truth, new)
    assert -0.1 < gain.mean() < 3 * gain.sem()


@pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")
def test_the_probability_of_stationarity(fit):
    assert fit.stationary_probability == 1
    model = bt.DelayedHawkes(lags="none", baseline="constant")
    exploding = model.simulate(
        {"baseline": 0.5, "branching": 1.5, "decay": 1}, sequences=30, end=8, seed=0
    )
    assert model.fit(exploding, seed=0, progress=False, draws=100).stationary_probability < 0.01


def test_the_repr_gives_the_findings(fit):
    text = repr(fit)
    assert all(
        part in text
        for part in ("up to 4 h", "Converged", "dose -> relief", "delay (h)", "stationary: 1.00")
    )
    assert "relief -> dose" not in text


def test_a_fit_can_be_sent_to_another_process(fit):
    assert fit.idata is fit.idata
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).edges(), fit.edges())


@pytest.mark.parametrize("window", [{"start": 0, "end": 12}, {}])
def test_a_few_new_events_are_read_on_the_fits_clock(window):
    events = MODEL.simulate(TRUTH, **SHAPE, sequences=20, seed=0, resolution=1)
    fit = MODEL.fit(events, "map", seed=0)

    def score(rows, **keywords):
        new = oracle.make_events(rows, unit="h", **window, **keywords)
        return fit.log_likelihood(new)["log_likelihood"].item()

    hourly = [(1, "dose"), (3, "relief"), (6, "dose"), (7, "relief")]
    assert oracle.make_events(hourly).resolution.tolist() == [0, 0]
    assert score(hourly) == pytest.approx(score(hourly, resolution=1))
    exact = oracle.make_events(
        [(1.2, "dose"), (3, "relief"), (6.9, "dose"), (7.3, "relief")], unit="h"
    )
    assert exact.like(events).resolution.tolist() == [0, 0]


def test_total_effects_equal_the_sum_over_paths():
    branching = np.array([[0, 0.5, 0.2, 0], [0, 0.3, 0.6, 0], [0, 0, 0, 0], [0.1, 0, 0, 1.2]])
    lag = np.arange(1.0, 17).reshape(4, 4)
    truth = {"baseline": 0.1, "branching": branching, "decay": 2.0, "lag": lag}
    events = oracle.make_events([(1.0, 0)], start=0, end=2, types=range(4))
    table = true_fit(truth, events).total_effects().set_index(["source", "target"])
    loops = np.arange(200)
    weights = np.append(0.2, 0.5 * 0.3**loops * 0.6)
    delays = np.append(3.5, 2.5 + 6.5 * loops + 7.5)
    expected = weights.sum(), np.average(delays, weights=weights)
    assert table.loc[(0, 2), ["effect", "delay"]].tolist() == pytest.approx(expected)
    assert table.loc[(3, 2), "effect"] == np.inf
    assert len(table) == 8
