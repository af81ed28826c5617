"""Files that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike) -> Iterator[Path]:
    """Yield a draft to write, which takes the place of ``path`` unless the block fails.

    A file that is replaced keeps its permissions, and a link to it stays a link.
    """
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it exists, and is not a file.")
    # A temporary file would be private to its owner; a file in a temporary folder is ordinary.
    with tempfile.TemporaryDirectory(prefix=".bayestpp-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
