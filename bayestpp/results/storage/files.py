"""Write a fit's file, and read it again."""

import io
import json
import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np
import xarray as xr

from bayestpp import limits
from bayestpp.exceptions import StorageWarning
from bayestpp.inference.storage import checksum
from bayestpp.inference.storage.atomic import replacing
from bayestpp.inference.storage.classes import UnstoredPrior
from bayestpp.inference.storage.codec import Encoding, decode
from bayestpp.results.posterior import Posterior
from bayestpp.results.storage.priors import storable_priors

FORMAT = 1
_FORMAT_NAME, _SCORES = "bayestpp_format", "log_likelihood"
_HDF5 = b"\x89HDF\r\n\x1a\n"


def save(fit: Posterior, path: str | os.PathLike, log_likelihood: bool) -> None:
    """See `Fit.save`."""
    groups = {name: x for name, x in fit._groups.items() if log_likelihood or name != _SCORES}
    # An array that ArviZ gets is not stored a second time.
    encoding = Encoding(
        {
            id(variable.data): f"/{group}/{name}"
            for group in groups.keys() - {_SCORES}
            for name, variable in groups[group].data_vars.items()
        }
    )
    model = replace(fit.model, priors=storable_priors(fit.model.priors))  # type: ignore[type-var]
    tree = encoding.encode((model, fit.events, fit.method, replace(fit._draws, model=None)))
    size = sum(group.nbytes for group in groups.values())
    size += sum(array.nbytes for array in encoding.arrays.values())
    limits.check_file("The fit", size, "Fit again with fewer draws.")
    archive = io.BytesIO()
    contents: dict[str, Any] = {"tree": np.bytes_(json.dumps(tree)), **encoding.arrays}
    np.savez_compressed(archive, **contents)
    groups["bayestpp"] = xr.Dataset({"state": ("byte", np.frombuffer(archive.getvalue(), "u1"))})
    groups["/"] = xr.Dataset(attrs={_FORMAT_NAME: FORMAT})
    with replacing(path) as draft:
        data = xr.DataTree.from_dict({name: _writable(group) for name, group in groups.items()})
        data.to_netcdf(draft, engine="h5netcdf")
        checksum.seal(draft)
    _warn_of_lost_priors(model.priors, 4)
    if encoding.as_text:
        warnings.warn(
            f"Labels of class {', '.join(sorted(encoding.as_text))} were saved as their text.",
            StorageWarning,
            stacklevel=3,
        )


def read(path: str | os.PathLike, build: Callable[..., Posterior]) -> Any:
    """See `load`. ``build`` makes a fit of a model, events, a method and draws."""
    path = Path(path).expanduser()
    with path.open("rb") as handle:
        _check(handle, path)
        try:
            with h5py.File(handle) as file:
                fit = _read(file, build)
        except (ValueError, TypeError, LookupError, RuntimeError) as error:
            raise ValueError(
                f"{path} cannot be read: {error}. If a later bayestpp saved it, upgrade this one."
            ) from error
    _warn_of_lost_priors(fit.model.priors, 4)
    return fit


def _check(handle: BinaryIO, path: Path) -> None:
    """Refuse all but a whole fit, in a format that this version reads."""
    intact = checksum.is_intact(handle)
    if intact is False:
        raise ValueError(f"{path} is damaged: its contents do not match their checksum.")
    handle.seek(0)
    if handle.read(len(_HDF5)) != _HDF5:
        raise ValueError(f"{path} is not a saved fit: it is not a netCDF-4 file.")
    try:
        with h5py.File(handle) as file:
            found = np.ravel(file.attrs.get(_FORMAT_NAME, ()))
    except (OSError, KeyError, RuntimeError) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from error
    if found.size != 1 or found.dtype.kind not in "iu":
        raise ValueError(f"{path} is a netCDF file, but not one that Fit.save wrote.")
    if found[0] > FORMAT:
        raise ValueError(
            f"{path} has format {found[0]}, which is newer than this bayestpp reads ({FORMAT}). "
            "Upgrade bayestpp."
        )
    if not intact:
        raise ValueError(f"{path} is truncated, or another program changed it: it has no checksum.")


def _read(file: h5py.File, build: Callable[..., Posterior]) -> Posterior:
    with np.load(io.BytesIO(file["bayestpp/state"][()].tobytes()), allow_pickle=False) as archive:
        model, events, method, draws = decode(
            json.loads(archive["tree"].item()),
            lambda name: file[name][()] if name.startswith("/") else archive[name],
        )
    fit = build(model, events, method, draws)
    if _SCORES in file:
        unscored, stored = fit._groups[_SCORES], file[_SCORES]
        fit._groups[_SCORES] = xr.Dataset(
            {"events": (unscored["events"].dims, stored["events"][()])},
            {**unscored.coords, "draw": stored["draw"][()]},
        )
    return fit


def _writable(group: xr.Dataset) -> xr.Dataset:
    """The group with no null character in its labels, since HDF5 refuses those."""
    return group.assign_coords(
        {
            name: (labels.dims, np.array([x.replace("\0", r"\0") for x in labels.values], object))
            for name, labels in group.coords.items()
            if labels.values.dtype.kind == "O"
        }
    )


def _warn_of_lost_priors(priors: Any, stacklevel: int) -> None:
    for name, law in priors.items():
        if isinstance(law, UnstoredPrior):
            warnings.warn(
                f"The file lacks priors[{name!r}], since a {law.description} cannot be stored "
                "without its code. The fit and its answers are whole, but its model needs that "
                "prior again to be refitted.",
                StorageWarning,
                stacklevel=stacklevel,
            )
