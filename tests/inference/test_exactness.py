"""The sampler against enumeration with quadrature, and against its own prior (Geweke's test)."""

import itertools

import numpy as np
import oracle
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

import bayestpp as bt
from bayestpp.inference import mcmc, sites
from bayestpp.inference.chain import Chain
from bayestpp.models.layout import streams_of
from bayestpp.numerics.sampler.state import edge_buffers

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.BayestppWarning")


def midpoints(law, count):
    return law.ppf((np.arange(count) + 0.5) / count)


@pytest.mark.parametrize("twins", [False, True])
def test_edges_and_lags_agree_with_enumeration(twins):
    """Two candidate causes of one type: four graphs, each integrated on a grid."""
    causes = {"a": [1.0, 4.0, 8.0], "b": [1.0, 4.0, 7.5] if twins else [2.2, 6.1, 7.4]}
    effects, end, decay = np.array([2.3, 2.5, 5.4, 7.0, 9.3]), 11.0, 2.0
    rows = [(t, label) for label, times in (causes | {"c": effects}).items() for t in times]
    events = oracle.make_events(rows, start=0, end=end, resolution=0)
    priors = {
        "baseline": dist.Gamma(2.0, 8.0),
        "branching": dist.Gamma(3.0, 4.0),
        "decay": dist.Delta(torch.tensor(decay)),
        "lag": dist.Normal(1.0, 1.0),
        "inclusion": dist.Beta(2.0, 3.0),
    }
    forbid = [
        pair for pair in itertools.product("abc", repeat=2) if pair not in [("a", "c"), ("b", "c")]
    ]
    model = bt.DelayedHawkes(2, onset="sharp", baseline="constant", forbid=forbid, priors=priors)
    posterior = model.fit(events, seed=0, progress=False, chains=2, draws=8000).idata.posterior

    # Cells end at the gaps, where the likelihood jumps. The strengths integrate by Gauss-Laguerre.
    lags = (np.arange(100) + 0.5) / 50
    lag_weight = stats.norm(1, 1).pdf(lags) / stats.norm(1, 1).pdf(lags).sum()
    rate, mass = {}, {}
    for label, times in causes.items():
        rate[label] = np.array(
            [
                [sum(oracle.delay_density(t - s, decay, lag, 0) for s in times) for t in effects]
                for lag in lags
            ]
        )
        mass[label] = np.array(
            [sum(oracle.delay_cdf(end - s, decay, lag, 0) for s in times) for lag in lags]
        )
    nodes, weights = np.polynomial.laguerre.laggauss(8)
    mu = nodes / 19
    mu_weight = weights * np.exp(nodes) * stats.gamma(2, scale=1 / 8).pdf(nodes / 19) / 19
    on = nodes / 6.8, weights * np.exp(nodes) * stats.gamma(3, scale=1 / 4).pdf(nodes / 6.8) / 6.8
    sums = np.zeros(6)
    for has_a, has_b in itertools.product([0, 1], repeat=2):
        (a, a_weight), (b, b_weight) = (
            on if has else (np.zeros(1), np.ones(1)) for has in (has_a, has_b)
        )
        m, a, b, i, j = np.ix_(mu, a, b, range(100), range(100))
        density = np.exp(-m * end - a * mass["a"][i] - b * mass["b"][j])
        for k in range(len(effects)):
            density = density * (m + a * rate["a"][i, k] + b * rate["b"][j, k])
        for weight in np.ix_(mu_weight, a_weight, b_weight, lag_weight, lag_weight):
            density = density * weight
        density *= stats.betabinom(2, 2, 3).pmf(has_a + has_b) / (2 if has_a != has_b else 1)
        sums += [(density * value).sum() for value in (1, has_a, has_b, m, a, has_a * lags[i])]

    edge, target = posterior["edge"].values[..., 2], (..., 0, 2)
    columns = [
        edge[..., 0],
        edge[..., 1],
        posterior["baseline"].values[..., 2],
        posterior["branching"].values[target],
    ]
    columns.append(edge[..., 0] * posterior["lag"].values[target])
    assert 0.2 < sums[1] / sums[0] < 0.95
    oracle.assert_agrees(np.stack(columns, axis=-1).reshape(-1, 5), sums[1:] / sums[0], 2e-4)


def swap_events(chain, streams):
    """Put a chain on other events, at the same position."""
    fresh = Chain(streams, chain.priors, np.zeros((0, 2), dtype=int), chain.rng)
    for name in ("edge", "values", "log_trend", "trend", "activity", "own_level", "sequence_lag"):
        getattr(fresh.state, name)[:] = getattr(chain.state, name)
    fresh.births, fresh.tuning, fresh.adapting = chain.births, chain.tuning, False
    fresh.place_all(settle=False)
    return fresh


def geweke_draws(model, sweeps):
    """Alternate between new events given the state and a sweep given the events.

    The states are then draws from the prior, unless a move is wrong.
    """
    rng = np.random.default_rng(0)
    truth = {"baseline": 0.5, "branching": 0.25, "decay": 2.0, "lag": 0.7}
    shape = {"types": 2, "sequences": 3, "end": [4.0, 6.0, 3.0]}
    events = bt.DelayedHawkes().simulate(truth, **shape, seed=0)
    model = model.resolve(events)
    (recorder,) = mcmc.start_chains(model, events, np.random.SeedSequence(0), 1)
    mcmc.warm_up([recorder], 300)
    chain = recorder.chain
    assert chain.tuning.fitted.any()
    assert chain.varying or chain.tuning.profile_share.any()
    chain.priors = chain.priors._replace(pseudo_events=0 * chain.priors.pseudo_events)
    knots, draws = chain.streams.knots, []
    for _ in range(sweeps):
        draw = sites.posterior_values(chain, recorder.names)
        draws.append(
            draw | {"activity": chain.state.activity.copy(), "level": chain.state.level.T.copy()}
        )
        values = draw | {"level": chain.state.level.T, "knots": knots}
        if chain.varying:
            lags = np.where(chain.state.edge[..., None], chain.state.sequence_lag, np.nan)
            draws[-1]["sequence_lag"] = np.moveaxis(lags, -1, 0)
            values["sequence_lag"] = np.nan_to_num(draws[-1]["sequence_lag"])
            values.pop("lag_sd", None)
        chain = swap_events(
            chain, streams_of(bt.DelayedHawkes().simulate(values, **shape, seed=rng), knots)
        )
        chain.sweep()
    return {name: np.array([draw[name] for draw in draws]) for name in draws[0]}


GEWEKE_PRIORS = {
    "baseline": (dist.Gamma(4.0, 8.0), stats.gamma(4, scale=1 / 8)),
    "branching": (dist.Uniform(0.05, 0.45), stats.uniform(0.05, 0.4)),
    "decay": (dist.LogNormal(0.5, 0.5), stats.lognorm(0.5, scale=np.exp(0.5))),
    "lag": (dist.Normal(1.0, 1.0), stats.truncnorm(-1, 1, 1, 1)),
    "inclusion": (dist.Beta(4.0, 2.0), stats.beta(4, 2)),
    "level_sd": (dist.Uniform(0.1, 0.8), stats.uniform(0.1, 0.7)),
    "activity_sd": (dist.Gamma(4.0, 10.0), stats.gamma(4, scale=0.1)),
    "trend_roughness": (dist.Gamma(3.0, 3.0), stats.gamma(3, scale=1 / 3)),
}


@pytest.mark.parametrize(
    "settings", [{"knots": [0, 1.5, 3.5]}, {"baseline": "constant", "onset": "sharp"}]
)
def test_the_joint_distribution_is_preserved(settings):
    names = [
        name
        for name in GEWEKE_PRIORS
        if "knots" in settings or name in ("baseline", "branching", "decay", "lag", "inclusion")
    ]
    model = bt.DelayedHawkes(2, priors={name: GEWEKE_PRIORS[name][0] for name in names}, **settings)
    draws = geweke_draws(model, 7000)
    shares = [GEWEKE_PRIORS[name][1].cdf(draws[name]) for name in names]
    if "knots" in settings:
        steps = np.diff(np.log(draws["trend"])) / draws["trend_roughness"][..., None] * np.sqrt(3)
        loading, shape = draws["activity_sd"][:, None], draws["level_sd"][:, None] ** -2
        own = draws["level"] / np.exp(loading * (draws["activity"][..., None] - loading / 2))
        shares += [
            stats.norm.cdf(steps),
            stats.norm.cdf(draws["activity"]),
            stats.gamma.cdf(own * shape, shape),
        ]
        shares.append(stats.beta(0.5, 3).cdf(draws["onset_width"] / (2 * draws["lag"])))
    oracle.assert_uniform(shares)
    oracle.assert_agrees(draws["edge"].reshape(-1, 4), 4 / 6)


@pytest.mark.parametrize(
    ("family", "onset"), [("normal", "smooth"), ("lognormal", "sharp"), ("exponential", "sharp")]
)
def test_the_joint_distribution_is_preserved_with_sequence_lags(family, onset):
    laws = {
        name: GEWEKE_PRIORS[name] for name in ("baseline", "branching", "decay", "lag", "inclusion")
    }
    if family != "exponential":  # From far below the grid's step to wider than the bounds.
        laws["lag_sd"] = dist.LogNormal(-1.5, 1.3), stats.lognorm(1.3, scale=np.exp(-1.5))
    priors = {name: law[0] for name, law in laws.items()}
    model = bt.DelayedHawkes(
        2, lags="sequence", lag_family=family, onset=onset, baseline="constant", priors=priors
    )
    draws = geweke_draws(model, 5000)
    shares = [law[1].cdf(draws[name]) for name, law in laws.items()]
    if onset == "smooth":
        shares.append(stats.beta(0.5, 3).cdf(draws["onset_width"] / (2 * draws["lag"])))
    population = oracle.untruncated_law(
        family, draws["lag"][:, None], draws.get("lag_sd", draws["lag"])[:, None]
    )
    own = (population.cdf(draws["sequence_lag"]) - population.cdf(0)) / (
        population.cdf(2) - population.cdf(0)
    )
    oracle.assert_uniform(shares)
    oracle.assert_agrees(
        np.column_stack(
            [np.nansum(x, axis=(1, 2, 3)) for x in (own - 0.5, (own - 0.5) ** 2 - 1 / 12)]
        ),
        0,
    )
    oracle.assert_agrees(draws["edge"].reshape(-1, 4), 4 / 6)


@pytest.mark.parametrize("lags", ["shared", "sequence"])
@pytest.mark.parametrize("resolution", [0, 0.25, [0, 1]])
def test_what_a_chain_carries_equals_a_fresh_computation(resolution, lags):
    truth = {"baseline": 0.3, "branching": 0.3, "decay": 2.0, "lag": [[0.1, 1.0], [2.0, 0.4]]}
    events = bt.DelayedHawkes().simulate(truth, sequences=20, end=30, seed=0, resolution=resolution)
    (recorder,) = mcmc.start_chains(
        bt.DelayedHawkes(3, lags=lags).resolve(events), events, np.random.SeedSequence(0), 1
    )
    mcmc.warm_up([recorder], 100)
    carried, fresh = recorder.chain.state, swap_events(recorder.chain, recorder.chain.streams).state
    assert carried.edge.sum() >= 3
    for source, target in np.argwhere(carried.edge):
        rows = source, slice(*recorder.chain.streams.effect_offsets[target, [0, -1]])
        np.testing.assert_allclose(carried.excitation[rows], fresh.excitation[rows], atol=1e-12)
        assert carried.mass[source, target] == pytest.approx(fresh.mass[source, target])


def test_giving_back_the_memory_of_dead_edges_changes_no_draw(monkeypatch):
    truth = {"baseline": 0.3, "branching": [[0, 0.5], [0, 0]], "decay": 2.0, "lag": 1.0}
    events = bt.DelayedHawkes().simulate(truth, sequences=4, end=30, seed=0)
    model = bt.DelayedHawkes(3, baseline="constant")
    options = {"seed": 0, "progress": False, "chains": 1, "warmup": 50, "draws": 100}
    plain, made = model.fit(events, **options), []
    monkeypatch.setattr("bayestpp.inference.chain._MANY_EFFECTS", 0)
    monkeypatch.setattr(
        "bayestpp.inference.chain.edge_buffers",
        lambda *shape: made.append(shape) or edge_buffers(*shape),
    )
    assert model.fit(events, **options).edges().equals(plain.edges())
    assert len(made) > 2
