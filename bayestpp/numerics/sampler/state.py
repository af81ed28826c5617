"""What the sampler is given, what it carries from sweep to sweep, and its working memory."""

import contextlib
import math
import mmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayestpp.numerics import density_table
from bayestpp.numerics.compiled import Floats, Ints, add_scaled, compiled, fill, inner, pasted
from bayestpp.numerics.density_table import Tables
from bayestpp.numerics.excitation import Scratch, make_scratch
from bayestpp.numerics.sampler.lag_grid import POINTS
from bayestpp.numerics.streams import Streams, longest, of_type

# An edge's variables, in the order in which a joint proposal draws them.
LAG, ONSET, LAG_SD, DECAY, BRANCHING = range(5)
EDGE_VARIABLES = 5
BASELINE, LEVEL_SD, ACTIVITY_SD, ROUGHNESS, INCLUSION = range(5, 10)
VARIABLES = 10

BACKGROUND = -1  # Stands for the background where a source is expected.
NOTHING = -2


class Priors(NamedTuple):
    """The model's priors, and the few settings that go with them."""

    tables: Tables
    row: Ints
    """``[variable, source, target]`` rows of ``tables``. A type's variables use source 0."""
    edge: Floats
    """Each edge's prior probability; NaN where that is the learned inclusion rate."""
    candidates: NDArray[np.bool_]
    """The pairs that the model lists, some of which may still have probability 0."""
    relative_onset: bool
    """Whether ``ONSET`` is the width's share of twice the lag, or else the width itself."""
    levels: bool
    time_shares: Floats
    """The weights under which the trend has mean 1."""
    pseudo_events: Floats
    """``[type, step]`` exponents of the trend in its prior."""
    max_lag: float
    lag_family: int
    shift_row: Ints = np.zeros((0, 0, 0), np.int64)
    """``[source, target, shift]`` rows, for the shifts' exponentials; none if they are pooled."""
    spread_row: Ints = np.zeros((0, 0, 0), np.int64)
    """``[source, target, covariate]`` rows for the spreads of pooled shifts."""
    rhythm_row: Ints = np.zeros((0, 0), np.int64)
    """``[period, type]`` rows for the rhythm's roughness."""


class State(NamedTuple):
    """One chain's position, with the parts of the rate that it implies."""

    edge: NDArray[np.bool_]
    values: Floats
    """``[source, target, variable]``, indexed like `Priors.row`."""
    log_trend: Floats
    """``[type, step]``, up to a constant."""
    activity: Floats
    own_level: Floats
    sequence_lag: Floats
    """``[source, target, sequence]``. Memory is touched only for edges that have existed."""
    shift: Floats
    """``[source, target, shift]``, centred. They multiply the lag, or each sequence's."""
    shift_odds: Floats
    """The log of the shifts' prior over the law that they follow while their edge is off."""
    trend: Floats
    level: Floats
    background: Floats
    """Level times trend at each effect."""
    exposure: Floats
    """The integral of level times trend, by type."""
    excitation: Floats
    """``[source, effect]`` per unit of branching, current only for edges that exist."""
    mass: Floats
    """The integral of ``excitation``."""
    older: Floats
    newer: NDArray[np.float32]
    place: NDArray[np.int32]
    """With the two above, ``[source, effect]`` brackets of the edges that are here to stay."""


class Work(NamedTuple):
    """Buffers whose contents do not outlive a move."""

    scratch: Scratch
    effects: Floats
    sequences: Floats
    steps: Floats
    values: Floats
    grid: Floats
    """``[plane, sequence, point]``: see `lag_grid`."""
    points: Floats


def _lazy_zeros(shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    """Zeros that take memory only where they are written.

    NumPy's own ask for huge pages, so a few edges among many types would claim nearly all.
    """
    count = math.prod(shape)
    pages = mmap.mmap(-1, np.dtype(dtype).itemsize * count + 1, access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        with contextlib.suppress(OSError):  # From a kernel that has no huge pages.
            pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, dtype, count).reshape(shape)


def edge_buffers(types: int, effects: int) -> dict[str, Any]:
    """A `State`'s ``[source, effect]`` arrays, untouched."""
    kinds = {"excitation": np.float64, "older": np.float64, "newer": np.float32, "place": np.int32}
    return {name: _lazy_zeros((types, effects), kind) for name, kind in kinds.items()}


def make_state(streams: Streams, sequence_lags: bool) -> State:
    """Allocate a state with no edges, a flat trend and equal levels."""
    types, sequences = streams.phase.shape
    steps, effects = len(streams.knots), len(streams.effect_time)
    return State(
        edge=np.zeros((types, types), np.bool_),
        values=np.zeros((types, types, VARIABLES)),
        log_trend=np.zeros((types, steps)),
        activity=np.zeros(sequences),
        own_level=np.ones((types, sequences)),
        sequence_lag=_lazy_zeros((types, types, sequences if sequence_lags else 0)),
        shift=np.zeros((types, types, len(streams.design.covariate))),
        shift_odds=np.zeros((types, types)),
        trend=np.ones((types, steps)),
        level=np.ones((types, sequences)),
        background=np.ones(effects),
        exposure=np.zeros(types),
        mass=np.zeros((types, types)),
        **edge_buffers(types, effects),
    )


def make_work(streams: Streams, sequence_lags: bool) -> Work:
    """Allocate one chain's buffers."""
    return Work(
        scratch=make_scratch(streams),
        effects=np.empty((4, longest(streams.effect_offsets))),
        sequences=np.empty((7, streams.phase.shape[1])),
        steps=np.empty((7, len(streams.knots))),
        values=np.empty((2, EDGE_VARIABLES)),
        grid=np.empty((5, streams.phase.shape[1] * sequence_lags, POINTS)),
        points=np.empty((3, POINTS)),
    )


@inner
def log_prior(priors: Priors, variable: int, source: int, target: int, value: float) -> float:
    """One variable's log prior density."""
    return density_table.log_density(priors.tables, priors.row[variable, source, target], value)


@inner
def is_fixed(priors: Priors, variable: int, source: int, target: int) -> bool:
    """Whether a variable's prior is a constant."""
    return density_table.is_constant(priors.tables, priors.row[variable, source, target])


@inner
def prior_quantile(priors: Priors, variable: int, source: int, target: int, share: float) -> float:
    """A quantile of one variable's prior."""
    return density_table.quantile(priors.tables, priors.row[variable, source, target], share)


@inner
def edge_log_prior(priors: Priors, source: int, target: int, values: Floats) -> float:
    """The log prior density of all of an edge's variables."""
    result = 0.0
    for variable in range(EDGE_VARIABLES):
        result += log_prior(priors, variable, source, target, values[variable])
    return result


@inner
def onset_width(priors: Priors, values: Floats) -> float:
    """The width that an edge's values ask for, before it is capped at twice the lag."""
    return 2 * values[LAG] * values[ONSET] if priors.relative_onset else values[ONSET]


@pasted
def rate_part(streams: Streams, state: State, source: int, target: int) -> Floats:
    """An edge's excitation at its target's effects, or the `BACKGROUND` there."""
    values = state.background if source < 0 else state.excitation[source]
    return of_type(values, streams.effect_offsets, target)


@compiled
def sum_edges(
    streams: Streams, state: State, target: int, skip: int, skip_too: int, out: Floats
) -> None:
    """Write the rate at a target's effects that is due to its edges, leaving out two sources.

    Summing afresh costs little, and unlike subtracting it loses no digits.
    """
    fill(out[: len(rate_part(streams, state, BACKGROUND, target))], 0.0)
    for source in range(len(state.edge)):
        if state.edge[source, target] and source != skip and source != skip_too:
            branching = state.values[source, target, BRANCHING]
            add_scaled(out, branching, rate_part(streams, state, source, target))


def rate_without(streams: Streams, state: State, source: int, target: int) -> Floats:
    """The whole rate at a target's effects, less one edge."""
    rows = slice(*streams.effect_offsets[target, [0, -1]])
    rate = np.empty(rows.stop - rows.start)
    sum_edges(streams, state, target, source, NOTHING, rate)
    return rate + state.values[0, target, BASELINE] * state.background[rows]


def free_variables(priors: Priors) -> np.ndarray:
    """``[variable, source, target]``: whether the prior is more than a constant."""
    frame = priors.tables.frame
    return (frame[:, density_table.LOW] < frame[:, density_table.HIGH])[priors.row]


def prior_range(priors: Priors, rows: Ints) -> tuple[Floats, Floats]:
    """Bounds, safely within their support, that hold nearly all of some priors' mass."""
    low, high = (
        density_table.look_up(priors.tables, density_table.QUANTILE, rows, share)
        for share in (1e-6, 1 - 1e-6)
    )
    return low, high
