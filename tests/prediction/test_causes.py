import numpy as np
import oracle
import pytest
from truths import family_trees, true_fit

import bayestpp as bt

CHAIN = {
    "baseline": [0.5, 0.1, 0.1],
    "branching": [[0, 0.7, 0], [0, 0, 0.5], [0.1, 0, 0.3]],
    "decay": 2.0,
    "lag": 1.5,
}


def parent_matrix(table, size):
    """``[event, parent]``, with the background on the diagonal."""
    table, matrix = table[table["cause"] != "remainder"], np.zeros((size, size))
    matrix[table["event"], table["parent"].fillna(table["event"]).to_numpy(int)] = table[
        "probability"
    ]
    return matrix


@pytest.mark.parametrize("ticks", [(0.0, 0.0, 0.0), (0.25, 1.0, 0.0)])
def test_a_parents_probability_is_its_share_of_the_rate(ticks):
    """Each share is what the log-likelihood loses at that event when the parent is taken away."""
    truth, events = oracle.random_problem(1, ticks, smooth=True)
    table, frame = true_fit(truth, events).attribute(), events.to_frame()
    np.testing.assert_allclose(table.groupby("event")["probability"].sum(), 1)
    assert table["event"].nunique() == events.counts.sum()
    expected = np.zeros((len(frame), len(frame)))
    for effect in frame[frame.index.isin(table["event"])].itertuples():
        target, tick = effect.type, ticks[effect.type]
        expected[effect.Index, effect.Index] = truth["baseline"][target]
        for cause in frame[frame["sequence"] == effect.sequence].itertuples():
            pair, gap = (cause.type, target), effect.time - cause.time
            kernel = (
                ticks[cause.type],
                *(truth[name][pair] for name in ("decay", "lag", "onset_width")),
            )
            if gap > 0 and gap >= ticks[cause.type] - 1e-9:
                rate = oracle.over_cause(oracle.delay_density, gap, *kernel)
                if tick:
                    ends = [
                        oracle.over_cause(oracle.delay_cdf, gap + x, *kernel) for x in (0, tick)
                    ]
                    rate = (ends[1] - ends[0]) / tick
                expected[effect.Index, cause.Index] = truth["branching"][pair] * rate
    expected /= expected.sum(axis=1, keepdims=True).clip(min=1e-300)
    expected[(expected <= 1e-4) & ~np.eye(len(frame), dtype=bool)] = 0
    np.testing.assert_allclose(parent_matrix(table, len(frame)), expected, atol=1e-7)


@pytest.mark.parametrize("truth", [CHAIN, CHAIN | {"lag_sd": 0.3}])
def test_parents_and_roots_are_calibrated_against_the_true_ones(truth):
    trees = family_trees(truth, 80, 30, seed=0)
    fit = true_fit(truth, bt.Events.from_frame(trees, start=0, end=30))
    table = fit.attribute().query("cause != 'remainder'")
    true = trees["parent"].to_numpy()[table["event"]]
    oracle.assert_calibrated(table["probability"], table["parent"].fillna(-1).to_numpy(int) == true)
    roots = fit.root_causes()
    oracle.assert_calibrated(roots["probability"], roots["root"] == trees["root"], bins=2)
    assert (roots["root_time"] == trees["time"].to_numpy()[roots["root"]]).all()


def test_roots_and_chains_equal_enumeration():
    events = bt.Events.from_frame(family_trees(CHAIN, 1, 25, seed=1), start=0, end=25)
    fit = true_fit(CHAIN, events)
    matrix = parent_matrix(fit.attribute(), len(events))
    background = np.diag(np.diag(matrix))
    exact = np.linalg.solve(np.eye(len(matrix)) - matrix + background, background)
    error = 4.5 * 0.5 / np.sqrt(200)
    table = fit.root_causes()
    assert table["chain"].map(len).max() >= 3
    for row in table.itertuples():
        assert (row.chain[0], row.chain[-1]) == (row.root, row.event)
        assert row.probability == pytest.approx(exact[row.event, row.root], abs=error)
        assert row.probability > exact[row.event].max() - error
        steps = matrix[row.chain, (row.root, *row.chain[:-1])]
        assert row.chain_probability == pytest.approx(steps.prod(), abs=error)


def test_events_keep_their_numbers_across_parts_and_splits():
    events = bt.DelayedHawkes().simulate(CHAIN, sequences=900, end=40, seed=0)
    later, frame = events.split(38)[1], events.to_frame()
    assert len(events) > 50_000
    table = true_fit(CHAIN, events).attribute(later)
    assert table["event"].unique().tolist() == frame.index[frame["time"] >= 38].tolist()
    caused = table[table["cause"] == "event"]
    parents = frame.loc[caused["parent"].to_numpy(int)]
    assert (parents["time"].to_numpy() == caused["parent_time"]).all()
    assert (parents["sequence"].to_numpy() == caused["sequence"]).all()
    assert caused["parent_time"].min() < 36
