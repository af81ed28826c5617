"""The fenced blocks of the README and the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
UNDER_TORCHRUN = "distributed=True"  # It marks the block that tests/scaling/rank_script.py runs.


def blocks(page):
    """Each block's language and text."""
    text = (ROOT / page).read_text("utf-8")
    found = re.findall(r"^ *```(.*?)\n(.*?)^ *```$", text, re.DOTALL | re.MULTILINE)
    return [block for block in found if block[0] != "{toctree}"]
