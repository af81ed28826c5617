"""A fit as the groups of labelled arrays that ArviZ takes."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from bayestpp.data import Events
from bayestpp.inference.draws import Draws, found_pairs
from bayestpp.models.lag_by import shift_labels
from bayestpp.models.model import Model
from bayestpp.models.periodic import phase_labels
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.ragged import cells_of

_DIMENSIONS = {
    "inclusion": (),
    "trend": ("type", "knot"),
    "rhythm": ("type", "phase"),
    "rhythm_roughness": ("period", "type"),
    "lag_shift": ("source", "target", "shift"),
    "lag_shift_sd": ("source", "target", "covariate"),
    "level": ("sequence", "type"),
    "sequence_lag": ("sequence", "pair"),
    **dict.fromkeys(("baseline", "level_sd", "activity_sd", "trend_roughness"), ("type",)),
}
_FIRST = ("edge", "branching", "lag", "lag_sd", "delay", "decay", "onset_width", "baseline")


def coordinate(labels: Any) -> np.ndarray:
    """Labels as netCDF can hold them: numbers, date-times or text."""
    values = np.asarray(labels) if len({type(label) for label in labels}) == 1 else np.array([None])
    return (
        values
        if values.dtype.kind in "iufM" and values.ndim == 1
        else np.array([str(label) for label in labels], dtype=object)
    )


def _dataset(
    arrays: dict[str, Any], coordinates: dict[str, Any], dimensions: tuple[str, ...] | None = None
) -> xr.Dataset:
    names = sorted(arrays, key=lambda name: _FIRST.index(name) if name in _FIRST else len(_FIRST))
    variables = {
        name: (
            (
                "chain",
                "draw",
                *(
                    _DIMENSIONS.get(name, ("source", "target"))
                    if dimensions is None
                    else dimensions
                ),
            ),
            arrays[name],
        )
        for name in names
    }
    used = {dimension for dims, _ in variables.values() for dimension in dims}
    return xr.Dataset(
        variables, {name: values for name, values in coordinates.items() if name in used}
    )


def groups(
    events: Events,
    draws: Draws,
    model: Model,
    attributes: dict[str, Any],
    score: Callable[[], Floats],
    scored: np.ndarray,
) -> dict[str, xr.Dataset]:
    """Every group. ``score`` costs a pass per draw, so it waits until its group is read."""
    chains, length = draws.posterior["edge"].shape[:2]
    types, sequences = coordinate(events.types), coordinate(events.sequences)
    coordinates = {
        "chain": np.arange(chains),
        "draw": np.arange(length),
        "sequence": sequences,
        "knot": np.array(model.knots or ()),
        "phase": coordinate(phase_labels(model.periodic)),
        "period": coordinate([period.length for period in model.periodic]),
        "shift": coordinate(shift_labels(model.lag_by)),
        "covariate": coordinate([entry.name for entry in model.lag_by]),
    }
    coordinates |= dict.fromkeys(("type", "source", "target"), types)
    type_index, sequence_index = (index.astype(np.int32) for index in cells_of(events.offsets))
    observed = {
        "events": (
            "sequence",
            np.bincount(sequence_index[events.scored], minlength=len(sequences)),
        ),
        "duration": ("sequence", events.duration),
        "resolution": ("type", events.resolution),
        "time": ("event", events.time),
        "sequence_index": ("event", sequence_index),
        "type_index": ("event", type_index),
        "scored": ("event", events.scored.astype(np.int8)),
    }
    scores = indexing.LazilyIndexedArray(_Deferred(score, (chains, len(scored), len(sequences))))
    result = {
        "log_likelihood": _dataset(
            {"events": scores}, coordinates | {"draw": scored}, ("sequence",)
        ),
        "posterior": _dataset(draws.posterior, coordinates),
        "sample_stats": _dataset(draws.sample_stats, coordinates, ()),
        "sequence_posterior": _dataset(draws.by_sequence, coordinates | {"draw": draws.kept}),
        "observed_data": xr.Dataset(observed, {"sequence": sequences, "type": types}),
    }
    if "sequence_lag" in draws.by_sequence:
        source, target = np.transpose(found_pairs(draws.posterior))
        result["sequence_posterior"].coords.update(
            {"source": ("pair", types[source]), "target": ("pair", types[target])}
        )
    if draws.losses is not None:
        result["training"] = xr.Dataset({"loss": ("step", draws.losses)})
    result["posterior"].attrs = {
        "inference_library": "bayestpp",
        "inference_library_version": version("bayestpp"),
        **attributes,
    }
    return {name: group for name, group in result.items() if group.data_vars}


class _Deferred(xr.backends.BackendArray):
    """An array that is computed when it is first read."""

    def __init__(self, compute: Callable[[], Floats], shape: tuple[int, ...]) -> None:
        self._compute, self.shape, self.dtype = compute, shape, np.dtype(np.float64)
        self._values: Floats | None = None

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Floats:
        if self._values is None:
            self._values = self._compute().reshape(self.shape)
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self._values.__getitem__
        )
