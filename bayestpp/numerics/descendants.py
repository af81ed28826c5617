"""An event's descendants over all generations: how many of each type, and how much later."""

import numpy as np
from scipy.sparse import csgraph

from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.simulate import spectral_radius


def total_effects(branching: Floats, delay: Floats) -> tuple[Floats, Floats]:
    """The ``[source, target]`` expected descendants, and their mean delay.

    A path through a loop that explodes makes both infinite. With no path, the delay is NaN.
    """
    reach = np.isfinite(csgraph.shortest_path(branching > 0, unweighted=True))
    explodes = np.zeros(len(branching), bool)
    for loop in np.unique(reach & reach.T, axis=0):
        explodes[loop] = spectral_radius(branching[np.ix_(loop, loop)]) >= 1
    tame = np.where(explodes | explodes[:, None], 0.0, branching)
    visits = np.linalg.inv(np.eye(len(tame)) - tame)
    linked, endless = reach @ (branching > 0), reach[:, explodes] @ reach[explodes]
    effects = np.where(linked, visits @ tame, 0.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = np.where(linked, visits @ (tame * delay) @ visits / effects, np.nan)
    return np.where(endless, np.inf, effects), np.where(endless, np.inf, mean)
