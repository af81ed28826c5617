"""The population law of an edge's lags, for compiled code. Each is truncated to [0, max_lag]."""

import math
from typing import NamedTuple

from bayestpp.numerics.compiled import Floats, compiled, inlined, inner, log

FAMILIES = ("normal", "lognormal", "exponential")
NORMAL, LOGNORMAL, EXPONENTIAL = range(3)
SHARED = -1  # Stands for a family where all sequences have one lag.


class Law(NamedTuple):
    """A location-scale law, for the lag or, if lognormal, for its log."""

    family: int
    centre: float
    scale: float
    log_mass: float
    """Of the untruncated law within the bounds."""
    log_constant: float
    sd: float


@inner
def make_law(family: int, mean: float, sd: float, max_lag: float) -> Law:
    """The law whose mean and deviation, before truncation, are these."""
    if family == EXPONENTIAL:
        log_mass = math.log(-math.expm1(-max_lag / mean))
        return Law(family, 0.0, mean, log_mass, -log_mass - math.log(mean), mean)
    centre, scale, low, high = mean, sd, 0.0, max_lag
    if family == LOGNORMAL:
        scale = math.sqrt(math.log1p((sd / mean) ** 2))
        centre, low, high = math.log(mean) - scale * scale / 2, -math.inf, math.log(max_lag)
    unit = scale * math.sqrt(2.0)
    log_mass = math.log((math.erf((high - centre) / unit) + math.erf((centre - low) / unit)) / 2)
    return Law(family, centre, scale, log_mass, -log_mass - math.log(unit * math.sqrt(math.pi)), sd)


@inlined
def standardise(law: Law, lag: float) -> float:
    """A lag's standard score."""
    return ((log(lag) if law.family == LOGNORMAL else lag) - law.centre) * (1 / law.scale)


@inner
def from_score(law: Law, score: float) -> float:
    """The inverse of `standardise`."""
    value = law.centre + law.scale * score
    return math.exp(value) if law.family == LOGNORMAL else value


@inlined
def log_density(law: Law, lag: float) -> float:
    """The log density of a lag within the bounds."""
    score = standardise(law, lag)
    if law.family == EXPONENTIAL:
        return law.log_constant - score
    result = law.log_constant - score * score / 2
    return result - (law.centre + law.scale * score) if law.family == LOGNORMAL else result


@compiled
def to_log_densities(law: Law, lags: Floats) -> None:
    """Replace each lag by its `log_density`."""
    for i in range(len(lags)):
        lags[i] = log_density(law, lags[i])
