"""With arbitrary networks, MOCHA's predictions agree with its rate and its simulator."""

from dataclasses import replace

import numpy as np
import oracle
import pyro.distributions as dist
import pytest
import torch
from mocha_oracle import random_events, with_random_networks
from scipy import integrate

import bayestpp as bt

SETTINGS = [{}, {"scorer": "gat", "max_order": 3}, {"kernel": "paper"}, {"lags": True}]


def random_fit(settings, events):
    pairs = [(u, v) for u in range(3) for v in range(3)]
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
