"""The log-likelihood of each sequence and its gradient, linear in the events."""

from typing import Any, NamedTuple

import numpy as np

from bayestpp.numerics import trend
from bayestpp.numerics.compiled import Floats, Ints, add_scaled, at, compiled, log, summing
from bayestpp.numerics.excitation import Scratch, Slopes, Terms, excite, make_scratch
from bayestpp.numerics.shifts import lag_factors
from bayestpp.numerics.streams import Streams, longest, of_type, period_source, with_rhythm


class Edges(NamedTuple):
    """The edges that exist, one row each."""

    source: Ints
    target: Ints
    branching: Floats
    decay: Floats
    lag: Floats
    """``[edge, sequence]``, or ``[edge, 1]`` where all sequences share it."""
    width: Floats


class Rates(NamedTuple):
    """The two parts of the rate at each effect, and of its ``[type, sequence]`` integral."""

    background: Floats
    excited: Floats
    background_integral: Floats
    excited_integral: Floats


class Gradient(NamedTuple):
    """Slopes of each sequence's log-likelihood."""

    edges: Floats
    """``[branching, decay, lag or width, edge, sequence]``."""
    background: Floats
    """``[type, sequence]``, in the logarithm of the background rate."""
    inverse_rate: Floats
    """Each effect's weight over its rate, from which `trend.shape_gradient` follows."""


def from_matrices(
    *,
    baseline: Floats,
    branching: Floats,
    decay: Floats,
    edge: Floats | float = 1.0,
    lag: Floats | None = None,
    sequence_lag: Floats | None = None,
    onset_width: Floats | None = None,
    level: Floats,
    trend: Floats | None = None,
    **_unused: object,
) -> tuple[Edges, Floats, Floats]:
    """The edges, ``[type, sequence]`` background rates and trend, from a posterior's variables."""
    branching, zero = branching * edge, np.zeros(branching.shape)
    pair = np.unravel_index(np.flatnonzero(branching), branching.shape)
    lags = (zero if lag is None else lag)[None] if sequence_lag is None else sequence_lag
    width = zero if onset_width is None else onset_width
    source, target = (index.copy() for index in pair)
    own_lags = np.array(lags[:, source, target].T, dtype=np.float64, order="C")
    edges = Edges(source, target, branching[pair], decay[pair], own_lags, width[pair])
    shape = np.ones((len(baseline), 1)) if trend is None else np.array(trend, order="C")
    return edges, np.array((baseline * level).T, order="C"), shape


def shifted(streams: Streams, edges: Edges, shift: Floats, own_lags: bool = False) -> Edges:
    """Apply ``[edge, shift]`` to the lags. With periods, the edges follow once for each.

    Sequences' ``own_lags`` already take their covariates into account.
    """
    design = streams.design
    if shift.shape[1] and not own_lags:
        edges = edges._replace(lag=np.ascontiguousarray(edges.lag * lag_factors(design, shift)))
    if not (shift.shape[1] and len(design.periods)):
        return edges
    period, edge = np.indices((len(design.periods), len(shift))).reshape(2, -1)
    edges = Edges._make(column[edge] for column in edges)
    return edges._replace(
        source=period_source(streams, edges.source, period),
        lag=edges.lag * np.exp(shift[edge, design.periods[period], None]),
    )


def from_draw(streams: Streams, **draw: Any) -> tuple[Streams, Edges, Floats, Floats]:
    """`from_matrices` with the draw's shifts and rhythm: the arguments of `compute_rates`."""
    edges, level, shape = from_matrices(**draw)
    if "lag_shift" in draw:
        shift = draw["lag_shift"][edges.source, edges.target]
        edges = shifted(streams, edges, shift, "sequence_lag" in draw)
    return with_rhythm(streams, draw.get("rhythm")), edges, level, shape


@summing
def sum_logs(
    weight: Floats, rest: Floats, a: float, first: Floats, b: float, second: Floats
) -> float:
    """``sum(weight * log(rest + a * first + b * second))``."""
    result = 0.0
    for i in range(len(weight)):
        result += weight[i] * log(rest[i] + a * first[i] + b * second[i])
    return result


@compiled
def add_by_sequence(offsets: Ints, weight: Floats, values: Floats, out: Floats) -> None:
    """Add each sequence's weighted sum of one type's ``values`` to ``out``."""
    for sequence in range(len(offsets) - 1):
        result = 0.0
        for i in range(offsets[sequence] - offsets[0], offsets[sequence + 1] - offsets[0]):
            result += at(weight, i) * at(values, i)
        out[sequence] += result


@compiled
def _background(
    streams: Streams, level: Floats, shape: Floats, running: Floats, rates: Rates
) -> None:
    for target in range(len(level)):
        out = of_type(rates.background, streams.effect_offsets, target)
        trend.trend_at_effects(streams, target, shape[target], level[target], out)
        integral = rates.background_integral[target]
        trend.sequence_exposure(streams, target, shape[target], running, integral)
        for sequence in range(len(integral)):
            integral[sequence] *= level[target, sequence]


@compiled
def _edge_rate(
    streams: Streams,
    edges: Edges,
    edge: int,
    scratch: Scratch,
    rate: Floats,
    integral: Floats,
    slopes: Slopes | None,
) -> None:
    source, target = edges.source[edge], edges.target[edge]
    decay, lags, width = edges.decay[edge], edges.lag[edge], edges.width[edge]
    excite(
        streams,
        source,
        target,
        decay,
        lags,
        width,
        scratch.brackets,
        False,
        scratch,
        rate,
        integral,
        slopes,
    )


@compiled
def _add_edge(
    offsets: Ints, branching: float, rate: Floats, integral: Floats, excited: Floats, total: Floats
) -> None:
    add_scaled(excited[offsets[0] :], branching, rate[: offsets[-1] - offsets[0]])
    add_scaled(total, branching, integral)


@summing
def _contract_run(weight: Floats, rows: Floats, low: int, high: int) -> Terms:
    weight = weight[low:high]
    a = rows[0, low:]
    b = rows[1, low:]
    c = rows[2, low:]
    d = rows[3, low:]
    first = second = third = fourth = 0.0
    for i in range(len(weight)):
        first, second = first + weight[i] * a[i], second + weight[i] * b[i]
        third, fourth = third + weight[i] * c[i], fourth + weight[i] * d[i]
    return first, second, third, fourth


@compiled
def _contract(offsets: Ints, weight: Floats, rows: Floats, out: Floats) -> None:
    """`add_by_sequence` for four rows in one pass."""
    for s in range(len(offsets) - 1):
        sums = _contract_run(weight, rows, offsets[s] - offsets[0], offsets[s + 1] - offsets[0])
        for row in range(4):
            out[row, s] += sums[row]


@compiled
def sequence_totals(streams: Streams, rates: Rates) -> Floats:
    """The ``[type, sequence]`` log-likelihood that ``rates`` give."""
    result = np.empty(rates.excited_integral.shape)
    logs = np.empty(len(rates.excited))
    for i in range(len(logs)):
        logs[i] = log(rates.background[i] + rates.excited[i])
    for target in range(len(result)):
        offsets, row = streams.effect_offsets[target], result[target]
        for s in range(len(row)):
            row[s] = -rates.background_integral[target, s] - rates.excited_integral[target, s]
        add_by_sequence(offsets, streams.effect_weight[offsets[0] :], logs[offsets[0] :], row)
    return result


def background_rates(streams: Streams, level: Floats, shape: Floats) -> Rates:
    """The rates with no edges."""
    effects = len(streams.effect_time)
    rates = Rates(
        np.empty(effects), np.zeros(effects), np.empty(level.shape), np.zeros(level.shape)
    )
    _background(streams, level, shape, np.empty(len(streams.knots)), rates)
    return rates


def compute_rates(streams: Streams, edges: Edges, level: Floats, shape: Floats) -> Rates:
    """Rates for ``[type, sequence]`` background levels and a ``[type, step]`` trend."""
    rates = background_rates(streams, level, shape)
    scratch = make_scratch(streams)
    rate, integral = np.empty(longest(streams.effect_offsets)), np.empty(level.shape[1])
    for edge in range(len(edges.source)):
        target = edges.target[edge]
        _edge_rate(streams, edges, edge, scratch, rate, integral, None)
        _add_edge(
            streams.effect_offsets[target],
            edges.branching[edge],
            rate,
            integral,
            rates.excited,
            rates.excited_integral[target],
        )
    return rates


def edge_rate(streams: Streams, edges: Edges, edge: int) -> tuple[Floats, Floats]:
    """One edge's rate at its target's effects, and its integral by sequence."""
    offsets = streams.effect_offsets[edges.target[edge]]
    rate, integral = np.empty(offsets[-1] - offsets[0]), np.empty(len(offsets) - 1)
    _edge_rate(streams, edges, edge, make_scratch(streams), rate, integral, None)
    return edges.branching[edge] * rate, edges.branching[edge] * integral


def log_likelihood(streams: Streams, edges: Edges, level: Floats, shape: Floats) -> Floats:
    """Each sequence's log-likelihood."""
    return sequence_totals(streams, compute_rates(streams, edges, level, shape)).sum(axis=0)


def log_likelihood_and_gradient(
    streams: Streams, edges: Edges, level: Floats, shape: Floats
) -> tuple[Floats, Gradient]:
    """Each sequence's log-likelihood with its slopes.

    The slope in the lag means nothing for a sharp onset on exact times, where there are jumps.
    """
    rates = background_rates(streams, level, shape)
    scratch = make_scratch(streams)
    ages = np.empty_like(scratch.memory)
    types, sequences = level.shape
    by_edge = np.zeros((len(edges.source), 4, sequences))
    by_background = -rates.background_integral
    inverse_rate = np.empty(len(streams.effect_time))
    buffer = np.empty(
        (np.bincount(edges.target, minlength=1).max(), 4, longest(streams.effect_offsets))
    )
    for target in range(types):
        offsets = streams.effect_offsets[target]
        rows = slice(offsets[0], offsets[-1])
        parents = np.flatnonzero(edges.target == target).tolist()
        terms = buffer[: len(parents)]
        for edge, rate in zip(parents, terms, strict=True):
            integral = by_edge[edge]
            slopes = Slopes(rate[1:], integral[1:], ages)
            _edge_rate(streams, edges, edge, scratch, rate[0], integral[0], slopes)
            _add_edge(
                offsets,
                edges.branching[edge],
                rate[0],
                integral[0],
                rates.excited,
                rates.excited_integral[target],
            )
            integral *= -1
        inverse = inverse_rate[rows]
        with np.errstate(divide="ignore"):
            total = np.add(rates.background[rows], rates.excited[rows], out=inverse)
            np.divide(streams.effect_weight[rows], total, out=inverse)
        for edge, rate in zip(parents, terms, strict=True):
            _contract(offsets, inverse, rate, by_edge[edge])
        add_by_sequence(offsets, inverse, rates.background[rows], by_background[target])
    by_edge[:, 1:] *= edges.branching[:, None, None]
    gradient = Gradient(by_edge.swapaxes(0, 1), by_background, inverse_rate)
    return sequence_totals(streams, rates).sum(axis=0), gradient
