"""The ELBO's gradients, the guides, and the loops that users write themselves."""

import numpy as np
import oracle
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, SVI, Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from torch.profiler import profile

import bayestpp as bt
from bayestpp.models.lag_laws import FAMILY_LAWS, GridLags

TRUTH = {
    "baseline": [0.3, 0.1],
    "branching": [[0, 0.7], [0, 0]],
    "decay": 3.0,
    "lag": 1.5,
    "lag_sd": 0.3,
}
SHARED = TRUTH | {"lag_sd": 0}
PAPER = {"max_lag": 4, "onset": "sharp", "baseline": "constant", "graph": [(0, 1)]}
MODEL = bt.DelayedHawkes(**PAPER, lags="sequence")

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True)
def _own_store():
    pyro.set_rng_seed(0)
    with pyro.get_param_store().scope():
        yield


@pytest.fixture(scope="module")
def cohort():
    lags = MODEL.draw_lags(TRUTH, 300, 0)
    events = MODEL.simulate(TRUTH | {"sequence_lag": lags}, sequences=300, end=30, seed=1)
    return events.select(range(100)), events.select(range(100, 300)), lags[100:, 0, 1]


@pytest.fixture(scope="module")
def exact(cohort):
    return MODEL.fit(cohort[0], seed=0, progress=False)


def held(names):
    shapes = {name: (2,) if name == "baseline" else (2, 2) for name in names}
    return {
        name: torch.tensor(np.broadcast_to(TRUTH[name], shape) + 1e-9)
        for name, shape in shapes.items()
    }


def make_law(family, values):
    if family == "grid":
        return GridLags(
            torch.linspace(0, 4, 9).double(),
            values[0] * torch.arange(8.0) - values[1] * torch.arange(8.0) ** 2,
        )
    return FAMILY_LAWS[family](values[0], values[1], 4.0)


@pytest.mark.parametrize("family", ["grid", *FAMILY_LAWS])
@pytest.mark.parametrize("lags", ["shared", "sequence"])
def test_the_lag_gradient_is_that_of_the_expected_likelihood(family, lags):
    """On a sharp onset, where differentiating through the lag points the wrong way."""
    events, beta = MODEL.simulate(SHARED, sequences=3, end=30, seed=0), 2.0
    fixed = held(["baseline", "branching", "decay", *["lag", "lag_sd"] * (lags == "sequence")])
    model = poutine.condition(bt.DelayedHawkes(**PAPER, lags=lags), fixed)
    values = torch.tensor([1.6, 0.25], dtype=torch.float64, requires_grad=True)

    def guide(events):
        if family == "grid":
            law = make_law(family, values)
            shape = (2, 2) if lags == "shared" else (3, 1)
            law = GridLags(law.bounds, law.log_mass.expand(*shape, -1))
        else:
            law = make_law(
                family, values[:, None, None].expand(2, *((2, 2) if lags == "shared" else (3, 1)))
            )
        if lags == "shared":
            pyro.sample("lag", law.to_event(2))
        else:
            with pyro.plate("sequence", 3):
                pyro.sample("sequence_lag", law.to_event(1))

    grid = torch.linspace(0, 4, 16_001).double()[1:] - 1 / 8000
    curve = torch.from_numpy(MODEL.lag_profile(SHARED, events, 0, 1, grid.numpy()).sum(axis=0))
    prior, copies = (
        (make_law("normal", torch.tensor([1.5, 0.3]).double()).log_prob(grid), 3)
        if lags == "sequence"
        else (-np.log(4), 4)
    )

    def expected_loss(point):
        own = make_law(family, point).log_prob(grid)
        return -(own.exp() * (curve - beta * copies * (own - prior))).sum().item() / 4000

    steps = 1e-4 * torch.eye(2).double()
    slopes = [
        (expected_loss(values.detach() + step) - expected_loss(values.detach() - step)) / 2e-4
        for step in steps
    ]
    elbo = bt.ProfileELBO(beta)
    estimates = [
        torch.autograd.grad(elbo.differentiable_loss(model, guide, events), values)[0].numpy()
        for _ in range(240)
    ]
    oracle.assert_agrees(estimates, slopes, 2e-3 * np.abs(slopes).max())
    assert np.std(estimates, axis=0)[0] < abs(slopes[0])


@pytest.mark.parametrize("lags", ["shared", "sequence"])
def test_a_stock_elbo_on_a_sharp_onset_is_refused(cohort, lags):
    model = bt.DelayedHawkes(**PAPER, lags=lags)
    with pytest.raises(ValueError, match=r"jumps.*ProfileELBO"):
        SVI(model, AutoNormal(model), pyro.optim.Adam({}), Trace_ELBO()).step(cohort[0])


def test_the_guide_refuses_an_elbo_that_would_not_train_it(cohort):
    guide = bt.HawkesGuide(MODEL, cohort[0])
    with pytest.raises(ValueError, match="ProfileELBO"):
        SVI(MODEL, guide, pyro.optim.Adam({}), Trace_ELBO()).step(cohort[0])


def test_a_users_own_svi_loop(cohort, exact):
    events = cohort[0]
    guide = bt.HawkesGuide(MODEL, events, batch_size=25)
    svi = SVI(MODEL, guide, pyro.optim.Adam({"lr": 0.02}), bt.ProfileELBO(beta=1.0))
    for _ in range(300):
        svi.step(events)
    lags = [draw["lag"][0, 1] for draw in guide.sample_population(200)]

    row = exact.edges(0.99).iloc[0]
    assert row["lag_low"] < np.mean(lags) < row["lag_high"]


def test_a_users_own_mcmc_loop(cohort, exact):
    mcmc = MCMC(bt.HawkesKernel(MODEL), num_samples=400, warmup_steps=100, disable_progbar=True)
    mcmc.run(cohort[0])
    lags = mcmc.get_samples()["sequence_lag"]

    assert lags.shape == (400, 100, 1)
    table = exact.lags()
    error = (table["lag_high"] - table["lag_low"]).to_numpy() / 3.3 / np.sqrt(50)
    oracle.assert_agrees(lags[..., 0].numpy(), table["lag"].to_numpy(), error)


def assert_close_to(fit, exact, names, shift=0.6, ratio=1.45):
    """Means within a share of the posterior's deviation, and deviations within a factor."""
    for name in names:
        own, true = (x.idata.posterior[name].values[..., 0, 1] for x in (fit, exact))
        assert abs(own.mean() - true.mean()) < shift * true.std(), name
        assert 1 / ratio < own.std() / true.std() < ratio, name


@pytest.mark.parametrize("options", [{}, {"batch_size": 20, "anneal": 100}])
def test_svi_matches_the_exact_posterior(cohort, exact, options):
    fit = MODEL.fit(cohort[0], "svi", seed=0, progress=False, **options)
    assert_close_to(fit, exact, ["branching", "decay", "lag", "lag_sd"])
    assert len(fit.losses) < 5000
    assert np.array_equal(fit.idata.training["loss"], fit.losses)


@pytest.mark.parametrize(("onset", "resolution"), [("sharp", 0), ("smooth", 0), ("sharp", 0.5)])
def test_svi_with_shared_lags_matches_the_exact_posterior(onset, resolution):
    truth = SHARED | {"onset_width": 1.0 * (onset == "smooth")}
    events = bt.DelayedHawkes().simulate(truth, sequences=60, end=30, seed=0, resolution=resolution)
    model = bt.DelayedHawkes(4, onset=onset)
    fit, exact = (model.fit(events, method, seed=0, progress=False) for method in ("svi", "mcmc"))
    assert (fit.edges()["probability"] > 0.5).tolist() == [True, False, False, False]
    assert_close_to(fit, exact, ["branching", "delay", "lag"], 0.8, 1.8)


def test_a_gate_is_near_the_exact_probability_of_a_doubtful_edge():
    truth = SHARED | {"branching": [[0, 0.06], [0, 0]]}
    priors = {
        "edge": dist.Bernoulli(0.5),
        "lag": dist.Delta(torch.tensor(1.5)),
        "decay": dist.Delta(torch.tensor(3.0)),
    }
    model = bt.DelayedHawkes(
        4, onset="sharp", baseline="constant", forbid=[(0, 0), (1, 0), (1, 1)], priors=priors
    )
    found = []
    for seed in range(4):
        events = bt.DelayedHawkes().simulate(truth, sequences=8, end=30, seed=seed)
        found.append(
            [
                model.fit(events, method, seed=0, progress=False).edges()["probability"].item()
                for method in ("svi", "mcmc")
            ]
        )
    found = np.array(found)
    assert (abs(found[:, 1] - 0.5) < 0.4).any()
    np.testing.assert_allclose(found[:, 0], found[:, 1], atol=0.15)


def test_a_larger_beta_widens_the_guide(cohort):
    spreads = [
        MODEL.fit(cohort[0], "svi", seed=0, progress=False, beta=beta)
        .idata.posterior["branching"][..., 0, 1]
        .std()
        for beta in (1, 4)
    ]
    assert 1.6 < spreads[1] / spreads[0] < 3


def rmse(fit, cohort, **options):
    return np.sqrt(np.mean((fit.lags(cohort[1], **options)["lag"] - cohort[2]) ** 2))


def test_the_encoder_alone_nearly_matches_the_exact_posterior_on_new_sequences(cohort, exact):
    fit = MODEL.fit(cohort[0], "amortized", seed=0, progress=False)
    population = cohort[2].std()
    assert (
        population - rmse(fit, cohort, exact=False) > 0.9 * (population - rmse(exact, cohort)) > 0
    )
    # A sequence's answer does not depend on which others come with it.
    alone = fit.lags(cohort[1].select([105]), exact=False)["lag"].item()
    assert alone == pytest.approx(fit.lags(cohort[1], exact=False)["lag"][5], abs=1e-5)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("svi", {"guide": "normal"}),
        ("svi", {"guide": "lognormal"}),
        ("amortized", {"guide": "normal", "refine": False}),
        ("amortized", {"guide": "grid", "refine": False}),
        ("amortized", {"guide": "exponential"}),
        (
            "amortized",
            {"encoder": "paper", "guide": "lognormal", "refine": False, "embeddings": ["time"]},
        ),
        ("amortized", {"encoder": "paper"}),
    ],
)
def test_every_guide_finds_the_population_lag(cohort, method, options):
    fit = MODEL.fit(cohort[0], method, seed=0, progress=False, steps=150, **options)
    assert fit.edges().loc[0, "lag"] == pytest.approx(
        1.5, abs=0.4 if "paper" in options.values() else 0.15
    )
    assert np.isfinite(fit.losses).all()


def test_held_out_events_stop_training_early(cohort):
    fit = MODEL.fit(cohort[0], "svi", seed=0, progress=False, steps=3000, valid=cohort[1])
    assert len(fit.losses) < 3000


def test_the_encoders_memory_is_linear_in_a_sequences_length(cohort):
    encoder = bt.HawkesGuide(MODEL, cohort[0], encoder="gaps").lags

    def allocated(events_wanted):
        events = MODEL.simulate(TRUTH, end=events_wanted / 0.6, seed=0)
        with profile(profile_memory=True) as record:
            encoder(events).mean.sum().backward()
        return sum(max(event.self_cpu_memory_usage, 0) for event in record.events())

    assert allocated(100_000) < min(11 * allocated(10_000), 2e9)


@pytest.mark.parametrize(
    ("model", "method", "options", "message"),
    [
        (MODEL, "svi", {"beta": 0}, "beta must be"),
        (MODEL, "svi", {"guide": "gamma"}, "guide takes 'grid'"),
        (MODEL, "amortized", {"encoder": "rnn"}, "encoder takes 'gaps'"),
        (MODEL, "amortized", {"device": "abacus"}, "device='abacus'"),
        (bt.DelayedHawkes(), "amortized", {}, "needs lags='sequence'"),
    ],
)
def test_bad_options_are_named(cohort, model, method, options, message):
    with pytest.raises(ValueError, match=message):
        model.fit(cohort[0], method, progress=False, **options)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_encoder_gives_the_same_law_on_a_gpu(cohort):
    fit = MODEL.fit(cohort[0], "amortized", seed=0, progress=False, steps=150, device="cuda")
    on_gpu = fit.lags(cohort[1], exact=False)["lag"]
    fit._draws.encoder.cpu()
    np.testing.assert_allclose(fit.lags(cohort[1], exact=False)["lag"], on_gpu, atol=1e-3)
