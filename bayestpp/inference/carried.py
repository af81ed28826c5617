"""What an object carries from step to step, as plain values that can be stored or sent.

A class names those attributes in ``CARRIED``, with dots for its parts' own. All else must follow
from its constructor's arguments. It may have a ``resumed`` method, which runs after a `restore`.
"""

from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

_TORCH = (torch.nn.Module, torch.optim.Optimizer)


class Marks:
    """Named values that say how far a loop has come."""

    def __init__(self, **values: Any) -> None:
        self.__dict__ |= values | {"CARRIED": tuple(values)}

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value


def capture(value: Any) -> Any:
    """The state of ``value``. It shares its arrays, so store or send it before the next step."""
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if not _has_state(value):
        return value
    state = {name: capture(getattr(*_owner(value, name))) for name in getattr(value, "CARRIED", ())}
    return state | ({"": value.state_dict()} if isinstance(value, _TORCH) else {})


def restore(value: Any, state: Any) -> Any:
    """Give ``value`` a captured state, in place where it is more than data, and return it."""
    if isinstance(value, np.random.Generator):
        value.bit_generator.state = state
    elif _has_state(value):
        for name, part in state.items():
            if name:
                owner, last = _owner(value, name)
                setattr(owner, last, restore(getattr(owner, last), part))
            else:
                value.load_state_dict(part)
        if hasattr(value, "resumed"):
            value.resumed()
    elif isinstance(value, Tensor) and isinstance(state, Tensor):
        if not (value.requires_grad and value.is_leaf):
            return state.to(value.device)
        value.detach().copy_(state)  # An optimiser refers to it.
    elif isinstance(value, dict) and isinstance(state, dict):
        return {key: restore(value.get(key), part) for key, part in state.items()}
    else:
        return state
    return value


def _has_state(value: Any) -> bool:
    return hasattr(value, "CARRIED") or isinstance(value, _TORCH)


def _owner(value: Any, name: str) -> tuple[Any, str]:
    *path, last = name.split(".")
    return reduce(getattr, path, value), last
