"""With arbitrary networks, MOCHA's predictions agree with its rate and its simulator."""

from dataclasses import replace

import numpy as np
import oracle
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from mocha_oracle import random_events, with_random_networks
from scipy import integrate

import bayestpp as bt
from bayestpp.prediction.mocha import LinearOutlook, MochaOutlook

LINEAR = {"dynamic": False, "max_order": 1}
SETTINGS = [{}, {"scorer": "gat", "max_order": 3}, {"kernel": "paper"}, {"lags": True}, LINEAR]


def random_fit(settings, events):
    targets = set(range(3)) - set(settings.get("exogenous", ()))
    pairs = [(u, v) for u in range(3) for v in targets]
    model = bt.Mocha(graph=pairs, baseline="constant", **settings)
    model, values = with_random_networks(model, events, dtype=torch.float32)
    del values["edge"]
    values["branching"] /= 2
    priors = {name: dist.Delta(torch.tensor(value).double()) for name, value in values.items()}
    return replace(model, priors=priors).prior(events, draws=1)


@pytest.mark.parametrize("settings", SETTINGS)
def test_the_next_event_follows_from_the_intensity(settings):
    events = random_events(0, sizes=(12,))
    fit, cut = random_fit(settings, events), events.to_frame()["time"].iloc[8]
    waits = np.append(0, np.geomspace(1e-4, 60, 2000))
    past = events.until(np.array([np.nextafter(cut, np.inf)]))
    rates = fit.intensity(past, cut + waits + 1e-9).sum("order").values[0]
    survival = np.exp(-integrate.cumulative_trapezoid(rates.sum(axis=1), waits, initial=0))
    row = fit.predict_next().set_index("time").loc[cut]
    assert row["wait"] == pytest.approx(integrate.trapezoid(survival, waits), rel=0.015)
    chances = integrate.trapezoid(rates * survival[:, None], waits, axis=0)
    np.testing.assert_allclose(row[["p_0", "p_1", "p_2"]].to_numpy(float), chances, atol=0.005)
    first = fit.futures(past, 3.0, paths=1000).groupby("path").head(1)
    soon = np.interp(row["wait_median"], waits, 1 - survival)
    oracle.assert_calibrated(
        np.full(1000, soon), np.arange(1000) < (first["time"] - cut < row["wait_median"]).sum()
    )


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("tick", [0, 0.5])
def test_attributions_and_rates_add_up_to_the_intensity(settings, tick):
    events = random_events(1, sizes=(40,), end=12.0)
    frame = events.to_frame()
    frame["time"] = frame["time"] // tick * tick if tick else frame["time"]
    events = bt.Events.from_frame(frame, start=0, end=12, resolution=tick)
    fit = random_fit(settings, events)
    met = fit.residuals()
    cell = np.arange(len(met)), met["type"].to_numpy()
    by_order = fit.intensity(at=met["time"]).values[0][cell]
    np.testing.assert_allclose(met["rate"], by_order.sum(axis=1), rtol=2e-3)
    np.testing.assert_allclose(
        fit.rates(at=met["time"])["rate"].values[0][cell], met["rate"], rtol=2e-3
    )
    table = (
        fit.attribute(least=1e-6).groupby(["cause", "event"], observed=True)["probability"].sum()
    )
    np.testing.assert_allclose(
        table["background"], by_order[:, 0] / by_order.sum(axis=1), rtol=2e-3
    )
    assert table["remainder"].max() < 2e-3


@pytest.mark.parametrize("tick", [0, 0.25])
def test_simulated_events_pass_the_checks(tick):
    events = random_events(2, sizes=(12,) * 4, resolution=0)
    fit = random_fit({}, replace(events, resolution=np.full(3, float(tick))))
    events = fit.simulate(300, end=10, seed=0)
    assert fit.residual_tests(events)["p_value"].min() > 1e-3
    assert fit.predictive_check(events.take(range(60)), replicas=50)["p_value"].quantile(0.3) > 0.05


@pytest.mark.parametrize("ticks", [(0, 0, 0), (1, 1, 1), (2, 0.5, 0)])
def test_clusters_and_thinning_draw_the_same_futures_of_a_linear_model(ticks):
    frame, paths = random_events(3, sizes=(25,)).to_frame().query("time > 0"), 6000
    tick = np.array(ticks)[frame["type"].to_numpy(int)]
    frame = frame.assign(time=np.where(tick, frame["time"] // tick.clip(0.1) * tick, frame["time"]))
    events = bt.Events.from_frame(frame, start=0, end=6, resolution=dict(enumerate(ticks)))
    fit = random_fit(LINEAR | {"exogenous": [0]}, events)
    added, tables = pd.DataFrame({"sequence": 0, "time": [6.0] * 20, "type": 0}), []
    assert fit._particles.kind is LinearOutlook
    for fit._particles.kind in (LinearOutlook, MochaOutlook):
        tables.append(fit.what_if(events, [2, 4, 8], add=added, paths=paths).query("type > 0"))
    for column in ("count", "edited", "difference"):
        ours, theirs = (table[column].to_numpy() for table in tables)
        # Clusters of under two events on average have at most four times a Poisson's variance.
        assert (np.abs(ours - theirs) <= 4 * np.sqrt(4 * (ours + theirs) / paths)).all()
    assert tables[0]["difference"].max() > 0.2
