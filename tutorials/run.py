"""Run the notebooks at reduced size, and fail on an error or an unexplained warning.

A cell whose text explains a warning has a tag such as ``warns:LagRangeWarning``, and must then give
it. With --save they run at full size instead, and their files get the new outputs. The last two
then need MIMIC_DIR and OXCGRT_DIR.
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
# This, and tqdm's call for widgets, come from other libraries. The README explains them.
NOTICES = re.compile(r"^Matplotlib is building the font cache.*\n", re.MULTILINE)


def complaints(cell):
    """What an executed cell wrote to stderr that no tag explains, and the tags with no warning."""
    stderr = "".join(output.text for output in cell.outputs if output.get("name") == "stderr")
    stderr, tags = NOTICES.sub("", stderr), set(cell.metadata.get("tags", ()))
    given = WARNING.findall(stderr)
    for kind, text in given:
        brief = kind == "ConvergenceWarning" and "BAYESTPP_QUICK" in os.environ
        if not (f"warns:{kind}" in tags or brief or text.startswith("IProgress not found")):
            yield f"{kind}: {text}"
    for tag in tags - {f"warns:{kind}" for kind, _ in given}:
        if tag.startswith("warns:"):
            yield f"tagged {tag}, but it did not"
    if rest := WARNING.sub("", stderr).strip():
        yield rest


def tidy(notebook):
    """Leave out of the outputs the libraries' notices, and the paths and times of this run."""
    for cell in notebook.cells:
        cell.metadata.pop("execution", None)
        for output in list(cell.get("outputs", ())):
            if output.get("name") == "stderr":
                text = re.sub(r"(?m)^\S.*?(?=:\d+: \w+Warning)", "<cell>", output.text)
                output.text = re.sub(r".*TqdmWarning.*\n.*\n", "", NOTICES.sub("", text))
                if not output.text.strip():
                    cell.outputs.remove(output)


def check(path, folder, save):
    """Execute a notebook in ``folder``, and list what went wrong."""
    notebook = nbformat.read(path, as_version=4)
    # On a TCP port the kernel would warn that it is not encrypted.
    local = {"transport": "ipc", "ip": str(folder / path.stem[:8])} if os.name == "posix" else {}
    client = NotebookClient(
        notebook, AsyncKernelManager(**local), timeout=600, coalesce_streams=True
    )
    try:
        client.execute(cwd=folder, cleanup_kc=True)
    except CellExecutionError as error:
        return [str(error)]
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    found = [f"In [{cell.execution_count}]: {text}" for cell in cells for text in complaints(cell)]
    if save:
        tidy(notebook)
        nbformat.write(notebook, path)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=sorted(HERE.glob("*.ipynb")))
    parser.add_argument("--jobs", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--save", action="store_true")
    arguments, failed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(arguments.jobs) as pool:
        shutil.copytree(HERE.parent / "models", Path(root, "models"))
        folder = Path(root, "tutorials")
        folder.mkdir()
        if not arguments.save:
            os.environ.update(
                BAYESTPP_QUICK="1",
                MIMIC_DIR=str(made_up.write_mimic(folder / "mimic")),
                OXCGRT_DIR=str(made_up.write_oxcgrt(folder / "oxcgrt")),
            )
        results = pool.map(partial(check, folder=folder, save=arguments.save), arguments.notebooks)
        for path, problems in zip(arguments.notebooks, results, strict=True):
            print(f"{path.name}: {'FAILED' if problems else 'ok'}", *problems, sep="\n", flush=True)
            failed |= bool(problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
