"""Small made-up files in the layouts of MIMIC-IV and OxCGRT, on which `run.py` checks the code."""

import numpy as np
import pandas as pd

NOREPINEPHRINE, FUROSEMIDE, VANCOMYCIN, FOLEY, VENTILATION = 221906, 221794, 225798, 226559, 225792


def write_mimic(folder, stays=20, days=8):
    """Stays in which urine is low each day from midnight until an hour after furosemide."""
    rng, ids, hour = np.random.default_rng(0), np.arange(stays), pd.Timedelta("1h")
    start = pd.Timestamp("2150-03-01")
    end = start + 24 * days * hour
    stay, day, clock = np.indices((stays, days, 24))
    given = rng.uniform(2, 16, (3, stays, days, 1))
    low = clock < given[0] + 1
    urine = {"stay_id": stay.ravel(), "charttime": start + hour * (24 * day + clock).ravel()}
    begun = (start + hour * pd.Series((24 * day[..., :1] + given).ravel())).dt.floor("min")
    doses = {
        "stay_id": np.tile(stay[..., 0].ravel(), 3),
        "itemid": np.repeat([FUROSEMIDE, NOREPINEPHRINE, VANCOMYCIN], stays * days),
        "starttime": begun,
        "endtime": begun + hour / 60,
    }
    both = {"patientweight": 80, "statusdescription": "FinishedRunning"}
    patient, admission = {"subject_id": ids}, {"hadm_id": ids}
    tables = {
        "hosp/patients": patient | {"gender": "F", "anchor_age": 60, "anchor_year": 2150},
        "hosp/admissions": patient | admission | {"admittime": start, "dischtime": end},
        "hosp/diagnoses_icd": admission
        | {"icd_code": np.where(ids % 2, "A419", "N179"), "icd_version": 10},
        "icu/d_items": {"itemid": [VANCOMYCIN], "label": "Vancomycin", "category": "Antibiotics"},
        "icu/icustays": admission | {"stay_id": ids, "intime": start, "outtime": end},
        "icu/inputevents": doses | both | {"rate": np.nan},
        "icu/procedureevents": both
        | {"stay_id": ids, "itemid": VENTILATION, "starttime": start + hour, "endtime": end},
        "icu/outputevents": urine | {"itemid": FOLEY, "value": np.where(low, 10, 100).ravel()},
    }
    for name, columns in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(columns).to_csv(
            folder / f"{name}.csv", index=False, date_format="%Y-%m-%d %H:%M:%S"
        )
    return folder


def write_oxcgrt(folder, places=20):
    """Places whose cases come in waves, with schools closing about ten days before each peak."""
    rng, days = np.random.default_rng(0), pd.date_range("2020-10-01", "2022-02-28")
    period = rng.uniform(70, 120, (places, 1))
    day = np.arange(len(days)) + period * rng.random((places, 1))
    cases = 1000 + 800 * np.cos(2 * np.pi * day / period)
    series = {
        "confirmed_cases": cases.round().cumsum(axis=1),
        "c1_school_closing": (day + rng.uniform(8, 14, (places, 1))) % period < 30,
        "h2_testing_policy": (rng.random(day.shape) < 0.02).cumsum(axis=1) % 2,
    }
    folder.mkdir(parents=True)
    for name, values in series.items():
        wide = pd.DataFrame(values.astype(int), columns=days.strftime("%d%b%Y"))
        wide.insert(0, "country_code", ["ITA", *(f"X{place:02}" for place in range(1, places))])
        wide.to_csv(folder / f"{name}.csv")
    return folder
