"""The manual's code runs."""

import doctest
import re
from pathlib import Path

import pyro
import pytest

from bayestpp.data import events
from bayestpp.models import delayed_hawkes
from bayestpp.models.mocha import mocha

ROOT = Path(__file__).parent.parent

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/model.md",
        "docs/mocha.md",
        "docs/engines.md",
        "docs/results.md",
        "docs/predictions.md",
        "docs/saving.md",
        "docs/scaling.md",
        "docs/plots.md",
    ],
)
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    with pyro.get_param_store().scope():
        exec("\n".join(blocks), {})


@pytest.mark.parametrize("module", [events, delayed_hawkes, mocha])
def test_docstring_examples_give_what_they_show(module):
    result = doctest.testmod(module)
    assert result.attempted
    assert not result.failed
