"""The compiled likelihood against a double loop, and its gradient against finite differences."""

import math
from dataclasses import replace

import numpy as np
import oracle
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import bayestpp as bt
from bayestpp.data import Intervals

MODEL = bt.DelayedHawkes()
SEEDS = st.integers(0, 2**31)
CLOCKS = [(0.0, 0.0, 0.0), (1.0, 1.0, 1.0), (0.25, 1.0, 0.0), (0.001, 0.5, 0.001)]


def assert_exact(parameters, events, tolerance=1e-9):
    expected = oracle.log_likelihood(parameters, events).sum()
    assert MODEL.log_likelihood(parameters, events) == pytest.approx(expected, abs=tolerance)


@given(SEEDS, st.booleans(), st.booleans())
def test_exact_times_equal_the_double_loop(seed, smooth, flexible):
    assert_exact(*oracle.random_problem(seed, smooth=smooth, flexible=flexible))


@pytest.mark.parametrize("ticks", CLOCKS[1:])
@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("start", [1.0, None])
def test_rounded_clocks_equal_quadrature(ticks, smooth, start):
    assert_exact(*oracle.random_problem(1, ticks, smooth, flexible=True, start=start), 1e-8)


def test_the_oracles_onset_is_the_average_of_sharp_ones():
    for gap in (0.9, 1.4, 3.0):
        expected = oracle.average(
            lambda x, gap=gap: oracle.delay_density(gap, 2, 0.7 + x, 0), 1.0, [gap - 0.7]
        )
        assert oracle.delay_density(gap, 2, 1.2, 1.0) == pytest.approx(expected, rel=1e-12)
        mass = oracle.quadrature(lambda x: oracle.delay_density(x, 2, 1.2, 1.0), 0.7, gap)
        assert oracle.delay_cdf(gap, 2, 1.2, 1.0) == pytest.approx(mass, rel=1e-7)


@pytest.mark.parametrize("ticks", CLOCKS[:3])
@pytest.mark.parametrize("decay", [1e-7, 3e3, 1e9])
@pytest.mark.parametrize("width", [0.0, 1e-9, 0.1])
def test_extreme_decays_and_widths_keep_their_digits(ticks, decay, width):
    parameters, events = oracle.random_problem(2, ticks)
    assert_exact(parameters | {"decay": decay, "onset_width": width}, events, 1e-7)


@pytest.mark.parametrize("ticks", CLOCKS[:3])
def test_each_sequence_may_have_its_own_lags(ticks):
    parameters, events = oracle.random_problem(3, ticks, smooth=True)
    assert_exact(
        parameters | {"sequence_lag": np.random.default_rng(0).uniform(0, 2, (3, 3, 3))},
        events,
        1e-8,
    )


@pytest.mark.parametrize("ticks", CLOCKS[:2])
def test_the_integral_runs_over_a_set_of_intervals(ticks):
    parameters, events = oracle.random_problem(4, ticks, smooth=True, flexible=True)
    offsets = 3 * (np.arange(4) + 3 * np.arange(3)[:, None])
    intervals = Intervals(np.tile([0.0, 3.0, 7.0], 9), np.tile([2.0, 5.0, 8.3], 9), offsets)
    assert_exact(parameters, replace(events, risk=intervals), 1e-8)


@pytest.mark.parametrize("ticks", CLOCKS)
@pytest.mark.parametrize("smooth", [False, True])
def test_an_exogenous_source_is_not_scored_and_acts_within_its_tick(ticks, smooth):
    parameters, events = oracle.random_problem(6, ticks, smooth, flexible=True)
    parameters["lag"] /= 4
    parameters["branching"][0] = 0.5
    model = bt.DelayedHawkes(exogenous=[0])
    marked = model.prepare(events)
    assert marked.counts[0] == 0
    expected = oracle.log_likelihood(parameters, marked).sum()
    assert model.log_likelihood(parameters, events) == pytest.approx(expected, abs=1e-8)
    lags = [0.01, 0.3, 2.5]
    for lag, profile in zip(lags, model.lag_profile(parameters, events, 0, 1, lags).T, strict=True):
        parameters["lag"][0, 1] = lag
        np.testing.assert_allclose(profile, oracle.log_likelihood(parameters, marked), atol=1e-8)


@given(SEEDS, st.sampled_from(CLOCKS), st.floats(0, 11))
def test_the_two_parts_of_a_split_add_up_to_the_whole(seed, ticks, cut):
    parameters, events = oracle.random_problem(seed, ticks, smooth=True, flexible=True)
    cut = np.floor(cut) if any(ticks) else cut
    parts = sum(MODEL.log_likelihood(parameters, part) for part in events.split(cut))
    assert parts == pytest.approx(MODEL.log_likelihood(parameters, events), abs=1e-8)


@pytest.mark.parametrize("exogenous", [[], ["dose"]])
def test_a_final_events_whole_tick_counts_half(exogenous):
    """So a kernel cannot hide in the half of that tick after the event."""
    rows = [(0, 1.3, "dose"), (0, 3.2, "dose"), (0, 4.0, "relief"), (1, 2.5, "dose")]
    clocks = {"start": 0, "resolution": {"dose": 0, "relief": 1}}
    parameters = {
        "baseline": 0.3,
        "branching": np.array([[0, 2.0], [0, 0]]),
        "decay": 9.0,
        "lag": 1.4,
    }
    model, expected = bt.DelayedHawkes(exogenous=exogenous), 0.0
    for end in (4, 5):
        marked = model.prepare(oracle.make_events(rows, end=8, **clocks))
        marked.intervals.high[marked.intervals.offsets[1, 0]] = end
        expected += oracle.log_likelihood(parameters, marked).sum() / 2
    events = oracle.make_events(rows, end=8, once=["relief"], **clocks)
    assert model.log_likelihood(parameters, events) == pytest.approx(expected, abs=1e-8)
    profile = model.lag_profile(parameters, events, "dose", "relief", [1.4])
    assert profile.sum() == pytest.approx(expected, abs=1e-8)


def test_a_crowd_of_causes_is_searched_rightly():
    rng = np.random.default_rng(0)
    times = np.concatenate([rng.uniform(1, 1.3, 150), [500.0]])
    events = oracle.make_events([(t, "a") for t in times], start=0, end=600, resolution=0)
    assert_exact(
        {"baseline": 0.1, "branching": 0.5, "decay": 30.0, "lag": 0.1, "onset_width": 0.02}, events
    )


@pytest.mark.parametrize("ticks", CLOCKS[:3])
@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("own_lags", [False, True])
def test_gradients_equal_finite_differences(ticks, smooth, own_lags):
    parameters, events = oracle.random_problem(5, ticks, smooth, flexible=True)
    parameters["branching"] += 0.05
    if own_lags:
        parameters["sequence_lag"] = parameters.pop("lag") * np.random.default_rng(0).uniform(
            0.3, 1.2, (3, 3, 3)
        )
    held = {"knots"} | ({"lag", "sequence_lag"} if 0.0 in ticks and not smooth else set())
    names = sorted(set(parameters) - held)

    def total(*values):
        return torch.as_tensor(
            MODEL.log_likelihood(parameters | dict(zip(names, values, strict=True)), events),
            dtype=torch.float64,
        )

    values = [torch.tensor(parameters[name], requires_grad=True) for name in names]
    assert torch.autograd.gradcheck(total, values, atol=1e-6, rtol=1e-5)


def test_a_sharp_lag_has_no_gradient():
    parameters, events = oracle.random_problem(0)
    lag = torch.tensor(parameters["lag"], requires_grad=True)
    with pytest.raises(ValueError, match="jumps"):
        MODEL.log_likelihood(parameters | {"lag": lag}, events).backward()


@pytest.mark.parametrize("ticks", CLOCKS[:3])
@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("decay", [2.0, 400.0])
def test_the_lag_profile_is_the_likelihood_on_a_grid(ticks, smooth, decay):
    parameters, events = oracle.random_problem(6, ticks, smooth)
    parameters["branching"] += 0.1
    parameters["decay"][:] = decay
    lags = np.random.default_rng(0).permutation(np.linspace(0.013, 5.9, 23))
    for source, target in [(0, 1), (1, 0), (2, 2), (1, 2)]:
        profile = MODEL.lag_profile(parameters, events, source, target, lags)
        for column, lag in zip(profile.T, lags, strict=True):
            moved = parameters["lag"].copy()
            moved[source, target] = lag
            assert column.sum() == pytest.approx(
                MODEL.log_likelihood(parameters | {"lag": moved}, events), abs=1e-9
            )


def test_no_edges_is_a_poisson_process():
    events = oracle.make_events([(1, "a"), (2, "a"), (9, "a")], start=0, end=10)
    value = MODEL.log_likelihood({"baseline": 2, "branching": 0, "decay": 1, "lag": 0}, events)
    assert value == pytest.approx(3 * math.log(2) - 20, abs=1e-13)


def test_the_integral_covers_absent_types_empty_sequences_and_quiet_tails():
    end = pd.Series({"x": 100.0, "empty": 30.0})
    events = oracle.make_events([("x", 1, "a"), ("x", 9, "a")], types=list("abc"), start=0, end=end)
    value = MODEL.log_likelihood(
        {"baseline": [1, 2, 3], "branching": 0, "decay": 1, "lag": 0}, events
    )
    assert value == pytest.approx(-6 * 130)


@given(st.permutations([(1, "a"), (1, "b"), (1, "a")]))
def test_tied_events_do_not_excite_each_other(rows):
    events = oracle.make_events(rows, start=0, end=2)
    value = bt.DelayedHawkes(lags="none").log_likelihood(
        {"baseline": 0.5, "branching": 0.3, "decay": 2}, events
    )
    assert value == pytest.approx(3 * math.log(0.5) - 2 - 6 * 0.3 * (1 - math.exp(-2)))


@given(SEEDS, st.sampled_from(CLOCKS[:3]), st.sampled_from([3600.0, 1e-9, 1e12]))
def test_the_unit_of_time_only_shifts_the_likelihood(seed, ticks, factor):
    parameters, events = oracle.random_problem(seed, ticks, smooth=True)
    frame = events.to_frame().assign(time=lambda rows: rows["time"] * factor)
    resolution = {label: tick * factor for label, tick in enumerate(ticks)}
    scaled = bt.Events.from_frame(frame, start=factor, end=9.3 * factor, resolution=resolution)
    powers = {"baseline": -1, "branching": 0, "decay": -1, "lag": 1, "onset_width": 1}
    value = MODEL.log_likelihood(
        {name: parameters[name] * factor**power for name, power in powers.items()}, scaled
    )
    expected = MODEL.log_likelihood(parameters, events) - events.counts.sum() * math.log(factor)
    assert value == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("resolution", [0, 1])
def test_parts_split_in_time_add_up(resolution):
    rows = [(3, "a"), (9, "a"), (12, "b"), (13, "b")]
    parameters = {"baseline": 0.2, "branching": [[0, 0.7], [0, 0]], "decay": 1, "lag": 2}

    def part(rows, start, end):
        events = oracle.make_events(
            rows, types=["a", "b"], start=start, end=end, resolution=resolution
        )
        return MODEL.log_likelihood(parameters, events)

    assert part(rows[:2], 0, 10) + part(rows, 10, 20) == pytest.approx(part(rows, 0, 20))


def test_a_sequence_scores_the_same_beside_any_others():
    parameters = {"baseline": 0.3, "branching": 0.3, "decay": 2.0, "lag": 1.0}
    events = MODEL.simulate(parameters, types=2, sequences=4, end=[0.01, 1, 100, 50_000], seed=0)
    parts = [MODEL.log_likelihood(parameters, events.select([s])) for s in events.sequences]
    assert sum(parts) == pytest.approx(MODEL.log_likelihood(parameters, events), rel=1e-13)


@pytest.mark.parametrize("time", [0.0, 4.0, 10.0])
@pytest.mark.parametrize("resolution", [0, 1])
def test_one_event_anywhere_in_its_window_is_finite(time, resolution):
    events = oracle.make_events([(time, "a")], start=0, end=10, resolution=resolution)
    assert_exact({"baseline": 0.1, "branching": 0.5, "decay": 1.0, "lag": 0.3}, events)
