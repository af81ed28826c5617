"""Column names and the labels of sequences and types."""

import re
import unicodedata
import warnings
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from bayestpp.exceptions import DataWarning


def listing(items: Iterable, limit: int = 40) -> str:
    """Quote items for a message, cutting a long list short."""
    quoted = [repr(item.item() if isinstance(item, np.generic) else item) for item in items]
    more = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more


def require_choice(keyword: str, given: Hashable, choices: Iterable) -> None:
    """Raise an error that lists the choices, unless ``given`` is one of them."""
    if given not in list(choices):
        raise ValueError(f"{keyword}={given!r} is unknown; choose from {listing(choices)}.")


def plain_name(name: Hashable) -> str:
    """Reduce a column name to what matters: no case, padding or word separators."""
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


def matching_columns(columns: Sequence, name: Hashable) -> list[int]:
    """Return the positions of the columns with exactly this name, or else with its plain form."""
    exact = [i for i, column in enumerate(columns) if column == name]
    return exact or [i for i, c in enumerate(columns) if plain_name(c) == plain_name(name)]


def column_position(columns: Sequence, name: Hashable, keyword: str) -> int:
    """Find the one column that ``keyword=name`` refers to."""
    found = matching_columns(columns, name)
    if len(found) != 1:
        problem = "several columns" if found else "no column"
        raise ValueError(
            f"{keyword}={name!r} matches {problem}. The columns are {listing(columns)}."
        )
    return found[0]


def as_index(labels: Iterable) -> pd.Index:
    """Make a flat index of labels, which may be tuples or categories."""
    if isinstance(labels, pd.Index) and not isinstance(labels, pd.CategoricalIndex | pd.MultiIndex):
        return labels.rename(None)
    return pd.Index(list(labels), tupleize_cols=False)


def locate(labels: Iterable, among: Iterable) -> np.ndarray:
    """Return each label's position in ``among``, or -1.

    A label with no equal there matches one that is written the same way: ``7`` finds ``"7"``,
    but never ``"007"``.
    """
    wanted, known = as_index(labels), as_index(among)
    position = known.get_indexer(wanted)
    missing = position < 0
    if missing.any() and (written := known.astype(str)).is_unique:
        position[missing] = written.get_indexer(wanted[missing].astype(str))
    return position


def sort_labels(labels: pd.Index) -> pd.Index:
    """Sort labels, by their text where they cannot be compared."""
    try:
        return labels[np.argsort(labels.to_numpy(), kind="stable")]
    except TypeError:
        return labels[np.argsort([repr(label) for label in labels])]


def encode(column: pd.Series, keyword: str) -> tuple[np.ndarray, pd.Index]:
    """Split a column into codes and the distinct labels that they point to."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, distinct = column.cat.codes.to_numpy(), column.cat.categories
        used = np.zeros(len(distinct) + 1, dtype=bool)
        used[codes] = True
        if not used[:-1].all():
            codes, distinct = pd.factorize(column)
    else:
        codes, distinct = pd.factorize(column)
    labels = as_index(distinct)
    words = [] if labels.dtype.kind in "iuf" else labels.tolist()
    blank = [i for i, x in enumerate(words) if isinstance(x, str) and not x.strip()]
    missing = np.isin(codes, [-1, *blank]) if blank else codes < 0
    if missing.any():
        raise ValueError(
            f"Row {column.index[missing.argmax()]} has no {keyword} in column {column.name!r}."
        )
    return codes, labels


def warn_of_lookalikes(types: pd.Index) -> None:
    """Warn if two types differ only as a slip of typing or of encoding would make them."""
    seen: dict[str, str] = {}
    for label in (label for label in types if isinstance(label, str)):
        plain = re.sub(r"[\s\0]+|\.$", "", unicodedata.normalize("NFKC", label)).casefold()
        if seen.setdefault(plain, label) != label:
            warnings.warn(
                f"{seen[plain]!a} and {label!a} are taken as two types. If they are one, spell "
                "them alike; if not, list both in `types`.",
                DataWarning,
                stacklevel=5,
            )
