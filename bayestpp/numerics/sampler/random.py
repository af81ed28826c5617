"""Accept steps and a slice sampler."""

import math
from collections.abc import Callable
from typing import Any

from numpy.random import Generator

from bayestpp.numerics.compiled import inner


@inner
def accept(rng: Generator, log_ratio: float) -> bool:
    """The Metropolis test. It rejects a NaN."""
    return math.log(rng.random()) < log_ratio


@inner
def student(rng: Generator) -> float:
    """A draw from Student's t with 8 degrees of freedom. Its tails let a chain leave its own."""
    half_chi_square = -math.log(rng.random() * rng.random() * rng.random() * rng.random())
    return 2 * rng.standard_normal() / math.sqrt(half_chi_square)


@inner
def student_log_density(value: float) -> float:
    """The log density of `student`."""
    return math.log(35 / 64 / math.sqrt(2)) - 4.5 * math.log(1 + value * value / 8)


@inner
def pick(rng: Generator, count: int) -> int:
    """A uniform index below ``count``."""
    return int(rng.random() * count)


@inner
def slice_step(
    rng: Generator, log_density: Callable[[float, Any], float], given: Any, width: float
) -> float:
    """One slice-sampling step from 0, within a randomly placed window that only shrinks."""
    height = log_density(0.0, given) + math.log(rng.random())
    low = -width * rng.random()
    high = low + width
    for _ in range(100):
        step = low + (high - low) * rng.random()
        if log_density(step, given) > height:
            return step
        if step < 0:
            low = step
        else:
            high = step
    return 0.0
