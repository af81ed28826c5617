import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayestpp as bt

MODEL = bt.DelayedHawkes()


@pytest.mark.parametrize("rich", [False, True])
def test_rescaled_times_are_a_unit_poisson_process(rich):
    rng = np.random.default_rng(0)
    parameters = {
        "baseline": np.array([0.3, 0.1]),
        "branching": np.array([[0.2, 0.6], [0.3, 0.0]]),
        "decay": np.array([[1.0, 4.0], [2.0, 1.0]]),
        "lag": np.array([[0.5, 2.0], [1.0, 0.0]]),
    }
    if rich:
        parameters |= {
            "onset_width": 1.5,
            "level": rng.gamma(3, 1 / 3, (400, 2)),
            "knots": [0, 5, 8],
        }
        parameters |= {
            "trend": [[2, 0.1, 1], [0.5, 3, 1]],
            "sequence_lag": rng.uniform(0, 3, (400, 2, 2)),
        }
    events = MODEL.simulate(parameters, sequences=400, end=rng.uniform(5, 30, 400), seed=1)
    wrong = parameters | {"lag": np.zeros((2, 2)), "sequence_lag": np.zeros((400, 2, 2))}
    for target in range(2):
        assert stats.kstest(oracle.rescaled_gaps(parameters, events, target), "expon").pvalue > 1e-3
    assert stats.kstest(oracle.rescaled_gaps(wrong, events, 1), "expon").pvalue < 1e-6


@pytest.mark.parametrize("decay", [1.0, 10.0])
def test_branching_is_the_expected_number_of_effects_at_any_decay(decay):
    parameters = {"baseline": [1, 0], "branching": [[0, 0.5], [0, 0]], "decay": decay, "lag": 1}
    causes, effects = MODEL.simulate(parameters, end=100_000, seed=0).counts
    assert effects == pytest.approx(0.5 * causes, abs=4.5 * np.sqrt(0.5 * causes))


@given(st.integers(0, 2**31), st.sampled_from([1.0, 1e4]), st.sampled_from([0, 0.5]))
def test_events_are_sorted_and_inside_their_windows(seed, decay, resolution):
    parameters = {"baseline": 0.02, "branching": 0.49, "decay": decay, "lag": 0.0}
    events = MODEL.simulate(
        parameters, types=2, sequences=3, end=200, seed=seed, resolution=resolution
    )
    for low, high in zip(
        events.offsets[:, :-1].ravel(), events.offsets[:, 1:].ravel(), strict=True
    ):
        assert (np.diff(np.r_[0, events.time[low:high], 200]) >= 0).all()
    assert not resolution or (events.time % resolution == 0).all()


def test_an_explosion_stops_at_the_stated_count():
    parameters = {"baseline": 1, "branching": 1.5, "decay": 1, "lag": 0.1}
    with pytest.raises(ValueError, match=r"20,000,000 events.*radius of branching is 1\.5"):
        MODEL.simulate(parameters, end=1000, seed=0)


def test_a_seed_fixes_the_events():
    parameters = {"baseline": 1, "branching": 0.5, "decay": 1, "lag": 0.1}
    first, again, other = (MODEL.simulate(parameters, end=50, seed=seed).time for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
