"""How this package calls numba, and an ``exp`` and ``log`` that loops can vectorise."""

import math
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

# Casts for compiled code, which treats their results as plain numbers.
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
boolean: Callable[[Any], bool] = np.bool_  # type: ignore[assignment]

_intrinsic: Callable[..., Callable[..., Any]] = intrinsic
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}


def compiled[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    options = {"nogil": True, **_OPTIONS, **options}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return cast(Function, numba.njit(**options)(function))


def bare[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `compiled`, without the reference counts that slow a hot loop. It cannot allocate."""
    return compiled(function, _nrt=False)


def _internal(**options: Any) -> Callable[..., Any]:
    # Reference counts are off: threads that share arrays would contend for them.
    return register_jitable(_nrt=False, no_cfunc_wrapper=True, **{**_OPTIONS, **options})


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a function that only compiled code calls. It cannot allocate arrays, and any that it
    returns may go only to another such function.
    """
    return _internal()(function)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `inner`, for the body of a hot loop."""
    return _internal(forceinline=True)(function)


def pasted[Function: Callable[..., Any]](function: Function) -> Function:
    """Paste a small function into its callers, which lets it return a view of an array."""
    return cast(Function, numba.njit(inline="always")(function))


def summing[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `inner`, for a loop whose sum may be reordered into vector lanes."""
    return _internal(fastmath={"contract", "reassoc"})(function)


@_intrinsic
def to_bits(_context: Any, value: Any) -> Any:
    """A float's bits as an integer. For positive floats, the two have the same order."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(numba.int64))

    return numba.int64(numba.float64), generate


@_intrinsic
def _from_bits(_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(numba.float64))

    return numba.float64(numba.int64), generate


@_intrinsic
def trailing_zeros(_context: Any, value: Any) -> Any:
    """The position of an integer's lowest set bit."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(numba.boolean, False))

    return numba.int64(numba.int64), generate


_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@inlined
def exp(x: float) -> float:
    """``math.exp`` to 2e-16, without a library call. Zero below -700, capped above 700."""
    clipped = -700.0 if x < -700.0 else (700.0 if x > 700.0 else x)
    shifted = clipped * 1.4426950408889634 + _ROUNDER
    power = shifted - _ROUNDER
    r = clipped - power * _LOG2_HIGH - power * _LOG2_LOW
    r2 = r * r
    even = 1 / 720 + r2 * (1 / 40320 + r2 * (1 / 3628800 + r2 * (1 / 479001600)))
    odd = 1 / 5040 + r2 * (1 / 362880 + r2 * (1 / 39916800))
    series = 1 + (
        r + r2 * (1 / 2 + r2 * (1 / 24 + r2 * even) + r * (1 / 6 + r2 * (1 / 120 + r2 * odd)))
    )
    value = series * _from_bits((to_bits(shifted) + 1023) << 52)
    return 0.0 if x < -700.0 else value


@inlined
def log(x: float) -> float:
    """``math.log`` to a few ulp, without a library call. Minus infinity unless ``x > 0``."""
    bits = to_bits(x)
    power = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = _from_bits(bits - (power << 52))
    s = (mantissa - 1) / (mantissa + 1)
    s2 = s * s
    tail = 1 / 11 + s2 * (1 / 13 + s2 * (1 / 15 + s2 * (1 / 17 + s2 * (1 / 19))))
    series = 1 + s2 * (1 / 3 + s2 * (1 / 5 + s2 * (1 / 7 + s2 * (1 / 9 + s2 * tail))))
    value = np.int32(power) * 0.6931471805599453 + 2 * s * series
    return value if x > 0 else -math.inf


@inlined
def log1p(x: float) -> float:
    """``log(1 + x)``, accurate for small ``x``."""
    total = 1 + x
    return log(total) - (total - 1 - x) / total


@inlined
def at(values: Floats, index: int) -> float:
    """``values[index]`` without the check for a negative index."""
    return values[np.uint64(index)]


@inlined
def find(values: Floats, x: float) -> int:
    """The last index at which sorted ``values`` is below ``x``, or 0."""
    low, size = 0, len(values)
    while size > 1:
        half = size >> 1
        low += half if at(values, low + half) < x else 0
        size -= half
    return low


@inner
def fill(values: Floats, value: float) -> None:
    """``values[:] = value``; numba's own slice assignment is slow to compile."""
    for i in range(len(values)):
        values[i] = value


@inner
def copy(source: Floats, out: Floats) -> None:
    """Copy ``source`` to the start of ``out``."""
    for i in range(len(source)):
        out[i] = source[i]


@inner
def add_scaled(out: Floats, scale: float, values: Floats) -> None:
    """``out += scale * values`` over the length of ``values``."""
    for i in range(len(values)):
        out[i] += scale * values[i]


@summing
def total(values: Floats) -> float:
    """The sum of ``values``."""
    result = 0.0
    for i in range(len(values)):
        result += values[i]
    return result


@summing
def dot(first: Floats, second: Floats) -> float:
    """The inner product over the length of ``first``."""
    result = 0.0
    for i in range(len(first)):
        result += first[i] * second[i]
    return result
