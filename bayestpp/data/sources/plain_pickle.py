"""Read a pickle of plain containers and numbers, without running anything that it names."""

import pickle
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

_STRUCT_CODES = {"b1": "?", "f2": "e", "f4": "f", "f8": "d"} | {
    f"{kind}{size}": code
    for kind, codes in (("i", "bhiq"), ("u", "BHIQ"))
    for size, code in zip((1, 2, 4, 8), codes, strict=True)
}


class _NumberLayout:
    """Stands in for a NumPy dtype."""

    def __init__(self, kind: str, *flags: bool) -> None:
        if kind not in _STRUCT_CODES:
            raise pickle.UnpicklingError(f"it holds NumPy values of type {kind!r}")
        self.code, self.order = _STRUCT_CODES[kind], "<"

    def __setstate__(self, state: tuple) -> None:
        self.order = ">" if state[1] == ">" else "<"


def _number(layout: _NumberLayout, raw: bytes | str) -> float:
    return struct.unpack(layout.order + layout.code, _as_bytes(raw))[0]


def _as_bytes(raw: bytes | str, encoding: str = "latin1") -> bytes:
    """Undo the way in which old protocols, and Python 2, store bytes as text."""
    if encoding != "latin1":
        raise pickle.UnpicklingError(f"it asks for the codec {encoding!r}")
    return raw.encode("latin1") if isinstance(raw, str) else raw


_STAND_INS: dict[str, Callable] = {
    "numpy.dtype": _NumberLayout,
    "numpy.core.multiarray.scalar": _number,
    "numpy._core.multiarray.scalar": _number,
    "_codecs.encode": _as_bytes,
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (stand_in := _STAND_INS.get(f"{module}.{name}")) is None:
            raise pickle.UnpicklingError(f"it names {module}.{name}")
        # A pickle can set attributes on what it is handed, so it gets a throwaway.
        return lambda *arguments: stand_in(*arguments)


def load_plain(path: Path) -> Any:
    """Load dicts, lists, tuples, text and numbers. NumPy's scalars become Python's numbers."""
    with path.open("rb") as file:
        try:
            return _PlainUnpickler(file, encoding="latin1").load()
        except Exception as error:  # pickle documents no closed list of errors for damaged input
            raise ValueError(
                f"{path} is not a pickle of plain containers and numbers: {error}."
            ) from None
