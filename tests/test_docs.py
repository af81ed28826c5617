"""The manual's code runs, and the names that it gives exist."""

import doctest
import importlib
import inspect
import re
import shlex
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pytest
from data.sources.test_mimic import write_hospital
from distributed import Client
from doc_blocks import PAGES, ROOT, UNDER_TORCHRUN, blocks

import bayestpp as bt
from bayestpp.cli import main
from bayestpp.data import events
from bayestpp.models import delayed_hawkes
from bayestpp.models.mocha import mocha

# The README's commands install and start this suite, and test_cli.py runs the demo.
RUN_ELSEWHERE = ("pip install .", "bayestpp demo", 'pip install ".[test]"', "python -m pytest")

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")


@pytest.fixture
def readers_files(tmp_path, monkeypatch):
    """Work in a folder with the files that the pages take the reader to have."""
    monkeypatch.chdir(tmp_path)
    truth = {"baseline": 0.2, "branching": [[0, 0.7], [0, 0]], "decay": 3, "lag": 1.5}
    icu = bt.DelayedHawkes().simulate(truth, sequences=20, end=30, seed=0).to_frame()
    icu.set_axis(["stay_id", "charttime", "label"], axis=1).to_csv("icu.csv", index=False)
    for folder in ("mimic-iv", "timeseries"):
        Path(folder).mkdir()
    write_hospital(Path("mimic-iv"))
    day, days = np.arange(70), pd.date_range("2021-01-01", periods=70).strftime("%d%b%Y")
    series = {
        "c1_school_closing": day // 30,
        "confirmed_cases": np.cumsum(999 - (day - 35) ** 2 // 2),
    }
    for name, values in series.items():
        table = pd.DataFrame([values] * 2, ["FRA", "ITA"], days)
        table.to_csv(f"timeseries/{name}.csv", index_label="country_code")


@pytest.mark.usefixtures("readers_files")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_a_pages_code_runs(page, request):
    names = {}
    if page == "docs/scaling.md":
        place = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
        names["client"] = Client(processes=False, n_workers=1, set_as_default=False, **place)
        request.addfinalizer(names["client"].close)
    with pyro.get_param_store().scope():
        for language, code in blocks(page):
            assert language in ("python", "sh"), "Nothing would run this block."
            if language == "sh":
                run_commands(code)
            elif UNDER_TORCHRUN not in code:
                exec(code, names)


def run_commands(code):
    for command in re.split(r"\n|&&", re.sub(r"#.*", "", code).strip()):
        if command.strip() not in RUN_ELSEWHERE:
            program, *arguments = shlex.split(command)
            assert program == "bayestpp", "Nothing would run this command."
            assert main(arguments) == 0


@pytest.mark.parametrize("module", [events, delayed_hawkes, mocha])
def test_docstring_examples_give_what_they_show(module):
    result = doctest.testmod(module)
    assert result.attempted
    assert not result.failed


def test_every_equation_of_both_papers_names_code_that_exists():
    page = (ROOT / "docs/equations.md").read_text("utf-8")
    for paper, count in zip(page.split("\n## ")[1:], (10, 21), strict=True):
        spans = re.findall(r"^\| (\d+)-?(\d*),", paper, re.MULTILINE)
        listed = [n for first, last in spans for n in range(int(first), int(last or first) + 1)]
        assert listed == list(range(1, count + 1))
    links = re.findall(r"\[`([\w.]+)`\]\(\.\./([\w/]+)\.py\)", page)
    assert len(links) == page.count(".py)") > 0
    for name, file in links:
        module = importlib.import_module(file.replace("/", "."))
        assert callable(reduce(getattr, name.split("."), module))


def test_the_reference_has_every_public_name():
    page = (ROOT / "docs/api.rst").read_text("utf-8")
    assert set(re.findall(r"^\.\. auto\w+:: (\w+)(?:\(\))?$", page, re.MULTILINE)) == set(
        bt.__all__
    )


def test_every_public_signature_can_be_shown():
    public = [getattr(bt, name) for name in bt.__all__]
    members = [item for owner in public for _, item in inspect.getmembers(owner)]
    shown = [str(inspect.signature(item)) for item in public + members if inspect.isfunction(item)]
    assert any("HawkesFit" in text for text in shown)


@pytest.mark.parametrize("page", PAGES)
def test_the_scripts_that_a_page_names_exist(page):
    text = (ROOT / page).read_text("utf-8")
    for script in re.findall(r"(?:python |`)((?:inference|models)/\w+\.py)", text):
        assert any((folder / script).is_file() for folder in (ROOT, ROOT / "bayestpp"))
