"""Any value as JSON, with its numeric arrays set aside."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayestpp.inference.storage.forms import FORMS, form_of


class Encoding:
    """Turns values into trees whose nodes are JSON scalars or ``[form, *parts]``.

    Attributes
    ----------
    arrays : dict
        The arrays that the trees name, apart from those ``placed`` elsewhere, which are by ``id``.
        If they are ``shared``, an array that occurs twice is named once.
    as_text : set of str
        The classes that have no form, whose instances were stored as their text.
    """

    def __init__(self, placed: Mapping[int, str] | None = None, shared: bool = False) -> None:
        self._placed, self._shared = dict(placed or {}), shared
        self.arrays: dict[str, np.ndarray] = {}
        self.as_text: set[str] = set()

    def encode(self, value: Any) -> Any:
        """The tree of ``value``."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            name = self._placed.get(id(value))
            if name is None:
                self.arrays[name := str(len(self.arrays))] = value
                if self._shared:
                    self._placed[id(value)] = name
            return ["array", name]
        if name := form_of(value):
            return [name, *map(self.encode, FORMS[name].split(value))]
        self.as_text.add(type(value).__name__)
        return str(value)


def decode(tree: Any, array: Callable[[str], np.ndarray]) -> Any:
    """The value of a tree, given the way to read an array by its name."""
    if not isinstance(tree, list):
        return tree
    name, *parts = tree
    if name == "array":
        return array(*parts)
    if name not in FORMS:
        raise ValueError(f"it holds a {name!r}, which this version does not know")
    return FORMS[name].join(*(decode(part, array) for part in parts))
