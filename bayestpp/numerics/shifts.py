"""Lags that depend on covariates: each is a base lag times ``exp(design @ shift)``."""

from typing import NamedTuple

import numpy as np

from bayestpp.numerics.compiled import Floats, Ints, exp, inner


class Design(NamedTuple):
    """The sequences' covariates. An edge has a shift for each group, number and period."""

    column: Ints
    """``[sequence, covariate]``: the shift that applies."""
    value: Floats
    """What multiplies it: 1 for a group, a number's standard score, and 0 for periods."""
    cuts: Floats
    """``[sequence, cut]``: when each later period begins, since the window's start."""
    periods: Ints
    """The shift of each period."""
    covariate: Ints
    """By shift, the covariate that it belongs to."""
    centring: Floats
    """``[shift, covariate]`` weights under which a covariate's shifts have mean 0."""


NO_DESIGN = Design(
    np.zeros((0, 0), np.int64),
    np.zeros((0, 0)),
    np.zeros((0, 0)),
    np.zeros(0, np.int64),
    np.zeros(0, np.int64),
    np.zeros((0, 0)),
)


def centred(design: Design, shift: Floats) -> Floats:
    """The shifts that act on the lags, from those that the prior describes."""
    return shift - (shift @ design.centring)[..., design.covariate]


def lag_factors(design: Design, shift: Floats) -> Floats:
    """Each sequence's factor on the lag, along the axis that the shifts had."""
    return np.exp((shift[..., design.column] * design.value).sum(axis=-1))


@inner
def write_lags(design: Design, shift: Floats, base: Floats, out: Floats) -> None:
    """Write each sequence's lag, from one ``base`` lag or one for each."""
    for sequence in range(len(out)):
        logs = 0.0
        for k in range(design.column.shape[1]):
            logs += shift[design.column[sequence, k]] * design.value[sequence, k]
        out[sequence] = base[min(sequence, len(base) - 1)] * exp(logs)
