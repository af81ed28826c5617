"""A baseline that repeats on the events' own clock."""

from dataclasses import replace

import numpy as np
import oracle
import pandas as pd
import pytest
import torch

import bayestpp as bt
from bayestpp.models.mocha.specified import specified_process

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")

HOURS = np.where((np.arange(24) >= 8) & (np.arange(24) < 14), 3.4, 0.2)


def numeric_problem(ticks):
    parameters, events = oracle.random_problem(1, ticks, smooth=True, flexible=True)
    parameters["rhythm"] = np.random.default_rng(0).uniform(0.2, 2, (3, 5))
    return parameters, replace(events, origin=pd.Index([1.0, -2.1, 40.35]))


@pytest.mark.parametrize("ticks", [(0.0, 0.0, 0.0), (0.25, 2.0, 0.0)])
def test_the_likelihood_agrees_with_the_oracle(ticks):
    parameters, events = numeric_problem(ticks)

    def rhythm(s, target, times):
        clock, heights = events.origin[s] + times, parameters["rhythm"][target]
        return heights[(clock // 0.5 % 3).astype(int)] * heights[3 + (clock // 1.5 % 2).astype(int)]

    breaks = [np.arange(0, 12, 0.5) - origin % 0.5 for origin in events.origin]
    expected = oracle.log_likelihood(parameters, events, None, rhythm, breaks).sum()
    model = bt.DelayedHawkes(periodic={3.0: None, 1.5: 3})
    assert model.log_likelihood(parameters, events) == pytest.approx(expected, rel=1e-8)
    parameters = {name: x for name, x in parameters.items() if name not in ("lag", "onset_width")}
    parameters["branching"] = np.zeros((3, 3))
    expected = oracle.log_likelihood(parameters, events, None, rhythm, breaks).sum()
    found = bt.Mocha(periodic=model.periodic).log_likelihood(parameters, events)
    assert found == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("kind", [bt.DelayedHawkes, bt.Mocha])
def test_the_gradient_agrees_with_finite_differences(kind):
    (parameters, events), model = numeric_problem((0.25, 2.0, 0.0)), kind(periodic={1.5: 3, 3: 2})

    def total(trend, rhythm):
        values = parameters | {"trend": trend, "rhythm": rhythm}
        if kind is bt.DelayedHawkes:
            return torch.as_tensor(model.log_likelihood(values, events), dtype=torch.float64)
        del values["lag"], values["onset_width"]
        return specified_process(model, values, events, np.random.default_rng(0)).log_prob().sum()

    at = [torch.tensor(parameters[name], requires_grad=True) for name in ("trend", "rhythm")]
    assert torch.autograd.gradcheck(total, at, atol=1e-5)


@pytest.mark.parametrize("start", ["2021-03-26 17:20", "2021-10-29 09:00"])
def test_the_phase_follows_the_wall_clock_through_daylight_saving(start):
    rng, start = np.random.default_rng(0), pd.Timestamp(start, tz="Europe/Berlin")
    times = start + pd.to_timedelta(rng.integers(0, 100 * 60, 40), unit="min")
    frame = pd.DataFrame({"time": times, "type": "lab"})
    events = bt.Events.from_frame(frame, start=start, end=start + pd.Timedelta("100h"), unit="h")
    heights = rng.uniform(0.2, 2, 31)
    parameters = {"baseline": 0.4, "branching": 0.0, "decay": 1.0, "lag": 1.0}

    def rate(moments):
        return 0.4 * heights[moments.hour] * heights[24 + moments.day_of_week]

    minutes = pd.date_range(start, periods=100 * 60, freq="min")
    expected = np.log(rate(times)).sum() - rate(minutes).sum() / 60
    model = bt.DelayedHawkes(periodic=("week", "day"))
    found = model.log_likelihood(parameters | {"rhythm": heights[None]}, events)
    assert found == pytest.approx(expected, rel=1e-9)


@pytest.fixture(scope="module")
def wards():
    """Two independent types that are charted by day, in stays that begin at any time."""
    rng, rows = np.random.default_rng(0), []
    start = pd.Series(rng.integers(0, 24 * 60 * 30, 40) / 60)
    for stay, kind in np.ndindex(len(start), 2):
        times = start[stay] + rng.uniform(0, 72, rng.poisson(0.2 * 72 * HOURS.max()))
        kept = times[rng.uniform(0, HOURS.max(), len(times)) < HOURS[times.astype(int) % 24]]
        rows += [(stay, time // (1 / 60) / 60, "ab"[kind]) for time in kept]
    return oracle.make_events(rows, start=start, end=start + 72, unit="h", resolution=1 / 60)


def assert_has_the_rhythm(fit):
    rhythm = fit.idata.posterior["rhythm"]
    np.testing.assert_allclose(rhythm.mean("phase"), 1.0)
    assert rhythm["phase"].values[9] == "09:00"
    # An hour by day holds about 80 events of a type.
    error = rhythm.mean(("chain", "draw")).values - HOURS
    assert np.abs(error / np.sqrt(HOURS / 24)).max() < 4
    assert fit.edges()["probability"].max() < 0.5


def test_a_shared_rhythm_is_not_taken_for_edges(wards, tmp_path):
    options = {"seed": 0, "progress": False, "chains": 2, "warmup": 60, "draws": 100}
    with pytest.warns(bt.LagRangeWarning, match="periodic="):
        plain = bt.DelayedHawkes(6).fit(wards, **options)
    assert (plain.edges()["probability"] > 0.9).sum() >= 2
    fit = bt.DelayedHawkes(6, periodic="day").fit(wards, **options)
    assert_has_the_rhythm(fit)
    fit.save(tmp_path / "fit.nc")
    with_it, without = (
        x.log_likelihood(wards.take(range(8))) for x in (bt.load(tmp_path / "fit.nc"), plain)
    )
    assert with_it["log_likelihood"].sum() > without["log_likelihood"].sum() + 30


@pytest.mark.parametrize(
    ("model", "method", "options"),
    [
        (bt.DelayedHawkes(6), "svi", {"steps": 60, "draws": 100}),
        (bt.DelayedHawkes(6), "map", {}),
        (
            bt.DelayedHawkes(6, graph=[], baseline="constant"),
            "nuts",
            {"chains": 1, "warmup": 2, "draws": 4},
        ),
        (bt.Mocha(1, dynamic=False), "svi", {"steps": 20, "draws": 100}),
    ],
)
def test_the_other_engines_learn_it(wards, model, method, options):
    fit = replace(model, periodic="day").fit(wards, method, seed=0, progress=False, **options)
    if method == "nuts":  # With no candidates there is no table of edges to check.
        by_day = fit.idata.posterior["rhythm"][..., 8:14].mean()
        assert by_day == pytest.approx(3.4, abs=0.2)
    else:
        assert_has_the_rhythm(fit)


@pytest.mark.parametrize(
    ("periodic", "unit", "message"),
    [
        ("month", "h", "takes 'hour', 'day', 'week' or positive numbers"),
        (True, "h", "got True"),
        (-24, "h", "got -24"),
        ({"day": 1}, "h", "at least 2 steps"),
        ("day", None, "needs events that have a unit"),
        (("day", 36), "h", "whole number of the shorter period 'day'"),
        (("day", 24), "h", "whole number of the shorter period"),
    ],
)
def test_bad_settings_are_named(wards, periodic, unit, message):
    with pytest.raises(ValueError, match=message):
        bt.DelayedHawkes(6, periodic=periodic).fit(replace(wards, unit=unit), progress=False)
