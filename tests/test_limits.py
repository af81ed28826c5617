"""Each limit refuses before the work that it guards, and real sizes pass."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import bayestpp as bt
from bayestpp import fitting, limits
from bayestpp.models import lag_by, periodic, point_process
from bayestpp.models.mocha import mocha
from bayestpp.results import hawkes_fit
from bayestpp.results.export import write_results

TRUTH = {"baseline": 0.2, "branching": [[0, 0.7], [0, 0]], "decay": 3, "lag": 1.5}


@pytest.fixture(scope="module")
def fit():
    """Prior draws on a known edge, which cost no fitting."""
    model = bt.DelayedHawkes(4, lags="sequence", graph=[(0, 1)], baseline="constant")
    return model.prior(model.simulate(TRUTH, sequences=30, end=20, seed=0), draws=20, seed=0)


def test_the_page_states_the_limits_in_force():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text("utf-8")
    stated = {int(x.replace(",", "")) for x in re.findall(r"\d[\d,]*\d", page)}
    in_force = {value for name, value in vars(limits).items() if name.startswith("MAX_")}
    in_force ^= {limits.MAX_FILE_BYTES, limits.MAX_FILE_BYTES // 10**9}
    in_force |= {fitting.MAX_TYPES, mocha.MAX_TYPES, mocha.MAX_ORDER, lag_by.MAX_GROUPS}
    assert in_force | {point_process.MAX_EVENTS, periodic._MAX_CELLS} <= stated


def test_ten_million_events_of_a_hundred_types_are_within_the_limits():
    limits.check_rows(10**7)
    limits.check_labels(100, 10**6)
    assert min(fitting.MAX_TYPES, mocha.MAX_TYPES) >= 100
    assert point_process.MAX_EVENTS >= 10**7


@pytest.mark.parametrize(
    ("types", "sequences", "message"),
    [(5001, 1, "5,001 types.*type column"), (5000, 40_001, "times 40,001 sequences")],
)
def test_a_wrong_column_is_refused_before_its_index_is_built(types, sequences, message):
    row = np.arange(50_000)
    frame = pd.DataFrame({"sequence": row % sequences, "time": row, "type": row % types})
    with pytest.raises(ValueError, match=message):
        bt.Events.from_frame(frame)


def test_too_many_rows_and_too_large_a_file_are_refused_unread(tmp_path, monkeypatch):
    same = np.broadcast_to(0.0, limits.MAX_ROWS + 1)  # It takes no memory.
    with pytest.raises(ValueError, match="100,000,001 events"):
        bt.Events.from_frame(pd.DataFrame({"time": same, "type": same}, copy=False))
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10)
    (tmp_path / "events.csv").write_text("time,type\n1,a\n")
    with pytest.raises(ValueError, match=r"events\.csv takes .* GB"):
        bt.read_events(tmp_path / "events.csv")


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (bt.DelayedHawkes(), {"types": 10**12}, "the limit is 5,000"),
        (bt.DelayedHawkes(), {"sequences": 10**12}, "over the limit"),
        (bt.Mocha(), {"sequences": 10**12}, "over the limit"),
        (bt.DelayedHawkes(lags="sequence"), {"types": 1000, "sequences": 201}, "fewer sequences"),
    ],
)
def test_a_simulation_too_large_to_lay_out_is_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        model.simulate(TRUTH | {"branching": 0.0}, end=1, **options)


@pytest.mark.parametrize("knots", [10**9, range(20_001)])
def test_too_many_knots_are_refused(knots):
    with pytest.raises(ValueError, match="the limit is 20,000"):
        bt.DelayedHawkes(knots=knots)


def test_too_many_times_of_a_kernel_are_refused(fit):
    with pytest.raises(ValueError, match="fewer times"):
        fit.kernels(at=np.zeros(1_000_001))


def test_a_dense_graphs_paths_are_refused(monkeypatch):
    model = bt.DelayedHawkes(4, graph=[(i, j) for i in range(5) for j in range(5)])
    events = model.simulate(TRUTH | {"branching": 0.0}, types=5, sequences=2, end=30, seed=0)
    dense = model.prior(events, draws=4, seed=0)
    monkeypatch.setattr(limits, "MAX_PATHS", 16)
    assert len(dense.paths(0, max_order=2)) == 4 + 4 * 3
    with pytest.raises(ValueError, match="shorter paths"):
        dense.paths(0, max_order=3)


def test_a_table_of_lags_is_made_in_parts_where_its_densities_are_refused(fit, monkeypatch):
    whole = fit.lags()
    monkeypatch.setattr(hawkes_fit, "_CELLS_AT_ONCE", 2500)
    monkeypatch.setattr(limits, "MAX_VALUES", 2500)
    # With one parent and no levels, no random number enters a lag but its grid's offset.
    pd.testing.assert_frame_equal(fit.lags(), whole, atol=0.05, rtol=0)
    with pytest.raises(ValueError, match=r"6,000 values.*events\.select"):
        fit.lag_densities()
    monkeypatch.setattr(limits, "MAX_VALUES", 200)
    with pytest.raises(ValueError, match="240 values"):
        fit.lags()


def test_the_command_keeps_a_fit_whose_lags_are_too_many(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUES", 200)
    monkeypatch.setattr(bt.Fit, "report", lambda _, path: path.touch())
    large = type(fit)(fit.model, fit.events, fit.method, fit._draws)
    with pytest.warns(bt.BayestppWarning, match="lags.csv is left out"):
        assert "lags.csv" not in write_results(large, tmp_path)
    assert bt.load(tmp_path / "posterior.nc")._groups["log_likelihood"]["events"].shape == (
        1,
        6,
        30,
    )


def test_too_large_a_fit_is_not_saved(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    with pytest.raises(ValueError, match="fewer draws"):
        fit.save(tmp_path / "fit.nc")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("model", [bt.DelayedHawkes(4), bt.Mocha()])
def test_a_fit_that_cannot_be_held_is_refused_before_it_starts(model, fit, monkeypatch):
    with pytest.raises(ValueError, match=r"at least [\d,.]+ GB.*Lower draws="):
        model.fit(fit.events, draws=10**12)
    small = psutil.virtual_memory()._replace(total=100 * len(fit.events))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: small)
    with pytest.raises(ValueError, match="sample of the sequences"):
        model.fit(fit.events, "map")
