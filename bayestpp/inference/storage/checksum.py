"""A checksum after the end of a file, where netCDF readers do not look.

It is checked before HDF5 sees the file, since HDF5 reads damaged numbers without complaint.
"""

import hashlib
import os
from pathlib import Path
from typing import BinaryIO

_MARK = b"\nbayestpp sha256 "
_LENGTH = len(_MARK) + 64
_BLOCK = 2**20


def _seal_of(file: BinaryIO, size: int) -> bytes:
    digest = hashlib.sha256()
    file.seek(0)
    for start in range(0, size, _BLOCK):
        digest.update(file.read(min(_BLOCK, size - start)))
    return _MARK + digest.hexdigest().encode()


def seal(path: Path) -> None:
    """Append the checksum of a finished file."""
    with path.open("a+b") as file:
        file.write(_seal_of(file, path.stat().st_size))


def is_intact(file: BinaryIO) -> bool | None:
    """Whether a file matches its checksum, or None if it has none."""
    size = file.seek(max(file.seek(0, os.SEEK_END) - _LENGTH, 0))
    ending = file.read()
    return ending == _seal_of(file, size) if ending.startswith(_MARK) else None
