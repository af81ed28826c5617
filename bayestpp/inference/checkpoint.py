"""The file from which a fit resumes: a line that marks it, JSON, NumPy arrays and a checksum."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from bayestpp.inference.storage import checksum
from bayestpp.inference.storage.atomic import replacing
from bayestpp.inference.storage.codec import Encoding, decode

_MARK = b"bayestpp checkpoint\n"
_AFRESH = "Delete it to start afresh, or give another path."

Identity = dict[str, str]
"""By name, a `describe` of all that decides a fit's result."""


def describe(value: Any) -> str:
    """A plain value's text, or else ``#`` and a digest."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, int | float | str):
        return repr(int(value) if isinstance(value, float) and value.is_integer() else value)
    encoding = Encoding()
    digest = hashlib.sha256(json.dumps(encoding.encode(value)).encode())
    for array in encoding.arrays.values():
        digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return f"#{digest.hexdigest()}"


def differences(there: Identity, here: Identity) -> str:
    """What differs, in words; nothing if they agree. Another engine or model says it all."""
    names = [name for name in here | there if there.get(name) != here.get(name)]
    names = [name for name in names if name in ("model", "method")] or names
    pairs = {name: (there.get(name, "#"), here.get(name, "#")) for name in names}
    return "; ".join(
        f"other {name}" if "#" in (old[0], new[0]) else f"{name}={old}, not {new}"
        for name, (old, new) in pairs.items()
    )


class Checkpoint:
    """One fit's checkpoint, which may not exist yet."""

    def __init__(self, path: str | os.PathLike, identity: Identity) -> None:
        self.path, self._identity = Path(path).expanduser(), identity
        if not self.path.resolve().parent.is_dir():
            raise FileNotFoundError(f"Cannot write {path}: there is no folder {self.path.parent}.")

    def read(self) -> Any:
        """What was last written, or None. Nothing in the file is run as code."""
        if not self._exists():
            return None
        with self.path.open("rb") as file:
            if not checksum.is_intact(file):
                raise ValueError(f"The checkpoint {self.path} is damaged or truncated. {_AFRESH}")
            file.seek(len(_MARK))
            header = json.loads(file.readline())
            if found := differences(header["identity"], self._identity):
                raise ValueError(
                    f"The checkpoint {self.path} is from another fit, with {found}. {_AFRESH}"
                )
            arrays = {name: np.load(file, allow_pickle=False) for name in header["arrays"]}
        return decode(header["tree"], arrays.__getitem__)

    def write(self, value: Any) -> None:
        """Replace the file, all at once."""
        encoding = Encoding(shared=True)
        tree = encoding.encode(value)
        header = {"identity": self._identity, "arrays": list(encoding.arrays), "tree": tree}
        with replacing(self.path) as draft:
            with draft.open("wb") as file:
                file.write(_MARK + json.dumps(header).encode() + b"\n")
                for array in encoding.arrays.values():
                    np.save(file, array, allow_pickle=False)
            checksum.seal(draft)
            self._exists()

    def _exists(self) -> bool:
        """Whether there is a checkpoint. Anything else in its place is refused."""
        if not self.path.exists():
            return False
        if self.path.is_file():
            with self.path.open("rb") as file:
                if file.read(len(_MARK)) == _MARK:
                    return True
        raise ValueError(
            f"{self.path} exists and is not a checkpoint, so it is left alone. Give another path."
        )
