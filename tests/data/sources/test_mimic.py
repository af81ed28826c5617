"""A made-up hospital of three patients, in MIMIC-IV's layout."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayestpp as bt
from bayestpp.data.sources import mimic

DAY = pd.Timestamp("2150-03-01")
NOREPINEPHRINE, FUROSEMIDE, VANCOMYCIN, SALINE, VENTILATION = 221906, 221794, 225798, 225158, 225792
FOLEY, VOID, IRRIGANT_IN, IRRIGANT_OUT, DRAIN = 226559, 226560, 227488, 227489, 226588
SODIUM, CREATININE = 50983, 50912

# Times are in hours after DAY. At 100 kg, urine is low under 50 mL an hour.
URINE = [(1, FOLEY, 10), (2, FOLEY, 10), (3, FOLEY, 10), (3, DRAIN, 500)]
URINE += [(3.5, FOLEY, 30), (4, VOID, 30)]  # normal only when added up
URINE += [(6, FOLEY, 80), (7, IRRIGANT_IN, 1000), (7, IRRIGANT_OUT, 1020), (8, FOLEY, 90)]
URINE += [(9, FOLEY, 5), (10, FOLEY, 5), (20, FOLEY, 900), (21, FOLEY, 90)]
INPUTS = [
    (NOREPINEPHRINE, 1.25, 2, 0.1, "ChangeDose/Rate"),
    (NOREPINEPHRINE, 2, 3, 0.2, "Paused"),
    (NOREPINEPHRINE, 3.1, 4, 0.2, "Stopped"),
    (NOREPINEPHRINE, 9, 10, 0.1, "Stopped"),
    (FUROSEMIDE, 2.5, 8, 5, "FinishedRunning"),
    (FUROSEMIDE, 6.5, 6.52, None, "FinishedRunning"),
    (FUROSEMIDE, 12, 12.02, None, "Rewritten"),
    (VANCOMYCIN, 0, 0.02, None, "FinishedRunning"),
    (VANCOMYCIN, 50, 50.02, None, "FinishedRunning"),
    (SALINE, 1, 9, 100, "FinishedRunning"),
]
RESULTS = [(10, SODIUM, t, v) for t, v in [(1, 130), (5, 131), (9, 140), (13, 130), (17, 150)]]
RESULTS += [(None, SODIUM, 21, 120), (None, SODIUM, 300, 150), (10, SODIUM, 22, None)]
RESULTS += [(None, CREATININE, -200, 0.3), (None, CREATININE, -30, 0.9)]
RESULTS += [(10, CREATININE, t, v) for t, v in [(2, 1.2), (30, 1.7), (60, 2.7), (70, 3)]]
TABLES = {
    "hosp/patients": (
        "subject_id gender anchor_age anchor_year",
        [(1, "F", 60, 2148), (2, "M", 70, 2150), (3, "M", 50, 2150)],
    ),
    "hosp/admissions": (
        "subject_id hadm_id admittime dischtime",
        [(1, 10, 0, 100), (2, 20, 0, 100), (3, 30, 0, 100)],
    ),
    "hosp/diagnoses_icd": (
        "hadm_id icd_code icd_version",
        [(10, "R6521", 10), (10, "N179", 10), (20, "0389", 9), (30, "3890", 9), (30, "41401", 9)],
    ),
    "hosp/labevents": (
        "subject_id hadm_id itemid charttime storetime valuenum ref_range_lower ref_range_upper "
        "comments",
        [
            (
                1,
                admission,
                item,
                t,
                t + 2,
                value,
                *((135, 145) if item == SODIUM else (0, 9)),
                "a\nb",
            )
            for admission, item, t, value in RESULTS
        ],
    ),
    "icu/d_items": ("itemid label category", [(VANCOMYCIN, "Vancomycin", "Antibiotics")]),
    "icu/icustays": (
        "stay_id hadm_id intime outtime",
        [(100, 10, 0.51, 48), (200, 20, 1, 25), (300, 30, 1, 25)],
    ),
    "icu/inputevents": (
        "stay_id patientweight itemid starttime endtime rate statusdescription",
        [(100, 100, *row) for row in INPUTS] + [(300, 60, *INPUTS[-1])],
    ),
    "icu/procedureevents": (
        "stay_id patientweight itemid starttime endtime statusdescription",
        [(100, 100, VENTILATION, 5, 30, "FinishedRunning")],
    ),
    "icu/outputevents": ("stay_id charttime itemid value", [(100, *row) for row in URINE]),
}


def write_hospital(folder):
    for name, (header, rows) in TABLES.items():
        table = pd.DataFrame(rows, columns=header.split(), dtype=object)
        for column in table.filter(regex="time$"):
            table[column] = (DAY + pd.to_timedelta(table[column], "h")).dt.round("s")
        (folder / name).parent.mkdir(exist_ok=True)
        table.to_csv(folder / f"{name}.csv{'.gz' * name.startswith('icu')}", index=False)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_hospital(tmp_path_factory.mktemp("mimic"))


@pytest.fixture(scope="module")
def sepsis(folder):
    return bt.mimic_sepsis_records(folder)


def hours(times):
    return ((times - DAY) / pd.Timedelta(hours=1)).round(2).tolist()


def by_type(events):
    return {label: hours(rows["time"]) for label, rows in events.to_frame().groupby("type")}


def test_treatments_start_once_and_urine_recovers(folder, sepsis):
    assert by_type(bt.read_mimic_sepsis(folder)) == {
        "antibiotic": [0],
        "auxiliary": [5],
        "furosemide": [2.5, 6.5],
        "normal urine": [4, 8],
        "vasopressor": [1.25, 9],
    }
    assert sepsis.exogenous == ["antibiotic", "auxiliary", "furosemide", "vasopressor"]


def test_recovery_is_at_risk_in_the_hours_after_low_output(sepsis):
    events = sepsis.events()
    d = events.types.index("normal urine")
    low, high, offsets = events.intervals
    spells = np.c_[low, high][offsets[d, 0] : offsets[d, -1]] + 0.51
    assert_allclose(spells, [[2, 3.5], [6, 7.5], [9, 10]])
    assert_allclose(events.time[events.offsets[d, 0] : events.offsets[d, -1]] + 0.51, [3, 7])


def test_cohorts_windows_and_covariates(folder, sepsis):
    assert sepsis.events().covariates.to_numpy().tolist() == [
        [62, "F", True, 100],
        [70, "M", False, 80],
    ]
    assert hours(sepsis.windows["end"]) == [48, 25]
    weights = bt.mimic_sepsis_records(folder, cohort="all").covariates["weight"]
    assert weights.to_dict() == {100: 100, 200: 80, 300: 60}
    for cohort in ("coronary", {9: ["414.0"]}):
        assert list(bt.mimic_lab_records(folder, cohort=cohort).windows.index) == [30]
    with pytest.raises(ValueError, match="no events"):
        bt.read_mimic_labs(folder, cohort="coronary")


def test_drugs_can_be_types_of_their_own(folder):
    apart = bt.mimic_sepsis_records(folder, separate="all").exogenous
    assert apart == ["furosemide", "invasive ventilation", "norepinephrine", "vancomycin"]
    assert by_type(bt.read_mimic_sepsis(folder, separate=()))["auxiliary"] == [2.5, 5, 6.5]


def test_the_size_of_a_chunk_changes_nothing(folder, sepsis, monkeypatch):
    monkeypatch.setattr(mimic, "_CHUNK_BYTES", 200)
    small = bt.mimic_sepsis_records(folder)
    pd.testing.assert_frame_equal(small.table, sepsis.table)
    pd.testing.assert_frame_equal(small.covariates, sepsis.covariates)


def test_a_study_can_add_events_and_leave_types_out(sepsis):
    placebo = pd.DataFrame({"sequence": [200], "type": "placebo", "time": DAY + pd.Timedelta("7h")})
    changed = replace(sepsis, table=pd.concat([sepsis.table, placebo], ignore_index=True))
    events = changed.events(types=["placebo", "normal urine"])
    assert by_type(events) == {"normal urine": [4, 8], "placebo": [7]}
    with pytest.raises(ValueError, match="has no 'known'"):
        changed.events("known")


def test_abnormal_labs_and_kdigo_stages(folder):
    stages = {"AKI stage 1": [2], "AKI stage 2": [60], "AKI stage 3": [60]}
    sodium = {"sodium high": [17], "sodium low": [1, 13, 21]}
    assert by_type(bt.read_mimic_labs(folder)) == stages | sodium
    known = bt.mimic_lab_records(folder, cohort="sepsis", repeats=True).events("known")
    assert by_type(known) == {"sodium high": [19], "sodium low": [3, 7, 15, 23]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cohort": "flu"}, "'sepsis', 'aki'"),
        ({"cohort": ["A41"]}, "ICD version"),
        ({"cohort": "stroke"}, "No admission"),
        ({"separate": ["lasix"]}, "'lasix'.*'furosemide'"),
    ],
)
def test_bad_options_are_named(folder, options, message):
    with pytest.raises(ValueError, match=message):
        bt.read_mimic_sepsis(folder, **options)


def test_a_wrong_folder_or_table_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="hosp/ and icu/"):
        bt.read_mimic_labs(tmp_path)
    (tmp_path / "hosp").mkdir()
    (tmp_path / "hosp/diagnoses_icd.csv").write_text("hadm_id,icd9_code\n1,0389\n")
    with pytest.raises(ValueError, match=r"diagnoses_icd.*'icd_code'"):
        bt.read_mimic_labs(tmp_path)
