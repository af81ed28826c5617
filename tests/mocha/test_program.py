"""`Mocha` as a Pyro program, and its simulator."""

from dataclasses import replace

import numpy as np
import pyro
import pytest
import torch
from mocha_oracle import random_events, with_random_networks
from pyro import poutine
from pyro.infer import SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from scipy import linalg, stats

import bayestpp as bt
from bayestpp.models.layout import timeline_of
from bayestpp.models.mocha import program
from bayestpp.models.mocha.specified import specified_process
from bayestpp.numerics.mocha import passes
from bayestpp.numerics.mocha.histories import Histories, recall
from bayestpp.numerics.mocha.penalties import cyclicity
from bayestpp.numerics.mocha.timeline import rows_and_gaps
from bayestpp.prediction.edits import observed
from bayestpp.prediction.futures import plan_futures

FACTORS = ("events", "acyclicity", "sparsity")


def site_sums(run, values, *arguments):
    conditioned = poutine.condition(
        run, {name: torch.tensor(value) for name, value in values.items()}
    )
    trace = poutine.trace(conditioned).get_trace(*arguments)
    trace.compute_log_prob()
    return {
        name: float(trace.nodes[name]["log_prob_sum"]) for name in FACTORS if name in trace.nodes
    }


@pytest.fixture(scope="module")
def dynamic():
    events = random_events(0, sizes=(5, 20, 0, 12))
    return events, *with_random_networks(
        bt.Mocha(baseline="constant", acyclicity=7, sparsity=2), events
    )


def test_the_penalties_are_the_papers_averaged_over_the_events(dynamic):
    events, model, values = dynamic
    line, dynamics = timeline_of(events), specified_process(model, values, events, None).dynamics
    at = line.events.take(line.scored)
    factors = passes.weights_at(dynamics, line, at.sequence, at.time, np.nonzero(np.ones((3, 3))))
    weights = factors.reshape(-1, 3, 3) * values["branching"] / model.network.scales.relative
    soft = (1 - np.exp(-5 * weights)) * (1 - np.eye(3))
    found = site_sums(model, values, events)
    assert found["acyclicity"] == pytest.approx(
        -7 * np.mean([np.trace(linalg.expm(a * a)) - 3 for a in soft])
    )
    assert found["sparsity"] == pytest.approx(-2 * weights.sum(axis=(1, 2)).mean())
    assert found["events"] == pytest.approx(model.log_likelihood(values, events), abs=1)
    assert site_sums(model, values | {"edge": np.triu(values["edge"])}, events)[
        "acyclicity"
    ] == pytest.approx(0, abs=1e-12)
    assert "acyclicity" not in site_sums(replace(model, acyclicity=0), values, events)


def test_minibatches_of_sequences_or_of_pieces_are_unbiased(dynamic):
    events, model, values = dynamic
    model = replace(model, dynamic=False)  # Its integral is exact.
    whole = site_sums(model, values, events)
    batch = specified_process(model, values, events, np.random.default_rng(0)).batch
    by_sequence, by_piece = [], []
    for index in range(4):
        chosen = poutine.Trace()
        chosen.add_node(
            "sequence", type="sample", value=torch.tensor([index]), is_observed=False, infer={}
        )
        by_sequence.append(site_sums(poutine.replay(model, chosen), values, events))
        rows, gaps = rows_and_gaps(batch.timeline, np.array([index]))
        by_piece.append(
            site_sums(
                program.run, values, model, events, batch._replace(rows=rows, gaps=gaps, scale=4.0)
            )
        )
    for parts in (by_sequence, by_piece):
        assert {name: np.mean([part[name] for part in parts]) for name in FACTORS} == pytest.approx(
            whole
        )


def test_the_slope_of_the_acyclicity_penalty_is_right():
    weight = torch.rand(2, 4, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(cyclicity, (weight / 3).requires_grad_())


def test_a_users_own_svi_loop_trains_the_networks():
    truth = {"baseline": 0.3, "branching": [[0, 0.7], [0, 0]], "decay": 3.0}
    events = bt.DelayedHawkes(lags="none").simulate(truth, sequences=20, end=30, seed=0)
    model = bt.Mocha(graph=[(0, 1)], baseline="constant").resolve(events)
    with pyro.get_param_store().scope() as _, torch.random.fork_rng():
        torch.manual_seed(0)
        guide = AutoNormal(model)
        svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.03}), Trace_ELBO())
        losses = [svi.step(events) for _ in range(80)]
        assert model.trained().network.weights["shared_decay"].abs().max() > 0.1
        other = bt.Mocha(3).resolve(events).trained()
        assert not other.network.weights["shared_decay"].any()
        with pytest.warns(bt.DataWarning, match="new networks"):
            poutine.trace(bt.Mocha()).get_trace(events.select([0]))
        draws = Predictive(model, guide=guide, num_samples=3)(events)
    assert np.mean(losses[-10:]) < np.mean(losses[:5]) - 50
    assert draws["branching"].shape[0] == 3


def test_the_events_site_can_be_drawn_and_scored(dynamic):
    events, model, values = dynamic
    process = specified_process(model, values, events, np.random.default_rng(0))
    with torch.random.fork_rng():
        table = process.sample()
    assert len(table)
    assert ((table[:, 1] >= 0) & (table[:, 1] <= 6)).all()
    assert (process.log_prob(table) - process.log_prob()).abs().max() > 1


@pytest.mark.parametrize(
    ("settings", "tick"),
    [
        ({"max_order": 3}, 0),
        ({}, 0.5),
        ({}, [0.1, 1, 0]),
        ({"lags": True}, 0),
        ({"scorer": "gat", "kernel": "paper"}, 0),
    ],
)
def test_simulated_events_pass_time_rescaling(settings, tick):
    """The simulator also checks its bound at every proposal."""
    like = random_events(0, sizes=(40, 40), end=20.0)
    model, values = with_random_networks(bt.Mocha(**settings), like, size=0.15, dtype=torch.float32)
    values["branching"] *= 3 * np.triu(np.ones((3, 3)), 1) + 0.5 * np.eye(3)  # Little feedback.
    values |= {"trend": [[0.5, 2, 1]] * 3, "knots": [0, 7, 11]}
    events = model.simulate(values, sequences=40, end=20, seed=1, resolution=tick)
    dynamics = specified_process(model, values, events, None).dynamics
    step = 0.02
    grid = (np.arange(round(20 / step)) + 0.5) * step
    sequence, time = np.repeat(np.arange(40), len(grid)), np.tile(grid, 40)
    rates = passes.rates_by_order(dynamics, timeline_of(events), sequence, time).sum(axis=2)
    assert rates.sum() * step > 0.15 * len(events)
    rates += values["baseline"] * np.array([0.5, 2, 1])[np.searchsorted([7, 11], time)][:, None]
    frame, rng = events.to_frame(), np.random.default_rng(0)
    for kind, rows in frame.groupby("type"):
        clock = np.r_[0, rates[:, kind].cumsum() * step]
        true_time = (
            rows["sequence"] * 20 + rows["time"] + events.resolution[kind] * rng.random(len(rows))
        )
        rescaled = np.sort(np.interp(true_time, np.arange(len(clock)) * step, clock))
        assert abs(len(rows) - clock[-1]) < 4 * np.sqrt(clock[-1])
        assert stats.kstest(np.diff(rescaled), "expon").pvalue > 1e-3


@pytest.mark.parametrize("settings", [{}, {"lags": True}, {"scorer": "gat"}, {"kernel": "paper"}])
def test_the_bound_holds_over_a_whole_stretch(settings):
    events = random_events(3, sizes=(15,) * 8, end=4.0)
    model, values = with_random_networks(bt.Mocha(**settings), events, size=0.5)
    dynamics = specified_process(model, values, events, None).dynamics
    paths = np.arange(8)
    start = np.full(8, 4.0)
    past = recall(dynamics, timeline_of(events), events.time, events.offsets)
    plan = plan_futures(events, observed(events).take(slice(0)), 3, 100)
    state = Histories(
        past, plan._replace(start=start), paths, dynamics.strength[..., None], 0 * paths
    )
    for length in (1e-5, 0.1, 3):
        bound = state.rates(paths, list(state.look(paths, start, start + length)))
        inside = [
            passes.rates_by_order(dynamics, timeline_of(events), paths, start + at).sum(axis=2)
            for at in np.linspace(0, length, 30)
        ]
        assert (np.max(inside, axis=0) <= bound).all()
        if length < 0.01:
            np.testing.assert_allclose(bound, inside[0], rtol=0.02, atol=1e-6)


def test_a_specified_chain_has_its_analytic_counts():
    """Each B that A causes carries a mean message of branching * decay / 2 from its own parent."""
    truth = {
        "baseline": [0.05, 0, 0],
        "branching": [[0, 0.8, 0], [0, 0, 0.5], [0, 0, 0]],
        "decay": 2.0,
        "order_weight": 1.5,
    }
    counts = np.diff(bt.Mocha().simulate(truth, sequences=600, end=200, seed=0).offsets)
    expected = 0.05 * 200 * 0.8 * 0.5 * (1 + 1.5 * 0.8 * (1 + 0.05))
    assert abs(counts[2].mean() - expected) < 4 * counts[2].std() / np.sqrt(600)


def test_an_exploding_simulation_stops_early():
    truth = {"baseline": 1.0, "branching": 1.5, "decay": 1.0}
    with pytest.raises(ValueError, match="max_events=20,000"):
        bt.Mocha(1).simulate(truth, end=1000, seed=0, max_events=20_000)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_order": 0}, "max_order"),
        ({"scorer": "mlp"}, "'pairwise', 'gat'"),
        ({"acyclicity": -1}, "acyclicity"),
        ({"lags": "shared"}, "lags"),
        ({"lags": True, "kernel": "paper"}, "kernel='mixture'"),
        ({"priors": {"decay": pyro.distributions.Gamma(1.0, 1.0)}}, "does not apply"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        bt.Mocha(**settings)


def test_a_specified_model_runs_in_true_time_and_is_then_rounded():
    truth = {"baseline": 0.2, "branching": [[0, 0.7], [0, 0]], "decay": 2.0}
    exact, rounded = (
        bt.Mocha().simulate(truth, sequences=20, end=20, seed=0, resolution=tick) for tick in (0, 1)
    )
    assert np.array_equal(np.floor(exact.time), rounded.time)


def test_specified_delays_far_apart_are_both_kept():
    truth = {
        "baseline": [0.002, 0, 0],
        "branching": [[0, 1, 1], [0] * 3, [0] * 3],
        "delay_centre": [[1, 0.1, 20]] * 3,
    }
    events = random_events(0)
    dynamics = specified_process(bt.Mocha(lags=True), truth, events, None).dynamics
    np.testing.assert_allclose(
        (dynamics.mixture @ dynamics.kernel.rates**-2)[0, 1:], [0.1, 20], rtol=0.02
    )


def test_many_types_with_no_edges_are_poisson():
    baseline = np.random.default_rng(0).uniform(0.05, 0.5, 30)
    events = bt.Mocha().simulate(
        {"baseline": baseline, "branching": 0, "decay": 1}, sequences=50, end=10, seed=0
    )
    assert stats.chisquare(events.counts, 500 * baseline, sum_check=False).pvalue > 1e-3


def test_the_delayed_hawkes_kernel_and_elbo_refuse_a_mocha():
    truth = {"baseline": 0.2, "branching": [[0, 0.6], [0, 0]], "decay": 2.0}
    model = bt.Mocha(1, dynamic=False)
    events = model.simulate(truth, sequences=2, end=10, seed=0)
    with pyro.get_param_store().scope():
        with pytest.raises(ValueError, match="must call a DelayedHawkes"):
            bt.HawkesKernel(model).setup(0, events)
        with pytest.raises(ValueError, match="must call a DelayedHawkes"):
            bt.ProfileELBO().loss(model, lambda _: None, events)
