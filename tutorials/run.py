"""Run the notebooks at reduced size, and fail on an error or an unexplained warning.

A cell whose text explains a warning has a tag such as ``warns:LagRangeWarning``, and must then give
it. The notebooks' files are not changed.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import made_up
import nbformat
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

HERE = Path(__file__).resolve().parent
# Python prints a warning as "file:line: Class: text", and then the line of code, indented.
WARNING = re.compile(r"^\S.*?:\d+: (\w+Warning): (.*)\n(?:  .*\n)?", re.MULTILINE)
# The README explains these. The first is what short chains and brief training give.
EXPECTED = re.compile(r"ConvergenceWarning: |TqdmWarning: IProgress not found")
NOTICES = re.compile(
    r"^.*FutureWarning: \nArviZ is undergoing(?:.*\n)+?  warn\(\n"
    r"|^Matplotlib is building the font cache.*\n",
    re.MULTILINE,
)


def complaints(cell):
    """What an executed cell wrote to stderr that no tag explains, and the tags with no warning."""
    stderr = "".join(output.text for output in cell.outputs if output.get("name") == "stderr")
    stderr, tags = NOTICES.sub("", stderr), set(cell.metadata.get("tags", ()))
    given = WARNING.findall(stderr)
    for kind, text in given:
        if f"warns:{kind}" not in tags and not EXPECTED.match(f"{kind}: {text}"):
            yield f"{kind}: {text}"
    for tag in tags - {f"warns:{kind}" for kind, _ in given}:
        if tag.startswith("warns:"):
            yield f"tagged {tag}, but it did not"
    if rest := WARNING.sub("", stderr).strip():
        yield rest


def check(path, folder):
    """Execute a notebook in ``folder``, and list what went wrong."""
    notebook = nbformat.read(path, as_version=4)
    # On a TCP port the kernel would warn that it is not encrypted.
    local = {"transport": "ipc", "ip": str(folder / path.stem[:8])} if os.name == "posix" else {}
    client = NotebookClient(notebook, AsyncKernelManager(**local), timeout=600)
    try:
        client.execute(cwd=folder, cleanup_kc=True)
    except CellExecutionError as error:
        return [str(error)]
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    return [f"In [{cell.execution_count}]: {text}" for cell in cells for text in complaints(cell)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=sorted(HERE.glob("*.ipynb")))
    parser.add_argument("--jobs", type=int, default=2, help="default: %(default)s")
    arguments, failed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(arguments.jobs) as pool:
        shutil.copytree(HERE.parent / "models", Path(root, "models"))
        folder = Path(root, "tutorials")
        os.environ.update(
            BAYESTPP_QUICK="1",
            MIMIC_DIR=str(made_up.write_mimic(folder / "mimic")),
            OXCGRT_DIR=str(made_up.write_oxcgrt(folder / "oxcgrt")),
        )
        results = pool.map(partial(check, folder=folder), arguments.notebooks)
        for path, problems in zip(arguments.notebooks, results, strict=True):
            print(f"{path.name}: {'FAILED' if problems else 'ok'}", *problems, sep="\n", flush=True)
            failed |= bool(problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
