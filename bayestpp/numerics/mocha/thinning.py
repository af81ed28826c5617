"""Simulation by thinning, with all paths advancing together.

Each turn bounds a future's rates over a short stretch, by running the code of the rate on a `Range`
of times, and then proposes an event from that bound. The stretch adapts to how tight it was. A
future's arms share their proposals, so they differ only where their rates do.
"""

import numpy as np
import torch
from torch import Tensor

from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.mocha.histories import Histories, Past
from bayestpp.numerics.mocha.passes import block_size
from bayestpp.numerics.prediction.background import Background, peak_rates, peak_shares
from bayestpp.numerics.prediction.plan import Drawn, Plan
from bayestpp.numerics.ragged import cells_of, last_at_most

_ROUNDING = 1 + 1e-9  # The bound and the rates are summed in different orders.
_FIRST_CHECK = 512  # Events in one path.


class _Runaways:
    """Each time that a path's events double, sees if they come fast enough to pass a limit."""

    def __init__(self, start: Floats, end: Floats, most: int) -> None:
        self.counts, self.end, self.most = np.zeros(len(start), np.int64), end, most
        self.halfway, self.took = start.copy(), np.zeros(len(start))

    def add(self, paths: np.ndarray, time: Floats) -> np.ndarray:
        """Count an event in each path, and return the paths to cut off."""
        self.counts[paths] += 1
        counts, took = self.counts[paths], time - self.halfway[paths]
        doubled = counts & (counts - 1) == 0
        fast = counts / 2 * (self.end[paths] - time) > self.most * took
        exploding = doubled & fast & (counts >= _FIRST_CHECK) & (took < 1.5 * self.took[paths])
        self.halfway[paths[doubled]], self.took[paths[doubled]] = time[doubled], took[doubled]
        return paths[exploding | (counts >= self.most)]


def _can_occur(plan: Plan) -> np.ndarray:
    """``[origin, arm, type]``."""
    able = np.repeat((np.diff(plan.offsets) > 0).T[:, None], plan.arms, axis=1)
    origin, kind = cells_of(plan.forced.offsets[None])[1], plan.forced.type
    for arm in range(plan.arms):
        barring = plan.single[kind] & (plan.forced.arms >> arm & 1 > 0)
        able[origin[barring], arm, kind[barring]] = False
    return able


@torch.no_grad()
def thin(
    rng: np.random.Generator,
    past: Past,
    strengths: Tensor,
    background: Background,
    plan: Plan,
    level: Floats,
    give_up: bool = False,
) -> Drawn:
    """Draw futures at ``[origin, future, type]`` levels. They take the particles in turn.

    ``strengths`` is ``[source, target, particle]``. To ``give_up`` is to stop altogether once a
    path is cut off, or once all together have the plan's most events.
    """
    arms, forced, (_, each, types) = plan.arms, plan.forced, level.shape
    origin, future = np.divmod(np.arange(level[..., 0].size), each)
    particle, level = future % strengths.shape[2], level.reshape(-1, types)
    time, end, owner = plan.start[origin], plan.end[origin], origin.repeat(arms)
    state = Histories(past, plan, owner, strengths, particle.repeat(arms))
    able, runaways = (
        _can_occur(plan)[origin],
        _Runaways(plan.start[owner], plan.end[owner], plan.most),
    )
    stretch, cut_off = np.full(len(time), past.dynamics.unit), np.zeros(len(owner), bool)
    given, given_time = forced.offsets[origin], np.append(forced.time, np.inf)
    interval_at, highs = last_at_most(plan.low, plan.offsets), np.append(plan.high, -np.inf)
    found = [(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))]
    while len(active := np.flatnonzero(time < end)[: block_size(past.dynamics) // arms]):
        now, paths = time[active], (active[:, None] * arms + np.arange(arms)).ravel()
        base, steady = peak_rates(background, particle[active], now)
        base = (base * level[active])[:, None]
        waiting = given[active] < forced.offsets[origin[active] + 1]
        next_given = np.where(waiting, given_time[given[active]], np.inf)
        changes = state.next_change(paths).reshape(-1, arms).min(axis=1)
        limits = now + stretch[active], steady, changes, next_given, end[active]
        until, due = (
            np.maximum(np.min(limits, axis=0), np.nextafter(now, np.inf)),
            next_given <= now,
        )
        most = state.rates(paths, list(state.look(paths, now.repeat(arms), until.repeat(arms))))
        bound = _ROUNDING * ((base + most.reshape(-1, arms, types)) * able[active]).max(axis=1)
        lanes = bound.cumsum(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            proposal = now + rng.standard_exponential(len(active)) / lanes[:, -1]
            stretch[active] *= np.clip(2 / (lanes[:, -1] * stretch[active]), 0.01, 16) ** 0.5
        later = np.minimum(np.maximum(proposal, np.nextafter(now, np.inf)), until)
        time[active] = np.where(due, now, later)

        tried = np.flatnonzero((proposal < until) | due)
        own, columns = active[tried], np.arange(len(tried))
        tried_paths = paths.reshape(-1, arms)[tried].ravel()
        views = list(state.look(tried_paths, time[own].repeat(arms)))
        shares = peak_shares(background, particle[own], plan.sequence[origin[own]], time[own])
        rates = (
            base[tried] * shares[:, None] + state.rates(tried_paths, views).reshape(-1, arms, types)
        ) * able[own]
        slack = bound[tried] + 1e-6 * lanes[tried, -1:]
        assert not (rates > slack[:, None]).any(), "The bound is not valid."
        spot = rng.random(len(tried)) * lanes[tried, -1]
        kind = (lanes[tried, :-1] <= spot[:, None]).sum(axis=1)
        occurs = (lanes[tried, kind] - spot)[:, None] < rates[columns, :, kind]
        occurs &= (time[own] < highs[interval_at(kind, origin[own], time[own])])[:, None]
        is_given, began = due[tried], time[own]
        rows = given[own[is_given]]
        kind[is_given], began[is_given] = forced.type[rows], forced.time[rows]
        occurs[is_given] = forced.arms[rows, None] >> np.arange(arms) & 1
        given[own[is_given]] += 1
        column, arm = np.nonzero(occurs)
        new = own[column] * arms + arm
        state.add(new, began[column], kind[column], views, column * arms + arm)
        state.catch_up(paths, time[active].repeat(arms))

        drawn = ~is_given[column]
        column, arm, new = column[drawn], arm[drawn], new[drawn]
        wanted = (kind[column] == plan.stop) | (plan.stop < 0)
        found.append((new[wanted], began[column[wanted]], kind[column[wanted]]))
        able[own[column], arm, kind[column]] &= ~plan.single[kind[column]]
        time[own[column[kind[column] == plan.stop]]] = np.inf
        lost = np.append(runaways.add(new, began[column]) // arms, active[~(lanes[:, -1] < np.inf)])
        if give_up and (len(lost) or runaways.counts.sum() > plan.most):
            lost = np.arange(len(time))
        cut_off.reshape(-1, arms)[lost], time[lost] = True, np.inf
    path, times, kinds = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(path, kind="stable")
    return Drawn(path[order], times[order], kinds[order], cut_off)
