"""Simulation by thinning, with all paths advancing together.

Each turn bounds a path's rate over a short stretch, by running the code of the rate on a `Range`
of times, and then proposes an event from that bound. The stretch adapts to how tight it was.
"""

from typing import NamedTuple

import numpy as np
import torch

from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.mocha.histories import Histories
from bayestpp.numerics.mocha.intensity import Dynamics
from bayestpp.numerics.mocha.passes import block_size
from bayestpp.numerics.mocha.timeline import Timeline

_ROUNDING = 1 + 1e-9  # The bound and the rates are summed in different orders.
_FIRST_CHECK = 512  # Events in one path.


class Windows(NamedTuple):
    """For each path, the sequence whose history it continues, and over what time."""

    sequence: Ints
    start: Floats
    end: Floats


class Background(NamedTuple):
    """``[path, type]`` rates, and the steps of their ``[type, step]`` shape."""

    rate: Floats
    knots: Floats
    trend: Floats


@torch.no_grad()
def thin(
    rng: np.random.Generator,
    dynamics: Dynamics,
    past: Timeline,
    windows: Windows,
    background: Background,
    max_events: int,
) -> tuple[Ints, Floats, Ints]:
    """The path, true time and type of each new event. All of ``past`` precedes the windows."""
    state = Histories(dynamics, past, windows.sequence, windows.start)
    time = windows.start.astype(np.float64)
    stretch, counts = np.full(len(time), dynamics.unit), np.zeros(len(time), np.int64)
    halfway, took_before = time.copy(), np.zeros(len(time))
    found = [(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))]
    steps, size = np.append(background.knots[1:], np.inf), block_size(len(past.tick))
    while len(paths := np.flatnonzero(time < windows.end)[:size]):
        now = time[paths]
        step = np.searchsorted(steps, now, side="right")
        base = background.rate[paths] * background.trend[:, step].T
        limits = (now + stretch[paths], steps[step], state.next_change(paths), windows.end[paths])
        until = np.maximum(np.min(limits, axis=0), np.nextafter(now, np.inf))
        bound = _ROUNDING * (base + state.rates(list(state.look(paths, now, until)))).sum(axis=1)
        with np.errstate(divide="ignore"):
            proposal = now + rng.standard_exponential(len(paths)) / bound
            stretch[paths] *= np.clip(2 / (bound * stretch[paths]), 0.01, 16) ** 0.5
        time[paths] = np.minimum(np.maximum(proposal, np.nextafter(now, np.inf)), until)
        tried = np.flatnonzero(proposal < until)
        views = list(state.look(paths[tried], time[paths[tried]]))
        below = (base[tried] + state.rates(views)).cumsum(axis=1)
        assert not (below[:, -1] > bound[tried]).any(), "The bound is not valid."
        kind = (below <= (rng.random(len(tried)) * bound[tried])[:, None]).sum(axis=1)
        kept = np.flatnonzero(kind < below.shape[1])
        new = paths[tried[kept]]
        found.append((new, time[new], kind[kept]))
        state.add(*found[-1], views, kept)
        state.catch_up(paths, time[paths])
        counts[new] += 1
        # Each time that a path's events double, see if they come fast enough to pass the limit.
        doubled = new[(counts[new] & (counts[new] - 1)) == 0]
        took, halfway[doubled] = time[doubled] - halfway[doubled], time[doubled]
        to_come = counts[doubled] / 2 * (windows.end - time)[doubled] > max_events * took
        exploding = (
            to_come & (counts[doubled] >= _FIRST_CHECK) & (took < 1.5 * took_before[doubled])
        )
        took_before[doubled] = took
        if counts.sum() > max_events or exploding.any() or not np.isfinite(bound).all():
            raise ValueError(
                f"The simulation was stopped, since it would pass max_events={max_events:,}. "
                "Feedback with a branching of 1 or more explodes, and sooner with higher orders. "
                "Lower it, shorten the windows, or raise max_events."
            )
    path, times, kinds = map(np.concatenate, zip(*found, strict=True))
    return path, times, kinds


def by_type(path: Ints, time: Floats, kind: Ints, shape: tuple[int, ...]) -> tuple[Floats, Ints]:
    """Times by type and path, and their ``[type, path + 1]`` offsets."""
    order = np.lexsort((time, path, kind))
    cells = np.arange(shape[0])[:, None] * shape[1] + np.arange(shape[1] + 1)
    return time[order], np.searchsorted((kind * shape[1] + path)[order], cells)
