"""Interval arithmetic, so that the code for a rate also gives a bound on it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# Tensor methods that never decrease, or only move and add up elements.
_MONOTONE = frozenset(
    {"clamp", "exp", "exp2", "log", "log1p", "relu", "sigmoid"}
    | {"expand", "flatten", "gather", "reshape", "split", "sum", "transpose"}
)
_SILU_MINIMUM = -1.278464542761074
LOG2_E = 1.4426950408889634


class Range:
    """Elementwise bounds on a tensor. It has those of a tensor's operations that keep them."""

    def __init__(self, low: Tensor, high: Tensor) -> None:
        self.low, self.high, self.shape = low, high, low.shape

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _MONOTONE:
            raise AttributeError(f"A Range has no {name}.")

        def method(*arguments: Any, **keywords: Any) -> Any:
            low, high = (getattr(end, name)(*arguments, **keywords) for end in _ends(self))
            return (
                tuple(map(Range, low, high, strict=True)) if name == "split" else Range(low, high)
            )

        return method

    def __getitem__(self, index: Any) -> Range:
        return Range(self.low[index], self.high[index])

    def __add__(self, other: Any) -> Range:
        low, high = _ends(other)
        return Range(self.low + low, self.high + high)

    def __sub__(self, other: Any) -> Range:
        low, high = _ends(other)
        return Range(self.low - high, self.high - low)

    def __mul__(self, other: Any) -> Range:
        factors = _ends(other) if isinstance(other, Range) else (other,)
        corners = torch.stack([end * factor for end in _ends(self) for factor in factors])
        return Range(corners.amin(0), corners.amax(0))

    def __truediv__(self, positive: Any) -> Range:
        if isinstance(positive, Range):
            return self * Range(1 / positive.high, 1 / positive.low)
        return self * (1 / positive)

    def __rmatmul__(self, matrix: Tensor) -> Range:
        up, down = matrix.clamp(min=0), matrix.clamp(max=0)
        return Range(up @ self.low + down @ self.high, up @ self.high + down @ self.low)

    def sin(self) -> Range:
        """The sine, whose slope is at most 1."""
        middle, radius = ((self.low + self.high) / 2).sin(), (self.high - self.low) / 2
        return Range(middle - radius, middle + radius).clamp(-1, 1)

    __radd__, __rmul__ = __add__, __mul__


def _ends(value: Any) -> tuple[Tensor, Tensor]:
    return (value.low, value.high) if isinstance(value, Range) else (value, value)


Value = Any  # A tensor or a Range.


def join(parts: list[Value], dim: int) -> Value:
    """``torch.cat``."""
    if not any(isinstance(part, Range) for part in parts):
        return torch.cat(parts, dim)
    return Range(*(torch.cat(ends, dim) for ends in zip(*map(_ends, parts), strict=True)))


def silu(value: Value) -> Value:
    """``x * sigmoid(x)``, which falls to its one minimum and then rises."""
    if not isinstance(value, Range):
        return torch.nn.functional.silu(value)
    lowest = value.high.clamp(max=_SILU_MINIMUM).maximum(value.low)
    return Range(silu(lowest), silu(value.low).maximum(silu(value.high)))
