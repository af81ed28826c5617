"""Bayesian point processes: what triggers what, how much later, and how sure."""

from importlib import import_module
from typing import Any

import lazy_loader

# The names in `__init__.pyi` are imported on first use, so `bayestpp --help` never waits for torch.
_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("bayestpp")
    return _public(name)
