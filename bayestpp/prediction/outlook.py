"""What a fitted model provides for one set of events: its rate, its integral and its simulator."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from scipy import sparse

from bayestpp.data import Events
from bayestpp.inference.draws import Arrays, each_draw
from bayestpp.models.model import Model
from bayestpp.models.periodic import rhythm_of
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.prediction.background import background_mass, make_background
from bayestpp.numerics.prediction.levels import Arrivals
from bayestpp.numerics.prediction.plan import Drawn, Plan
from bayestpp.numerics.rhythm import with_heights

KNOWN_SHAPE = 1e12  # The gamma shape of a level that is known.
NO_LAGS = np.empty((0, 0))
_PART, _SIMULATED = 40_000, 4_000_000  # Observed and simulated events to hold at once.
_MOST_BUDGETS, _MOST_PARTS = 200, 50  # A simulation's limits: in all, and for one origin.


class Own(NamedTuple):
    """A sequence's own variables, for some rows: sequences, or moments in them."""

    level: Floats
    shape: Floats
    """With the above, the ``[row, type, particle]`` mean and shape of each level's gamma law."""
    lags: Floats
    """``[row, link]``, or `NO_LAGS`."""

    def take(self, rows: Ints | slice) -> Own:
        """Some of the rows."""
        return Own(
            self.level[rows], self.shape[rows], self.lags[rows] if len(self.lags) else NO_LAGS
        )


class Pending(Protocol):
    """The ``[row, type, particle]`` effects that some rows' histories have in their stretches."""

    def __call__(self, rows: Ints, low: Floats, high: Floats, instant: bool = False) -> Floats:
        """If ``instant``, a stretch of no length gives the rate there."""


LagFollower = Callable[[Ints, Floats, Floats, Arrivals, Floats, Floats], Floats]


class Outlook:
    """A model on some events, as particles: each of some ``draws``, ``repeats`` times."""

    BUDGET: ClassVar[int]
    """How many events to simulate by default."""
    PATH_SIZE: ClassVar[int]
    """A path's memory for each type, in that of an event."""

    def __init__(self, model: Model, events: Events, draws: list[Arrays], repeats: int) -> None:
        self.events, self.draws, self.repeats = events, draws, repeats
        self.particles, self.has_levels = len(draws) * repeats, "level_sd" in draws[0]
        flat = np.ones(len(model.trend_knots))
        heights = [draw["baseline"][:, None] * draw.get("trend", flat) for draw in draws * repeats]
        rhythm = rhythm_of(model.periodic, events)
        if model.periodic:
            rhythm = with_heights(rhythm, np.vstack([draw["rhythm"] for draw in draws * repeats]))
        self.background = make_background(model.trend_knots, np.array(heights), rhythm)

    def excited_at_events(self) -> Floats:
        """The ``[scored event, draw]`` excited rate, with no use of later events."""
        raise NotImplementedError

    def lag_follower(self) -> LagFollower | None:
        """`follow_lags` with its state, if sequences have their own lags."""
        return None

    def pending(self, sequence: Ints, known: Floats, lags: Floats) -> Pending:
        """For rows whose history is the events up to the ``[row, type]`` times ``known``."""
        raise NotImplementedError

    def settled(self, rng: np.random.Generator) -> Own:
        """Each particle's draw of each sequence's own variables, given all its events."""
        raise NotImplementedError

    def fresh_lags(self, rng: np.random.Generator) -> Floats:
        """Lags for each sequence from the population's law."""
        return NO_LAGS

    def simulate(self, rng: np.random.Generator, plan: Plan, level: Floats, lags: Floats) -> Drawn:
        """Draw futures at ``[origin, future, type]`` levels. They take the particles in turn."""
        raise NotImplementedError

    def parents(
        self, lags: Floats, background: Floats, share: float
    ) -> Iterator[tuple[sparse.csr_array, Floats]]:
        """For each particle, the ``[scored event, event]`` rates, and each one's whole rate.

        ``background`` is ``[scored event, particle]``. Causes under a ``share`` may be left out.
        """
        raise NotImplementedError

    def origins_at_once(self, paths: int, events_each: float) -> int:
        """From how many origins to simulate in one call."""
        size = events_each + self.PATH_SIZE * len(self.events.types)
        return max(int(_SIMULATED / paths / size), 1)

    def at_levels(self, level: Floats | float, rows: int, lags: Floats = NO_LAGS) -> Own:
        """Own variables whose levels are known."""
        shape = rows, len(self.events.types), self.particles
        return Own(np.full(shape, level), np.full(shape, KNOWN_SHAPE), lags)

    def fresh(self, rng: np.random.Generator) -> Own:
        """Own variables for each sequence, as if it were a new one."""
        own = self.at_levels(1.0, len(self.events.sequences), self.fresh_lags(rng))
        for particle, draw in enumerate(self.draws * self.repeats * self.has_levels):
            loading, activity = draw["activity_sd"], rng.standard_normal((len(own.level), 1))
            own.level[..., particle] = np.exp(loading * (activity - loading / 2))
            own.shape[..., particle] = draw["level_sd"] ** -2
        return own

    def background_over(
        self, sequence: Ints, low: Floats, high: Floats, instant: bool = False
    ) -> Floats:
        """The ``[row, type, particle]`` background at level 1, in ``[row, type]`` stretches."""
        rows, types = low.shape
        cells = sequence.repeat(types), np.tile(np.arange(types), rows)
        mass = background_mass(self.background, *cells, low.ravel(), high.ravel(), instant)
        return mass.reshape(rows, types, self.particles)

    def background_at(self, sequence: Ints, kind: Ints, time: Floats) -> Floats:
        """The ``[event, particle]`` background rate at level 1, over each event's tick."""
        tick = self.events.resolution[kind]
        mass = background_mass(self.background, sequence, kind, time, time + tick, True)
        return mass / np.where(tick > 0, tick, 1.0)[:, None]

    def futures(self, rng: np.random.Generator, plan: Plan, own: Own, count: int) -> Drawn:
        """So many futures from each origin, whose own variables are the rows of ``own``."""
        particle = np.arange(count) % self.particles
        level, shape = (values.transpose(0, 2, 1)[:, particle] for values in own[:2])
        if shape.min(initial=np.inf) < KNOWN_SHAPE:
            level = level * rng.standard_gamma(shape) / shape
        return self.simulate(rng, plan, np.ascontiguousarray(level), own.lags)


class Particles:
    """Makes a fit's outlooks. A fit of few events has a wide posterior, and so gets many draws."""

    def __init__(
        self, kind: type[Outlook], model: Model, fitted: Events, posterior: Arrays, *more: Any
    ) -> None:
        self.kind, self.model, self.fitted = kind, model, fitted
        self._posterior, self._more = posterior, more
        self.branching = posterior["branching"].mean(axis=(0, 1))
        self.settling_draws = int(np.clip(1e7 / (1 + len(fitted)), 40, 200))
        """How many to use where each gets one draw of the sequences' own variables."""

    def count(self, draws: int) -> int:
        """How many particles `make` gives."""
        distinct = min(draws, self._posterior["edge"][..., 0, 0].size)
        return -(-draws // distinct) * distinct

    def make(self, events: Events, draws: int, particles: int = 0) -> Outlook:
        """With so many draws, which are repeated if there are too few for them or ``particles``."""
        found = list(each_draw(self._posterior, draws))
        repeats = -(-(particles or draws) // len(found))
        return self.kind(self.model, events, found, repeats, *self._more)

    def following(self, events: Events, least: int = 4) -> Outlook:
        """For following each sequence's own variables through time."""
        draws = int(np.clip(2000 / np.sqrt(1 + len(self.fitted)), 4, 32))
        if self.model.lags == "sequence":
            return self.make(events, min(draws, 8), 16)
        return self.make(events, max(draws, least), 1)

    def rate(self, types: np.ndarray) -> float:
        """How often some of the types came in the fitted events."""
        return float(self.fitted.counts[types].sum() / (self.fitted.exposure or 1.0))

    def futures(self, asked: int | None, origins: int, each: float, least: int, most: int) -> int:
        """How many futures to draw from each origin, if a path has about ``each`` events."""
        if not (asked is None or (isinstance(asked, Integral) and asked >= 1)):
            raise ValueError(f"paths must be a positive count; got {asked!r}.")
        cost, budget = origins * (each + 4), self.kind.BUDGET
        count = asked or int(np.clip(budget / max(cost, 1), least, most))
        limit = min(_MOST_BUDGETS * budget, _MOST_PARTS * _SIMULATED * origins)
        if count * cost > limit:
            raise ValueError(
                f"That would simulate about {count * cost:,.0f} events, and the limit is "
                f"{limit:,}. Shorten the horizon, lower paths, or take fewer sequences."
            )
        return count

    def share(self, paths: int, each: Floats) -> Floats:
        """By sequence, the share of a part that its paths take up."""
        return paths * (each + self.kind.PATH_SIZE * len(self.fitted.types)) / _SIMULATED


def in_parts[Result](
    events: Events,
    work: Callable[[Events, Ints, np.random.Generator], Result],
    seed: int | None = 0,
    share: Floats | float = 0.0,
) -> list[Result]:
    """Do some ``work`` on runs of the sequences, given their events and positions, on threads.

    Each sequence takes up a ``share`` of a run, besides that of its events.
    """
    # A few runs keep the threads busy. Their number must not depend on the machine.
    length = np.clip(len(events) / 4, _PART / 10, _PART)
    sizes = (np.diff(events.offsets).sum(axis=0) + len(events.types)) / length + share
    run = (sizes.cumsum() - sizes / 2).astype(np.int64)
    parts = np.split(np.arange(len(run)), np.flatnonzero(np.diff(run)) + 1)
    generators = np.random.default_rng(seed).spawn(len(parts))

    def one(positions: Ints, rng: np.random.Generator) -> Result:
        return work(events if len(parts) == 1 else events.take(positions), positions, rng)

    pool = ThreadPoolExecutor(torch.get_num_threads())
    try:
        return list(pool.map(one, parts, generators))
    finally:
        pool.shutdown(cancel_futures=True)
