"""Any one-dimensional density as a table, so that compiled code can evaluate it and draw from it.

A value is mapped to the real line by a log or a logit, then by ``asinh`` around the density's
bulk. Even steps there resolve the bulk finely and still reach far into the tails.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from bayestpp.numerics.compiled import Floats, Ints, compiled, find, inner

NODES = 513
LOW, HIGH, CENTRE, SCALE, STEP = range(5)
_FLOOR = -1e5


class Tables(NamedTuple):
    """One normalised density per row. A row with equal bounds is a constant."""

    frame: Floats
    """``[row, LOW, HIGH, CENTRE, SCALE or STEP]``."""
    log_density: Floats
    cdf: Floats


def nodes(frame: Floats) -> tuple[Floats, Floats]:
    """The ``[node, row]`` values of a frame, and the logs of their quadrature weights."""
    low, high, centre, scale, step = frame.T
    z = (np.arange(NODES) - NODES // 2)[:, None] * step
    u = centre + scale * np.sinh(z)
    bounded = np.isfinite(high)
    span = np.where(bounded, high - low, 1.0)
    log_share = np.where(bounded, special.log_expit(u), u)
    values = np.clip(
        low + span * np.exp(log_share), np.nextafter(low, high), np.nextafter(high, low)
    )
    log_slope = log_share + np.where(bounded, special.log_expit(-u), 0.0)
    return values, log_slope + np.log(span * scale * step * np.cosh(z))


def tabulate(
    log_density: Callable[[Floats], Floats], low: Floats, high: Floats, typical: Floats
) -> Tables:
    """Tabulate densities on ``[low, high]``, zooming in from a ``typical`` value.

    ``log_density`` maps ``[node, row]`` values to logs, which need not be normalised.
    """
    with np.errstate(all="ignore"):
        home = np.log(typical - low) - np.log(np.where(np.isfinite(high), high - typical, 1.0))
    centre = home = np.where(np.isfinite(home), home, 0.0)
    scale = np.ones(len(low))
    for _ in range(8):
        step = np.arcsinh(np.minimum(200, 40 / scale)) / (NODES // 2)
        frame = np.column_stack([low, high, centre, scale, step])
        values, log_weight = nodes(frame)
        logs = np.nan_to_num(log_density(values), nan=-1e300, neginf=-1e300, posinf=-1e300)
        logs -= special.logsumexp(logs + log_weight, axis=0)
        mass = np.exp(logs + log_weight)
        cdf = np.cumsum(mass, axis=0) - (mass + mass[0]) / 2
        cdf /= cdf[-1]
        lower, middle, upper = (
            (cdf < share).sum(axis=0) - NODES // 2 for share in (0.16, 0.5, 0.84)
        )
        spread = scale * (np.sinh(upper * step) - np.sinh((lower - 1) * step)) / 2
        shift = scale * np.sinh((middle - 0.5) * step)
        # A density that is flat over many orders of magnitude is best resolved near the data.
        vague = spread > 5
        if (vague | ((np.abs(shift) < 2 * spread) & (spread > scale / 3))).all():
            break
        centre, scale = np.where(vague, home, centre + shift), np.where(vague, 1.0, spread)
    return Tables(frame, np.maximum(logs, _FLOOR).T.copy(), cdf.T.copy())


def constants(values: Floats) -> Tables:
    """Rows that hold all their mass at one value each."""
    frame = np.column_stack([values, values, np.ones((len(values), 3))])
    return Tables(frame, np.zeros((len(values), NODES)), np.zeros((len(values), NODES)))


@inner
def is_constant(tables: Tables, row: int) -> bool:
    """Whether a row holds all its mass at one value."""
    return tables.frame[row, LOW] == tables.frame[row, HIGH]


@inner
def _position(frame: Floats, row: int, value: float) -> float:
    """Where a value lies among the nodes, or an infinity outside the bounds."""
    if not value > frame[row, LOW]:
        return -math.inf
    if not value < frame[row, HIGH]:
        return math.inf
    odds = value - frame[row, LOW]
    if frame[row, HIGH] < math.inf:
        odds /= frame[row, HIGH] - value
    z = math.asinh((math.log(odds) - frame[row, CENTRE]) / frame[row, SCALE])
    return z / frame[row, STEP] + NODES // 2


@inner
def log_density(tables: Tables, row: int, value: float) -> float:
    """The log density by cubic interpolation; for a constant, 0 at its value."""
    if is_constant(tables, row):
        return 0.0 if value == tables.frame[row, LOW] else -math.inf
    position = _position(tables.frame, row, value)
    if not 1 <= position < NODES - 2:
        return -math.inf
    node = int(position)
    t, logs = position - node, tables.log_density[row]
    a, b, c, d = logs[node - 1], logs[node], logs[node + 1], logs[node + 2]
    bend = (2 - t) * (a - 2 * b + c) + (1 + t) * (b - 2 * c + d)
    # Beside a cliff a cubic overshoots, hence the cap.
    return min(b + t * (c - b) - t * (1 - t) * bend / 6, max(b, c) + 0.05)


@inner
def cdf(tables: Tables, row: int, value: float) -> float:
    """The probability of a smaller value."""
    position = _position(tables.frame, row, value)
    if not 0 <= position < NODES - 1:
        return 0.0 if position < 0 else 1.0
    node = int(position)
    below, above = tables.cdf[row, node], tables.cdf[row, node + 1]
    return below + (position - node) * (above - below)


@inner
def quantile(tables: Tables, row: int, share: float) -> float:
    """The inverse of `cdf`."""
    frame = tables.frame[row]
    if is_constant(tables, row):
        return frame[LOW]
    node = min(find(tables.cdf[row], share), NODES - 2)
    below, above = tables.cdf[row, node], tables.cdf[row, node + 1]
    position = node + ((share - below) / (above - below) if above > below else 0.0)
    odds = math.exp(frame[CENTRE] + frame[SCALE] * math.sinh((position - NODES // 2) * frame[STEP]))
    if frame[HIGH] < math.inf:
        return frame[LOW] + (frame[HIGH] - frame[LOW]) * odds / (1 + odds)
    return frame[LOW] + odds


LOG_DENSITY, CDF, QUANTILE = range(3)


@compiled
def _look_up(tables: Tables, kind: int, rows: Ints, values: Floats) -> None:
    for i in range(len(rows)):
        if kind == LOG_DENSITY:
            values[i] = log_density(tables, rows[i], values[i])
        elif kind == CDF:
            values[i] = cdf(tables, rows[i], values[i])
        else:
            values[i] = quantile(tables, rows[i], values[i])


def look_up(tables: Tables, kind: int, rows: Ints, values: Floats | float) -> Floats:
    """The `LOG_DENSITY`, `CDF` or `QUANTILE` for rows and values that broadcast."""
    shape = np.broadcast_shapes(np.shape(rows), np.shape(values))
    out = np.array(np.broadcast_to(values, shape), dtype=np.float64, order="C")
    _look_up(tables, kind, np.broadcast_to(rows, shape).flatten(), out.reshape(-1))
    return out
