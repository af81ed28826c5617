"""The triggering kernel at given times, averaged over a law of lags."""

import numpy as np

from bayestpp.numerics import kernel
from bayestpp.numerics.compiled import Floats, compiled


@compiled
def averaged_kernels(
    time: Floats, decay: Floats, width: Floats, bounds: Floats, mass: Floats
) -> Floats:
    """``[draw, time]`` densities, where lags fall between ``bounds[draw]`` with these masses.

    A lag that is uniform in its cell is one more box for the kernel to average over.
    """
    result, table = np.zeros((len(decay), len(time))), np.empty(kernel.TABLE_SHAPE)
    for draw in range(len(decay)):
        for cell in range(len(mass)):
            low, high = bounds[draw, cell], bounds[draw, cell + 1]
            onset = min(width[draw], low + high)
            kernel.tabulate(table, decay[draw], onset, max(high - low, 0.0), 0.0)
            for point in range(len(time)):
                since = time[point] - low + onset / 2
                value = kernel.evaluate(table, since, decay[draw], False)[0]
                result[draw, point] += mass[cell] * value
    return result
