"""MIMIC-IV's admissions: abnormal lab results, and stages of acute kidney injury."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.data.events import Events
from bayestpp.data.records import Records
from bayestpp.data.sources.mimic import Codes, read_admissions, read_table

LABS = {
    "anion gap": 50868,
    "bicarbonate": 50882,
    "BUN": 51006,
    "creatinine": 50912,
    "CRP": 50889,
    "haemoglobin": 51222,
    "lactate": 50813,
    "pH": 50820,
    "platelets": 51265,
    "potassium": 50971,
    "sodium": 50983,
    "troponin T": 51003,
    "white cells": 51301,
}
STAGES = ["AKI stage 1", "AKI stage 2", "AKI stage 3"]

_CREATININE = LABS["creatinine"]
_BASELINE = pd.Timedelta(days=7)
_ACUTE = pd.Timedelta(hours=48)


def read_mimic_labs(folder: str | os.PathLike, **options: Any) -> Events:
    """Read the events of `mimic_lab_records`, which takes the same arguments."""
    return mimic_lab_records(folder, **options).events()


def mimic_lab_records(
    folder: str | os.PathLike,
    *,
    cohort: str | Codes = "aki",
    labs: Mapping[str, int] = LABS,
    repeats: bool = False,
    stages: bool | None = None,
) -> Records:
    """Read abnormal lab results, with one sequence for each hospital admission.

    Parameters
    ----------
    folder, cohort
        As for `mimic_sepsis_records`.
    labs : mapping
        Names for the tests, with their ``itemid`` in ``d_labitems``. By default 13 blood tests.
    repeats : bool
        Whether a result counts if the one before was abnormal in the same direction.
    stages : bool, optional
        Whether to add the first time that each KDIGO stage is reached, by creatinine. By default
        only for the cohort "aki".

    Returns
    -------
    Records
        In hours, with types such as "sodium low" and "AKI stage 3". ``time`` is when the specimen
        was taken, and ``known`` when its result came. The windows have each admission's
        ``subject_id``. The covariates are ``age``, ``sex`` and ``shock``.
    """
    if not isinstance(labs, Mapping) or len(set(labs.values())) < len(labs):
        raise ValueError("labs must map names to distinct item numbers, such as {'sodium': 50983}.")
    admissions = read_admissions(folder, cohort).rename_axis("sequence")
    admissions = admissions.rename(columns={"admittime": "start", "dischtime": "end"})
    admissions = admissions[admissions["start"] < admissions["end"]]
    results = _read_results(folder, admissions, [*labs.values(), _CREATININE])
    results["stage"] = _kdigo_stages(results[results["itemid"] == _CREATININE])
    results["type"] = results["itemid"].map({item: name for name, item in labs.items()})
    results = _in_admissions(results, admissions)
    measured = results[results["type"].notna()]

    found = [_abnormal(measured, repeats)]
    if cohort == "aki" if stages is None else stages:
        found += [
            results[results["stage"] >= stage].drop_duplicates("sequence").assign(type=label)
            for stage, label in enumerate(STAGES, 1)
        ]
    table = pd.concat(found)[["sequence", "type", "time", "known", "value"]]
    table = table.drop_duplicates(["sequence", "type", "time"])
    return Records(
        table=table.sort_values(["sequence", "time"], ignore_index=True),
        windows=admissions[["start", "end", "subject_id"]],
        measurements=measured[["sequence", "type", "time", "value"]].reset_index(drop=True),
        covariates=admissions[["age", "sex", "shock"]],
        once=STAGES,
        resolution="1min",
        unit="h",
    )


def _read_results(
    folder: str | os.PathLike, admissions: pd.DataFrame, items: list[int]
) -> pd.DataFrame:
    """Read, in order of time, the numeric results from a week before a patient's admissions."""
    patients = admissions.groupby("subject_id").agg({"start": "min", "end": "max"})

    def keep(rows: pd.DataFrame) -> pd.Series:
        span = patients.reindex(rows["subject_id"]).set_axis(rows.index)
        near = rows["charttime"].between(span["start"] - _BASELINE, span["end"])
        return near & rows["itemid"].isin(items) & rows["valuenum"].notna()

    names = {"charttime": "time", "storetime": "known", "valuenum": "value"}
    columns = ["subject_id", "hadm_id", "itemid", "ref_range_lower", "ref_range_upper", *names]
    results = read_table(folder, "hosp/labevents", columns, keep).rename(columns=names)
    results["known"] = results["known"].where(results["known"] > results["time"], results["time"])
    return results.sort_values(["time", "known"], ignore_index=True)


def _in_admissions(results: pd.DataFrame, admissions: pd.DataFrame) -> pd.DataFrame:
    """Keep the results of these admissions. Those that name none are placed by their time."""
    periods = admissions[["subject_id", "start", "end"]].reset_index().sort_values("start")
    latest = pd.merge_asof(
        results[["subject_id", "time"]], periods, left_on="time", right_on="start", by="subject_id"
    )
    sequence = results["hadm_id"].fillna(latest["sequence"].where(latest["time"] <= latest["end"]))
    inside = sequence.isin(admissions.index)
    return results[inside].assign(sequence=sequence[inside].astype(np.int64))


def _abnormal(results: pd.DataFrame, repeats: bool) -> pd.DataFrame:
    """Pick the results outside their own reference range."""
    low, high = results["ref_range_lower"], results["ref_range_upper"]
    side = (results["value"] > high).astype(int) - (results["value"] < low)
    results = results.assign(side=side)[low.notna() | high.notna()]
    changed = results.groupby(["sequence", "itemid"])["side"].diff() != 0
    results = results[(results["side"] != 0) & (changed | repeats)]
    words = np.where(results["side"] > 0, " high", " low")
    return results.assign(type=results["type"].astype(object) + words)


def _kdigo_stages(creatinine: pd.DataFrame) -> pd.Series:
    """Stage each result in mg/dL against the patient's lowest of the past 7 days and 48 hours."""
    creatinine = creatinine[creatinine["value"] > 0].sort_values(["subject_id", "time"])
    value, patients = creatinine["value"].to_numpy(), creatinine.groupby("subject_id")
    baseline, recent = (
        patients.rolling(span, on="time", closed="both")["value"].min().to_numpy()
        for span in (_BASELINE, _ACUTE)
    )
    # Rounded, since 1.2 - 0.9 falls short of 0.3 in floating point.
    ratio, rise = np.round(value / baseline, 6), np.round(value - recent, 6)
    injured = (ratio >= 1.5) | (rise >= 0.3)
    stage = np.select([(ratio >= 3) | (injured & (value >= 4)), ratio >= 2, injured], [3, 2, 1])
    return pd.Series(stage, index=creatinine.index)
