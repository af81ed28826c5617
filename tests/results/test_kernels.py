import numpy as np
import pytest
from scipy import stats

import bayestpp as bt

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")

TRUTH = {"baseline": 0.2, "branching": [[0, 0.8], [0, 0]], "decay": 3, "lag": 1.5, "lag_sd": 0.3}
SETTINGS = {"max_lag": 4, "baseline": "constant", "graph": [("a", "b")]}


@pytest.fixture(scope="module")
def events():
    model = bt.DelayedHawkes(lags="sequence")
    return model.simulate(TRUTH, types=["a", "b"], sequences=10, end=30, seed=0)


def fitted(model, events, method="svi"):
    options = {"steps": 10, "draws": 12} if method == "svi" else {}
    fit = model.fit(events, method, seed=0, progress=False, **options)
    return fit, {name: x[0, :, 0, 1] for name, x in fit._draws.posterior.items() if x.ndim == 4}


def by_brute_force(time, branching, decay, lags, width):
    """The paper's sharp kernel, averaged over lags and over points in the onset's box."""
    box = (np.arange(200) + 0.5) / 200 - 0.5
    onsets = lags[:, None] + np.minimum(width, 2 * lags)[:, None] * box
    return [branching * stats.expon.pdf(t - onsets, scale=1 / decay).mean() for t in time]


@pytest.mark.parametrize("lags", ["shared", "sequence"])
def test_hawkes_kernels_and_their_bands_match_a_brute_force_average(events, lags):
    fit, draws = fitted(bt.DelayedHawkes(lags=lags, **SETTINGS), events)
    time, curves = [0.5, 1.3, 1.7, 2.5], []
    for i, lag in enumerate(draws["lag"][:, None]):
        if lags == "sequence":
            mean, sd = draws["untruncated_lag"][i], draws["untruncated_lag_sd"][i]
            shares = (np.arange(400) + 0.5) / 400
            lag = stats.truncnorm.ppf(shares, -mean / sd, (4 - mean) / sd, mean, sd)
        shape = draws["branching"][i], draws["decay"][i], lag, draws["onset_width"][i]
        curves.append(by_brute_force(time, *shape))
    table = fit.kernels(at=time, interval=0.5)
    assert table[["source", "target", "time"]].to_numpy().tolist() == [["a", "b", t] for t in time]
    expected = [np.mean(curves, axis=0), *np.quantile(curves, [0.25, 0.75], axis=0)]
    np.testing.assert_allclose(table.iloc[:, 3:].T, expected, atol=0.01)


def test_without_lags_the_kernel_is_an_exponential(events):
    fit, draws = fitted(bt.DelayedHawkes(lags="none", **SETTINGS), events, "map")
    table = fit.kernels()
    expected = draws["branching"] * stats.expon.pdf(table["time"], scale=1 / draws["decay"])
    np.testing.assert_allclose(table["kernel"], expected)


@pytest.mark.parametrize("settings", [{}, {"lags": True}, {"kernel": "paper"}], ids=str)
def test_a_static_mochas_kernel_is_the_rate_after_one_cause(events, settings):
    fit, draws = fitted(bt.Mocha(1, dynamic=False, **SETTINGS, **settings), events, "map")
    lone = bt.Events.from_arrays([1.0], [[0, 1], [1, 1]], 10, ["a", "b"])
    time = np.array([0.1, 1.0, 3.0])
    rate = fit.intensity(lone, 1 + time).sel(type="b", order=1)[0]
    np.testing.assert_allclose(fit.kernels(at=time)["kernel"], rate, rtol=0.01)
    table = fit.kernels()
    area = np.trapezoid(table["kernel"], table["time"])
    assert area == pytest.approx(draws["branching"].item(), rel=0.03)


def test_bad_arguments_are_named(events):
    fit, _ = fitted(bt.DelayedHawkes(**SETTINGS), events, "map")
    assert fit.kernels([]).empty
    for arguments, message in [
        ({"edges": ("a", "b")}, "list of"),
        ({"edges": [("a", "c")]}, "'c' is unknown"),
        ({"edges": [("b", "a")]}, "no draw has"),
        ({"at": [-1]}, "at must"),
        ({"at": "soon"}, "at must"),
        ({"interval": 90}, "interval must"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.kernels(**arguments)
