"""MIMIC-IV's files, and cohorts chosen from them by diagnosis."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from bayestpp.data.labels import require_choice

Codes = Mapping[int, Iterable[str]]

# The beginnings of codes, by ICD version.
COHORTS: dict[str, Codes] = {
    "sepsis": {9: ["038", "995.91", "995.92", "785.52"], 10: ["A40", "A41", "R65.2"]},
    "aki": {9: ["584"], 10: ["N17"]},
    "coronary": {
        9: ["410", "411", "412", "413", "414"],
        10: ["I20", "I21", "I22", "I23", "I24", "I25"],
    },
    "stroke": {
        9: ["430", "431", *(f"433.{d}1" for d in "012389"), "434.01", "434.11", "434.91", "436"],
        10: ["I60", "I61", "I63", "I64"],
    },
}
_SEPTIC_SHOCK = {9: ["785.52"], 10: ["R65.21"]}
_TEXT = ("icd_code", "gender", "label", "category", "statusdescription")
_CHUNK_BYTES = 1 << 22


def read_table(
    folder: str | os.PathLike,
    name: str,
    columns: list[str],
    keep: Callable[[pd.DataFrame], pd.Series] | None = None,
) -> pd.DataFrame:
    """Read some columns of a table, holding only one chunk and the rows that ``keep`` picks.

    ``name`` is the table's place in the release, such as ``"icu/icustays"``.
    """
    folder = Path(folder).expanduser()
    paths = [path for end in (".csv.gz", ".csv") if (path := folder / f"{name}{end}").is_file()]
    if not paths:
        raise FileNotFoundError(
            f"There is no {name}.csv.gz or {name}.csv in {folder}. "
            "Give the folder of MIMIC-IV that holds hosp/ and icu/."
        )
    types = {column: _column_type(column) for column in columns}
    try:
        with pyarrow.csv.open_csv(
            paths[0],
            pyarrow.csv.ReadOptions(block_size=_CHUNK_BYTES),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            pyarrow.csv.ConvertOptions(include_columns=columns, column_types=types),
        ) as chunks:
            kept = [
                chunk.filter(keep(chunk.to_pandas()).to_numpy(bool)) if keep else chunk
                for chunk in chunks
            ]
            return pa.Table.from_batches(kept, chunks.schema).to_pandas()
    except (pa.ArrowInvalid, pa.ArrowKeyError) as error:
        raise ValueError(f"{paths[0]} is not MIMIC-IV's {name}: {error}") from None


def _column_type(column: str) -> pa.DataType:
    if column.endswith("time"):
        return pa.timestamp("us")
    if column.endswith("id"):
        return pa.int64()
    return pa.string() if column in _TEXT else pa.float64()


def read_admissions(folder: str | os.PathLike, cohort: str | Codes) -> pd.DataFrame:
    """Return a cohort's admissions by ``hadm_id``, with their ``age``, ``sex`` and ``shock``."""
    if isinstance(cohort, str):
        require_choice("cohort", cohort, [*COHORTS, "all"])
    elif not isinstance(cohort, Mapping) or not set(cohort) <= {9, 10}:
        raise ValueError("cohort must be a name, or codes by ICD version: {9: [...], 10: [...]}.")
    diagnoses = read_table(folder, "hosp/diagnoses_icd", ["hadm_id", "icd_code", "icd_version"])
    admissions = read_table(
        folder, "hosp/admissions", ["subject_id", "hadm_id", "admittime", "dischtime"]
    )
    if cohort != "all":
        codes = COHORTS[cohort] if isinstance(cohort, str) else cohort
        admissions = admissions[admissions["hadm_id"].isin(_diagnosed(diagnoses, codes))]
    if admissions.empty:
        raise ValueError(f"No admission has a diagnosis of cohort={cohort!r}.")
    patients = read_table(
        folder, "hosp/patients", ["subject_id", "gender", "anchor_age", "anchor_year"]
    )
    rows = admissions.merge(patients, on="subject_id")
    admissions = rows[["subject_id", "hadm_id", "admittime", "dischtime"]].assign(
        age=rows["anchor_age"] + rows["admittime"].dt.year - rows["anchor_year"],
        sex=rows["gender"],
        shock=rows["hadm_id"].isin(_diagnosed(diagnoses, _SEPTIC_SHOCK)),
    )
    return admissions.set_index("hadm_id").sort_index()


def _diagnosed(diagnoses: pd.DataFrame, codes: Codes) -> pd.Series:
    """Return the admissions with one of these codes, which MIMIC writes without their point."""
    found = pd.Series(False, index=diagnoses.index)
    for version, listed in codes.items():
        listed = [listed] if isinstance(listed, str) else listed
        beginnings = tuple(str(code).replace(".", "").upper() for code in listed)
        matches = diagnoses["icd_code"].str.startswith(beginnings)
        found |= matches & (diagnoses["icd_version"] == version)
    return diagnoses["hadm_id"][found]
