"""The one triggering kernel: an exponential averaged over up to three boxes.

The boxes are the smooth onset, the cause's clock tick and the effect's. Their joint density ``B``
is piecewise quadratic, and the kernel solves ``K' = decay * (B - K)``. Solving that piece by piece
needs no positive exponent and no nested difference, so it keeps its digits at any scale.
Positions ``y`` count from where the kernel first leaves zero.
"""

from bayestpp.numerics.compiled import Floats, exp, inlined, inner

# Columns of a table: a piece's start; there, B's integral, B and two derivatives, K and dK/ddecay.
START, BOX_MASS, BOX, BOX_SLOPE, BOX_CURVE, VALUE, VALUE_BY_DECAY = range(7)
TAIL = 7  # The last row, past all boxes, where K is a plain exponential.
TABLE_SHAPE = (TAIL + 1, 7)

# A box this much narrower than the widest is lost in the rounding of the pieces' ends.
_NEGLIGIBLE_WIDTH = 1e-11


@inlined
def _two_box_cdf(y: float, wide: float, narrow: float) -> tuple[float, float, float]:
    """The distribution function of a sum of two uniforms, and its two derivatives."""
    if y <= 0:
        return 0.0, 0.0, 0.0
    if y >= wide + narrow:
        return 1.0, 0.0, 0.0
    if narrow <= y <= wide:
        return (y - narrow / 2) / wide, 1 / wide, 0.0
    curve = 1 / wide / narrow
    if y < narrow:
        return curve * y * y / 2, curve * y, curve
    left = wide + narrow - y
    return 1 - curve * left * left / 2, curve * left, -curve


@inlined
def _exp_remainders(z: float) -> tuple[float, float, float, float]:
    """``exp(-z)``, then what is left of its series after 1, 2 and 3 terms, over ``(-z)**k``."""
    if z > 0.3:
        inverse = 1 / z
        zeroth = exp(-z)
        first = (1 - zeroth) * inverse
        second = (1 - first) * inverse
        return zeroth, first, second, (0.5 - second) * inverse
    series = 1.0
    for term in range(13, 3, -1):
        series = 1 - z * (1 / term) * series
    third = series / 6
    second = 0.5 - z * third
    first = 1 - z * second
    return 1 - z * first, first, second, third


@inner
def _advance(table: Floats, row: int, h: float, decay: float) -> tuple[float, float, float, float]:
    """``K``, ``dK/ddecay``, ``B`` and ``B``'s integral, ``h`` past the start of a piece."""
    e0, e1, e2, e3 = _exp_remainders(decay * h)
    b0, b1, b2 = table[row, BOX], table[row, BOX_SLOPE] * h, table[row, BOX_CURVE] * h * h
    value = table[row, VALUE] * e0 + decay * h * (b0 * e1 + b1 * e2 + b2 * e3)
    by_decay = (table[row, VALUE_BY_DECAY] - h * table[row, VALUE]) * e0 + h * (
        b0 * e0 + b1 * (e1 - e2) + b2 * (e2 - 2 * e3)
    )
    box_mass = table[row, BOX_MASS] + h * (b0 + b1 / 2 + b2 / 6)
    return (value if value > 0 else 0.0), by_decay, b0 + b1 + b2 / 2, box_mass


@inner
def tabulate(table: Floats, decay: float, first: float, second: float, third: float) -> None:
    """Fill ``table`` with the pieces of the kernel for three box widths, any of them zero."""
    p = max(first, max(second, third))
    q = max(min(first, second), min(max(first, second), third))
    r = min(first, min(second, third))
    q = q if q > _NEGLIGIBLE_WIDTH * p else 0.0
    r = r if r > _NEGLIGIBLE_WIDTH * p else 0.0
    starts = (0.0, r, q, min(q + r, p), max(q + r, p), p + r, p + q, p + q + r)
    value, by_decay, box_mass = (0.0, 0.0, 0.0) if p > 0 else (decay, 1.0, 1.0)
    for row in range(TAIL + 1):
        half = (starts[row + 1] - starts[row]) / 2 if row < TAIL else 0.0
        box = slope = curve = 0.0
        if half > 0:
            # Expanding about the middle avoids the jumps at a piece's ends.
            upper = _two_box_cdf(starts[row] + half, q, r)
            lower = _two_box_cdf(starts[row] + half - p, q, r)
            curve = (upper[2] - lower[2]) / p
            slope = (upper[1] - lower[1]) / p - curve * half
            box = (upper[0] - lower[0]) / p - (slope + curve * half / 2) * half
        table[row, START], table[row, BOX_MASS] = starts[row], box_mass
        table[row, BOX], table[row, BOX_SLOPE], table[row, BOX_CURVE] = box, slope, curve
        table[row, VALUE], table[row, VALUE_BY_DECAY] = value, by_decay
        if half > 0:
            value, by_decay, _, box_mass = _advance(table, row, 2 * half, decay)
    table[TAIL, BOX_MASS] = 1.0


@inner
def evaluate(table: Floats, y: float, decay: float, integral: bool) -> tuple[float, float, float]:
    """The kernel at ``y``, or its integral up to ``y``, with its slopes in decay and in lag."""
    if y < 0:
        return 0.0, 0.0, 0.0
    row = 0
    for later in range(1, TAIL + 1):
        row += y >= table[later, START]
    value, by_decay, box, box_mass = _advance(table, row, y - table[row, START], decay)
    if integral:
        return box_mass - value / decay, (value / decay - by_decay) / decay, -value
    return value, by_decay, decay * (value - box)


@inner
def width_slope(
    sharp_table: Floats, y: float, decay: float, integral: bool, width: float, value: float
) -> float:
    """The slope of ``value`` in the onset's width, from the kernel that lacks the onset's box."""
    if width == 0:
        return 0.0
    left = evaluate(sharp_table, y, decay, integral)[0]
    right = evaluate(sharp_table, y - width, decay, integral)[0]
    return ((left + right) / 2 - value) / width
