"""Checks on a dict of parameter values, which then becomes a process's `Parameters`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from bayestpp.models.lag_by import shift_labels
from bayestpp.models.layout import FLAT
from bayestpp.models.periodic import phase_labels
from bayestpp.models.time_scales import even_knots
from bayestpp.models.truncated import as_array
from bayestpp.numerics.compiled import Floats

# Variables of a posterior draw that follow from the others, or only shape their priors.
_IGNORED = (
    "delay",
    "inclusion",
    "level_sd",
    "activity_sd",
    "trend_roughness",
    "rhythm_roughness",
    "lag_shift_sd",
    "onset_share",
    "untruncated_lag",
    "untruncated_lag_sd",
)


def check_knots(knots: Any, argument: str) -> Floats:
    """The starts of the trend's steps, which must rise from 0."""
    try:
        values = np.asarray(knots, dtype=np.float64)
    except TypeError, ValueError:
        values = np.empty(0)
    if values.ndim != 1 or not len(values) or values[0] != 0 or not (np.diff(values) > 0).all():
        raise ValueError(f"{argument} must be times that rise from 0; got {knots!r}.")
    return values


def as_tensor(name: str, value: Any, shape: tuple[int, ...]) -> Tensor:
    """One parameter at its full shape, checked to be finite and not negative."""
    try:
        tensor = (
            value.double()
            if isinstance(value, Tensor)
            else torch.from_numpy(np.array(value, dtype=np.float64))
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"parameters[{name!r}] must be a number or an array of shape {shape}."
        ) from error
    signed = name == "lag_shift"  # All edges may also share one list of those.
    if tensor.dim() and tensor.shape not in (shape, shape[2 * signed :]):
        raise ValueError(
            f"parameters[{name!r}] must be a number or have shape {shape}; it has "
            f"{tuple(tensor.shape)}."
        )
    plain = tensor.detach().numpy()
    wrong = ~(np.isfinite(plain) & (signed | (plain >= 0)))
    if wrong.any():
        raise ValueError(
            f"parameters[{name!r}] must be finite{'' if signed else ' and not negative'}; it "
            f"holds {plain[wrong][0]}."
        )
    return tensor.expand(shape)


def check_parameters(
    parameters: Mapping[str, Any],
    types: int,
    duration: Floats,
    knots: Any,
    lags: str,
    lag_by: tuple = (),
    periodic: tuple = (),
) -> tuple[dict[str, Tensor], Floats]:
    """Return every variable at full shape, with neutral values for those left out, and the knots.

    ``knots`` is the model's setting, used if the parameters have a trend but no knots.
    ``lag_by`` and ``periodic`` are resolved.
    """
    if "trend" not in parameters:
        knots = FLAT
    elif "knots" in parameters or np.ndim(knots) == 1:
        knots = check_knots(parameters.get("knots", knots), "parameters['knots']")
    else:
        knots = even_knots((1, *np.shape(parameters["trend"]))[-1], float(duration.max()))
    pair = (types, types)
    required = {"baseline": (types,), "branching": pair, "decay": pair}
    optional: dict[str, tuple[tuple[int, ...], float]] = {
        "edge": (pair, 1.0),
        "lag": (pair, 0.0),
        "lag_sd": (pair, 0.0),
        "onset_width": (pair, 0.0),
        "level": ((len(duration), types), 1.0),
        "trend": ((types, len(knots)), 1.0),
        "sequence_lag": ((len(duration), *pair), 0.0),
    }
    if lag_by:
        optional["lag_shift"] = (*pair, len(shift_labels(lag_by))), 0.0
    if periodic:
        optional["rhythm"] = (types, len(phase_labels(periodic))), 1.0
    names = [*required, *optional, "knots"]
    for name in parameters:
        if name not in names and name not in _IGNORED:
            raise ValueError(
                f"parameters: {name!r} is unknown. The valid names are {', '.join(names)}."
            )
    needs_lag = lags != "none" and "sequence_lag" not in parameters
    for name in [*required, *["lag"] * needs_lag]:
        if name not in parameters:
            raise ValueError(f"parameters must include {name!r}.")
    values = {name: as_tensor(name, parameters[name], shape) for name, shape in required.items()}
    for name, (shape, neutral) in optional.items():
        values[name] = as_tensor(name, parameters.get(name, neutral), shape)
    if "sequence_lag" not in parameters:
        del values["sequence_lag"]
    live = as_array(values["branching"] * values["edge"]) > 0
    if not (as_array(values["decay"])[live] > 0).all():
        raise ValueError("parameters['decay'] must be positive wherever the branching is.")
    for name, needed in (("lag", lags == "none"), ("lag_sd", lags != "sequence")):
        if needed and as_array(values[name])[live].any():
            raise ValueError(
                f"parameters[{name!r}] must be 0 or left out, since the model has lags={lags!r}."
            )
    return values, knots


def count_types(parameters: Mapping[str, Any]) -> int:
    """The number of types that the arrays' shapes imply."""
    return max(
        (1, *np.shape(parameters.get(name, 0)))[-1]
        for name in ("baseline", "branching", "decay", "lag")
    )


def spread(argument: str, value: ArrayLike, size: int) -> Floats:
    """A number or an array, as ``size`` numbers that are not negative."""
    try:
        values = np.full(size, value, dtype=np.float64)
    except TypeError, ValueError:
        values = np.full(1, np.nan)
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(
            f"{argument} must be one number or {size}, finite and not negative; got {value!r}."
        )
    return values
