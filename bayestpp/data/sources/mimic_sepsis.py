"""MIMIC-IV's ICU stays: treatments, and the return to normal urine output."""

import os
from collections.abc import Iterable
from typing import Any

import pandas as pd

from bayestpp.data.events import Events
from bayestpp.data.labels import require_choice
from bayestpp.data.measurements import threshold_crossings, threshold_spells
from bayestpp.data.records import Records
from bayestpp.data.sources.mimic import Codes, read_admissions, read_table

OUTCOME = "normal urine"

# Item numbers by class and drug. Antibiotics are the items of that category in d_items.
_TREATMENTS = {
    "vasopressor": {
        "angiotensin II": [229709, 229764],
        "dobutamine": [221653],
        "dopamine": [221662],
        "epinephrine": [221289, 229617],
        "norepinephrine": [221906],
        "phenylephrine": [221749, 229630, 229631, 229632],
        "vasopressin": [222315],
    },
    "auxiliary": {
        "acetaminophen": [228315],
        "furosemide": [221794, 228340],
        "heparin": [225152],
        "immune globulin": [227530],
        "invasive ventilation": [225792],
        "red blood cells": [225168],
    },
}
_IRRIGANT_IN = 227488  # it comes out again with the urine
_URINE = [*range(226557, 226562), 226563, 226564, 226565, 226567, 226584, _IRRIGANT_IN, 227489]
_PLAUSIBLE_KG = (20, 400)
_USUAL_KG = 80.0
_HOUR = pd.Timedelta(hours=1)


def read_mimic_sepsis(folder: str | os.PathLike, **options: Any) -> Events:
    """Read the events of `mimic_sepsis_records`, which takes the same arguments."""
    return mimic_sepsis_records(folder, **options).events()


def mimic_sepsis_records(
    folder: str | os.PathLike,
    *,
    cohort: str | Codes = "sepsis",
    separate: Iterable[str] | str = ("furosemide",),
    low_urine: float = 0.5,
    hold: int = 1,
    max_gap: str | pd.Timedelta = "4h",
    pause: str | pd.Timedelta = "15min",
) -> Records:
    """Read treatments and returns to normal urine output, with one sequence for each ICU stay.

    Parameters
    ----------
    folder : str or path-like
        MIMIC-IV or its demo: the folder that holds ``hosp`` and ``icu``.
    cohort : str or mapping
        "sepsis", "aki", "coronary", "stroke", "all", or the beginnings of diagnosis codes by ICD
        version, such as ``{9: ["428"], 10: ["I50"]}``.
    separate : list of str, or "all"
        The drugs that are types of their own. The others have the type of their class:
        "vasopressor", "antibiotic" or "auxiliary".
    low_urine : float
        Output below this is low, in mL per kg and hour.
    hold : int
        How many chartings in a row make output low, or normal again.
    max_gap : duration
        Output is unknown across a longer gap between chartings.
    pause : duration
        An infusion that resumes within this time has not started anew.

    Returns
    -------
    Records
        In hours. The outcome is "normal urine", at risk while output is low. The table has each
        treatment's ``drug`` and ``class``, and the windows each stay's ``subject_id``. The
        covariates are ``age``, ``sex``, ``shock`` and ``weight``.
    """
    items = _treatment_items(folder)
    drugs = sorted(set(items["drug"]))
    if isinstance(separate, str):
        separate = drugs if separate == "all" else [separate]
    separate = list(separate)
    for drug in separate:
        require_choice("separate", drug, drugs)
    stays = _read_stays(folder, cohort)
    given = _read_given(folder, stays.index, items.index)
    weights = given[given["patientweight"].between(*_PLAUSIBLE_KG)].groupby("stay_id")
    stays["weight"] = weights["patientweight"].first().reindex(stays.index).fillna(_USUAL_KG)

    doses = _starts(given.join(items, on="itemid", how="inner"), pd.Timedelta(pause))
    doses["type"] = doses["drug"].where(doses["drug"].isin(separate), doses["class"])
    doses = doses.drop_duplicates(["sequence", "type", "time"])
    urine = _urine_rates(folder, stays, pd.Timedelta(max_gap))
    rule: dict[str, Any] = {"hold": hold, "max_gap": max_gap, "label": OUTCOME}
    table = pd.concat([threshold_crossings(urine, low_urine, **rule), doses])
    exogenous = sorted(set(doses["type"]))
    return Records(
        table=table.sort_values(["sequence", "time"], ignore_index=True),
        windows=stays[["start", "end", "subject_id"]],
        measurements=urine,
        at_risk=threshold_spells(urine, low_urine, **rule),
        covariates=stays[["age", "sex", "shock", "weight"]],
        exogenous=exogenous,
        align={OUTCOME: "end"},
        resolution=dict.fromkeys(exogenous, "1min") | {OUTCOME: "1h"},
        unit="h",
    )


def _treatment_items(folder: str | os.PathLike) -> pd.DataFrame:
    """Return each item's drug and class."""
    listed = read_table(folder, "icu/d_items", ["itemid", "label", "category"])
    antibiotics = listed[listed["category"] == "Antibiotics"]
    rows = [(item, label.lower(), "antibiotic") for item, label, _ in antibiotics.to_numpy()]
    for group, drugs in _TREATMENTS.items():
        rows += [(item, drug, group) for drug, numbers in drugs.items() for item in numbers]
    return pd.DataFrame(rows, columns=["itemid", "drug", "class"]).set_index("itemid")


def _read_stays(folder: str | os.PathLike, cohort: str | Codes) -> pd.DataFrame:
    admissions = read_admissions(folder, cohort)
    stays = read_table(folder, "icu/icustays", ["stay_id", "hadm_id", "intime", "outtime"])
    stays = stays[stays["intime"] < stays["outtime"]].join(admissions, on="hadm_id", how="inner")
    if stays.empty:
        raise ValueError(f"No admission of cohort={cohort!r} has an ICU stay.")
    names = {"stay_id": "sequence", "intime": "start", "outtime": "end"}
    return stays.rename(columns=names).set_index("sequence").sort_index()


def _read_given(folder: str | os.PathLike, stays: pd.Index, items: pd.Index) -> pd.DataFrame:
    """Read the treatments in order of time, and a few other rows for each stay's weight."""

    def keep(rows: pd.DataFrame) -> pd.Series:
        wanted = rows["itemid"].isin(items) | ~rows.duplicated(["stay_id", "patientweight"])
        return wanted & rows["stay_id"].isin(stays) & (rows["statusdescription"] != "Rewritten")

    columns = ["stay_id", "itemid", "starttime", "endtime", "patientweight", "statusdescription"]
    inputs = read_table(folder, "icu/inputevents", [*columns, "rate"], keep)
    procedures = read_table(folder, "icu/procedureevents", columns, keep)
    given = pd.concat([inputs.assign(bolus=inputs["rate"].isna()), procedures.assign(bolus=False)])
    return given.sort_values("starttime", kind="stable", ignore_index=True)


def _starts(given: pd.DataFrame, pause: pd.Timedelta) -> pd.DataFrame:
    """Keep each bolus, and of an infusion's rows (one per rate and bag) only the first."""
    course = [given["stay_id"], given["drug"], given["bolus"]]
    ran_until = given["endtime"].groupby(course).cummax().groupby(course).shift()
    starts = given[given["bolus"] | ~(given["starttime"] <= ran_until + pause)]
    starts = starts.rename(columns={"stay_id": "sequence", "starttime": "time"})
    return starts[["sequence", "time", "drug", "class"]].assign(known=starts["time"])


def _urine_rates(
    folder: str | os.PathLike, stays: pd.DataFrame, max_gap: pd.Timedelta
) -> pd.DataFrame:
    """Return the output since the charting before, in mL/kg/h, at the ends of clock hours."""
    rows = read_table(
        folder,
        "icu/outputevents",
        ["stay_id", "itemid", "charttime", "value"],
        lambda rows: rows["stay_id"].isin(stays.index) & rows["itemid"].isin(_URINE),
    ).dropna()
    volume = rows["value"].where(rows["itemid"] != _IRRIGANT_IN, -rows["value"].abs())
    hours = [rows["stay_id"].rename("sequence"), rows["charttime"].dt.ceil("h").rename("time")]
    urine = volume.groupby(hours).sum().reset_index()
    gap = urine.groupby("sequence")["time"].diff()
    rate = urine["value"] / (gap / _HOUR) / urine["sequence"].map(stays["weight"])
    urine = urine.assign(type="urine", value=rate)[(gap <= max_gap) & (rate >= 0)]
    return urine[["sequence", "type", "time", "value"]].reset_index(drop=True)
