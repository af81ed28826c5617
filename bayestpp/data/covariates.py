"""Values that are constant within each sequence."""

from typing import Any

import numpy as np
import pandas as pd

from bayestpp.data.labels import column_position, listing, locate


def read_covariates(
    given: Any, frame: pd.DataFrame, row_sequence: np.ndarray, sequences: pd.Index
) -> pd.DataFrame:
    """A row for each sequence, from columns of ``frame`` or from a table by sequence."""
    if isinstance(given, pd.DataFrame | pd.Series):
        table = pd.DataFrame(given)
        if not table.index.is_unique:
            twice = listing(table.index[table.index.duplicated()].unique(), 5)
            raise ValueError(f"covariates has several rows for the sequences {twice}.")
        position = locate(sequences, table.index)
        return table.reset_index(drop=True).reindex(position).set_axis(sequences)
    columns = {}
    for name in [given] if isinstance(given, str) else given or ():
        column = frame.iloc[:, column_position(list(frame.columns), name, "covariates")]
        first = column.groupby(row_sequence).first().reindex(range(len(sequences)))
        differs = (column.notna() & (column != first.array[row_sequence])).to_numpy(bool)
        if differs.any():
            row = differs.argmax()
            raise ValueError(
                f"Row {frame.index[row]}: {name} is {column.iloc[row]}, but an earlier row of "
                f"sequence {listing([sequences[row_sequence[row]]])} has "
                f"{first.iloc[row_sequence[row]]}. A covariate must be constant in a sequence."
            )
        columns[name] = first.array
    return pd.DataFrame(columns, index=sequences)
