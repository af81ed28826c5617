"""The rate and its integral, against enumeration, quadrature and the classical process."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mocha_oracle import chain_rates, events_of, random_events, with_random_networks
from scipy import integrate

import bayestpp as bt
from bayestpp.models.layout import timeline_of
from bayestpp.models.mocha.specified import specified_process
from bayestpp.numerics.gap_points import choose_gaps, first_hazard, gap_points
from bayestpp.numerics.mocha import passes, timeline
from bayestpp.numerics.mocha.frozen import freeze, frozen_rates
from bayestpp.numerics.mocha.kernels import PaperKernel, delayed_mixture

VARIANTS = {
    "default": {},
    "third order": {"max_order": 3},
    "lags": {"lags": True},
    "gat": {"scorer": "gat"},
    "paper kernel": {"kernel": "paper", "max_order": 3},
}
variants = pytest.mark.parametrize("settings", VARIANTS.values(), ids=VARIANTS)


def process_of(model, values, events):
    return specified_process(model, values, events, np.random.default_rng(0))


def rates_at(dynamics, events, times, sequence=0):
    times = np.array(times, dtype=float)
    return passes.rates_by_order(
        dynamics, timeline_of(events), np.full(len(times), sequence), times
    )


def static_values(seed, types=3):
    rng = np.random.default_rng(seed)
    pair = (types, types)
    branching = rng.uniform(0, 0.6, pair) * (rng.random(pair) < 0.8)
    return {
        "baseline": rng.uniform(0.1, 1, types),
        "branching": branching,
        "decay": rng.uniform(0.2, 5, pair),
    }


@variants
def test_the_recursion_equals_the_enumeration_of_event_chains(settings):
    events = random_events(0, sizes=(6, 11))
    model, values = with_random_networks(bt.Mocha(**settings), events)
    dynamics, frame = process_of(model, values, events).dynamics, events.select([1]).to_frame()
    times, pairs = np.append(frame["time"], [2.5, 5.9]), np.nonzero(np.ones((3, 3)))
    factors = passes.weights_at(dynamics, timeline_of(events), np.full(len(times), 1), times, pairs)
    weights = dict(zip(times, factors.reshape(-1, 3, 3) * values["branching"], strict=True))
    assert np.ptp(factors, axis=0).min() > 0.01

    def influence(source, then, target, now):
        gap = torch.tensor([(now - then) / dynamics.unit], dtype=torch.float64)
        kernel = dynamics.kernel
        parts = (
            kernel.curve(gap) if isinstance(kernel, PaperKernel) else (-kernel.rates * gap).exp()
        )
        return weights[now][source, target] * float(
            parts @ dynamics.mixture[source, target, : len(parts)]
        )

    expected = (
        [
            [chain_rates(frame, time, target, model.max_order, influence) for target in range(3)]
            for time in times
        ]
        * dynamics.order_weight.numpy().T
        / dynamics.unit
    )
    assert expected[..., -1].max() > 0
    np.testing.assert_allclose(rates_at(dynamics, events, times, 1), expected, rtol=1e-7, atol=1e-9)


@given(st.integers(0, 10**6), st.sampled_from([(0, 0, 0), (0.5, 0.5, 0.5), (1, 0.25, 0)]))
def test_static_first_order_is_the_classical_hawkes_likelihood(seed, ticks):
    frame = random_events(seed).to_frame()
    tick = np.array(ticks)[frame["type"]]
    frame["time"] = np.where(
        tick > 0, frame["time"] // np.maximum(tick, 1e-9) * tick, frame["time"].round(1) + 0.013
    )
    events = events_of(frame, 3, 3, 7.0, resolution=dict(enumerate(ticks)))
    rng = np.random.default_rng(seed)
    values = static_values(seed) | {
        "level": rng.uniform(0.5, 2, (3, 3)),
        "trend": rng.uniform(0.5, 2, (3, 4)),
    }
    expected = bt.DelayedHawkes(lags="none").log_likelihood(values, events)
    assert bt.Mocha(1, dynamic=False).log_likelihood(values, events) == pytest.approx(
        expected, rel=1e-9
    )


def test_a_specified_second_order_likelihood_matches_quadrature():
    events = random_events(3, sizes=(9,))
    values = static_values(3) | {"order_weight": [[0.5, 1, 2]]}
    frame = events.to_frame()

    def influence(source, then, target, now):
        decay = values["decay"][source, target]
        return values["branching"][source, target] * decay * np.exp(-decay * (now - then))

    def rate(time, target):
        first, second = chain_rates(frame, time, target, 2, influence)
        return values["baseline"][target] + first + values["order_weight"][0][target] * second

    cuts = np.unique(np.r_[0, frame["time"].clip(lower=0), 6])
    total = np.vectorize(lambda time: sum(rate(time, target) for target in range(3)))
    expected = sum(
        np.log(rate(row.time, row.type)) for row in frame[frame["time"] >= 0].itertuples()
    )
    expected -= sum(
        integrate.fixed_quad(total, *ends, n=10)[0] for ends in itertools.pairwise(cuts)
    )
    assert bt.Mocha().log_likelihood(values, events) == pytest.approx(expected, rel=1e-8)


@variants
def test_the_scored_integral_is_close_to_fine_quadrature(settings):
    events = random_events(1, sizes=(400,), end=100.0)
    model, values = with_random_networks(bt.Mocha(**settings), events)
    dynamics = process_of(model, values, events).dynamics
    frame = events.to_frame().query("time >= 0")
    cuts, (nodes, weights) = np.r_[0, frame["time"], 100], np.polynomial.legendre.leggauss(40)
    times = cuts[:-1, None] + np.diff(cuts)[:, None] * (nodes + 1) / 2
    excited = rates_at(dynamics, events, times.ravel()).sum(axis=(1, 2)).reshape(times.shape)
    at_events = rates_at(dynamics, events, frame["time"]).sum(axis=2) + values["baseline"]
    expected = np.log(at_events[np.arange(len(frame)), frame["type"]]).sum()
    expected -= excited @ weights @ np.diff(cuts) / 2 + 100 * values["baseline"].sum()
    assert abs(model.log_likelihood(values, events) - expected) < 0.002 * len(frame)


def test_a_dynamic_rate_on_a_clock_is_integrated_tick_by_tick():
    frame = random_events(1, sizes=(60,), end=40.0).to_frame().query("time >= 0")
    events = events_of(frame.assign(time=frame["time"] // 0.5 * 0.5), 1, 3, 40.0, resolution=0.5)
    model, values = with_random_networks(bt.Mocha(), events)
    rates = rates_at(process_of(model, values, events).dynamics, events, np.arange(80) / 2).sum(
        axis=2
    )
    rates += values["baseline"]
    expected = (
        np.log(rates[(frame["time"] // 0.5).astype(int), frame["type"]]).sum() - rates.sum() / 2
    )
    scores = [model.log_likelihood(values, events, seed) for seed in range(20)]
    assert abs(np.mean(scores) - expected) < 4 * np.std(scores) / np.sqrt(20) + 1e-9
    assert np.std(scores) < 0.1


@pytest.mark.parametrize("share", [0.35, 1, 4])
def test_the_points_give_an_unbiased_integral_of_a_bursty_rate(share):
    rng = np.random.default_rng(0)
    length = rng.lognormal(0, 3, 40)
    hazard, estimates = first_hazard(rng.lognormal(0, 2, 500), 0.05), []
    for _ in range(2000):
        gaps, factor = choose_gaps(rng, length, hazard, share) if share < 1 else (slice(None), 1)
        time, weight = gap_points(rng, length[gaps], hazard, int(np.ceil(share)))
        estimates.append(((weight / (time + 0.01)).sum(axis=1) * factor).sum())
    error = np.mean(estimates) - np.log1p(length / 0.01).sum()
    assert abs(error) < 4 * np.std(estimates) / np.sqrt(2000)


@variants
def test_no_event_leaks_into_its_own_or_an_earlier_rate(settings):
    events = random_events(2, sizes=(25,))
    model, values = with_random_networks(bt.Mocha(**settings), events)
    frame = events.to_frame()
    changed = frame[:16].assign(type=[*frame["type"][:15], (frame["type"][15] + 1) % 3])
    tied = pd.concat([changed, changed[15:].assign(type=frame["type"][15])])
    dynamics = process_of(model, values, events).dynamics
    times = [*frame["time"][:16], frame["time"][15] + 0.1]
    expected = rates_at(dynamics, events, times)
    for other in (changed, tied):
        found = rates_at(dynamics, events_of(other, 1, 3, 6.0), times)
        np.testing.assert_allclose(found[:-1], expected[:-1], rtol=1e-9, atol=1e-12)
        assert not np.allclose(found[-1], expected[-1])


def test_a_closed_gate_rules_out_any_direct_influence():
    events = random_events(4, sizes=(40,))
    model, values = with_random_networks(bt.Mocha(1), events)
    frame, times = events.to_frame(), np.linspace(0, 6, 50)
    without = events_of(frame[frame["type"] != 0], 1, 3, 6.0)
    values["edge"][0, 2] = values["branching"][0, 1] = 0  # Type 1 still attends to type 0.
    dynamics = process_of(model, values, events).dynamics
    before, after = (rates_at(dynamics, own, times) for own in (events, without))
    np.testing.assert_allclose(before[:, 2], after[:, 2], rtol=1e-12)
    assert not np.allclose(before[:, 1], after[:, 1])


@variants
def test_a_change_of_unit_changes_nothing_else(settings):
    frame = random_events(5, sizes=(30, 20)).to_frame()
    scores = []
    for factor in (1, 3600):
        events = events_of(frame.assign(time=frame["time"] * factor), 2, 3, 6.0 * factor)
        model, values = with_random_networks(bt.Mocha(**settings), events)
        scores.append(model.log_likelihood(values, events) + events.counts.sum() * np.log(factor))
    assert scores[0] == pytest.approx(scores[1], rel=1e-8)


@variants
def test_pieces_batches_and_the_frozen_networks_agree(settings, monkeypatch):
    monkeypatch.setattr(timeline, "PIECE", 7)
    monkeypatch.setattr(passes, "block_size", lambda dynamics: 10**5)
    frame = random_events(6, sizes=(50, 0, 1, 30)).to_frame()
    frame.loc[frame["type"] == 0, "time"] //= 1
    events = events_of(frame, 4, 3, 6.0, resolution={0: 1, 1: 0, 2: 0})
    model, values = with_random_networks(bt.Mocha(**settings), events)
    process = process_of(model, values, events)
    dynamics, line, memory, rows, gaps, sampling = process.dynamics, *process.batch[:5]
    with torch.no_grad():
        whole, integral = passes.excitation(dynamics, line, memory, rows, gaps, sampling)
        memory, in_turn = process_of(model, values, events).batch.memory, np.empty(len(rows))
        for piece in range(len(line.piece_events) - 1):
            own, _ = timeline.rows_and_gaps(line, np.array([piece]))
            in_turn[own] = passes.excitation(dynamics, line, memory, own, gaps[:0], sampling)[0]
    np.testing.assert_allclose(in_turn, whole, rtol=1e-8, atol=1e-10)
    same_points = sampling._replace(rng=np.random.default_rng(0))
    other = dynamics._replace(strength=dynamics.strength.flip(0))
    rate, by_row = frozen_rates(freeze(other, line, same_points), values["branching"])
    np.testing.assert_allclose(
        (rate * values["branching"][:, line.type]).sum(axis=0), whole, rtol=1e-8, atol=1e-10
    )
    np.testing.assert_allclose(
        np.bincount(line.events.sequence, by_row.sum(axis=0)), integral, rtol=1e-8
    )


def test_gradients_flow_through_the_messages():
    events = random_events(7)
    model, values = with_random_networks(bt.Mocha(3), events)

    def score(branching):
        return process_of(model, values | {"branching": branching}, events).log_prob()

    assert torch.autograd.gradcheck(score, torch.tensor(values["branching"], requires_grad=True))


@pytest.mark.parametrize("peak", [0.0, 1.0])
def test_a_delayed_kernel_is_a_density_with_about_the_stated_mean(peak):
    rates = 0.05 * 1.25 ** torch.arange(36.0).double()
    mixture = delayed_mixture(rates, *(torch.tensor([[x]]).double() for x in (2.0, 0.0, peak)))[
        0, 0
    ]
    times = np.linspace(0, 60, 60001)
    density = np.exp(-times[:, None] * rates.numpy()) @ mixture.numpy()
    assert density.min() > -1e-9
    assert integrate.simpson(density, x=times) == pytest.approx(1, abs=1e-6)
    assert integrate.simpson(times * density, x=times) == pytest.approx(2, rel=0.02)
    assert times[density.argmax()] == pytest.approx(1.7 * peak, abs=0.15)
