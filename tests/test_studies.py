"""The study programs, on small made-up records."""

import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayestpp as bt

ROOT = Path(__file__).parent.parent
BRIEF = {"chains": 2, "warmup": 40, "draws": 60}

pytestmark = pytest.mark.filterwarnings(
    "ignore::bayestpp.exceptions.ConvergenceWarning", "ignore::bayestpp.exceptions.LagRangeWarning"
)


@pytest.fixture
def script(monkeypatch):
    for folder in ("inference", "models"):
        monkeypatch.syspath_prepend(ROOT / folder)
    return importlib.import_module


@pytest.fixture
def study(script, tmp_path):
    return script("study").Study(tmp_path)


def made_up(cause, outcome, lag, unit, sequences=30):
    """Spells that end at a steady hazard, or else ``lag`` ticks after their one cause."""
    rng, tick, origin = np.random.default_rng(0), pd.Timedelta(1, unit), pd.Timestamp("2021-01-01")
    start = np.tile(np.arange(4) * 100, sequences) + rng.integers(1, 50, 4 * sequences)
    dose = start + rng.integers(1, 20, len(start))
    end = start + rng.geometric(0.05, len(start))
    end = np.minimum(end, dose + lag + rng.integers(0, 3, len(start)))
    given = dose < end
    start, dose, end = (origin + tick * pd.Series(times) for times in (start, dose, end))
    spells = pd.DataFrame({"sequence": np.arange(len(start)) // 4, "type": outcome})
    table = pd.concat([spells.assign(time=end), spells.assign(type=cause, time=dose)[given]])
    return bt.Records(
        table=table.assign(known=table["time"]).reset_index(drop=True),
        windows=pd.DataFrame({"start": origin, "end": origin + 400 * tick}, range(sequences)),
        measurements=pd.DataFrame(),
        at_risk=spells.assign(start=start, end=end, known_start=start, known_end=end),
        exogenous=[cause],
        resolution=tick,
        unit=unit.lower(),
    )


def test_sepsis_finds_lags_in_a_simulated_cohort(script, study):
    power = script("sepsis_power")
    events = power.simulate(100, branching=0.8, seed=0)
    fit = study.fit("cohort", script("sepsis").model(list(power.DRUGS)), events, **BRIEF)
    edge = fit.edges().set_index("source").loc["antibiotic"]
    assert edge["probability"] > 0.95
    assert edge["lag"] == pytest.approx(0.7, abs=0.3)
    assert pd.read_csv(study.folder / "fits.csv")["converged"].tolist() == [False]


def test_a_placebo_seems_to_work_only_without_the_spells(script, study):
    sepsis = script("sepsis")
    records = made_up("furosemide", sepsis.OUTCOME, 2, "h", sequences=60)
    edges = sepsis.placebo_control(study, records, [0], **BRIEF)
    within, without = (table.set_index("source")["probability"] for table in edges.values())
    assert within["furosemide"] > 0.95
    assert within["placebo"] < 0.5 < without["placebo"]


def test_cross_validation_scores_every_forecast_once_and_sees_a_lag(script, study):
    covid = script("covid")
    records = made_up("containment", covid.OUTCOME, 10, "D")
    units, model = pd.Series(np.arange(30) // 3), covid.model(records.exogenous)
    table = script("controls").cross_validate(
        study, "", model, records.events("known"), units, covid.OUTCOME, 56, folds=2, **BRIEF
    )
    total = table[table["fold"] == "all"].set_index("model")
    assert (total["forecasts"] == (records.table["type"] == "containment").sum()).all()
    assert total["rmse"].idxmin() == total["log_likelihood"].idxmax() == "delayed"


def test_the_pooled_site_follows_the_lag(script):
    covid = script("covid")
    records = made_up("C1", covid.OUTCOME, 4, "D")
    fit, typical = covid.fit_pooled(records, chains=1, draws=100, warmup=30)
    assert fit.edges().loc[0, "lag"] == pytest.approx(4, abs=1)
    assert np.median(typical) < 7  # The prior's is 10.


@pytest.mark.parametrize(("name", "unit"), [("aki", "h"), ("alarms", "s")])
def test_the_graph_studies_find_a_chain(script, study, name, unit):
    chain = np.array([[0, 1, 0], [0, 0, 1], [0, 0, 0]])
    truth = {"baseline": 0.02, "branching": 0.8 * chain, "decay": 0.5}
    events = bt.Mocha().simulate(truth, sequences=20, end=300, seed=0, unit=unit)
    fit = study.fit(name, script(name).model(), events, steps=30, **BRIEF)
    sets = script("alarm_sets")
    assert sets.score(*sets.probability_and_rank(fit), chain > 0)["F1"] == 1


def test_tables_keep_labels_as_text(study):
    study.table("edges", {"all": pd.DataFrame({"source": ["=dose"], "lag": [-1.5]})})
    assert (study.folder / "edges.csv").read_text().split() == ["fit,source,lag", "all,'=dose,-1.5"]
