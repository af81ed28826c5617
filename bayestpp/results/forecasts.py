"""The tables of forecasts, what-ifs and simulated futures."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

from bayestpp.data import Events
from bayestpp.data.labels import as_index
from bayestpp.exceptions import ExplosionWarning
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.mocha.timeline import floor_to
from bayestpp.numerics.prediction.plan import Drawn
from bayestpp.prediction import futures
from bayestpp.prediction.edits import BOTH, Given
from bayestpp.prediction.outlook import Particles, in_parts
from bayestpp.results.moments import check_size

_LEAST, _MOST, _MOST_PAIRED = 100, 4000, 100_000  # Futures, by default.
_RUNAWAY = 50  # Times the usual number of events.
Summary = Callable[[Events, Given, Drawn, int], pd.DataFrame]


def _of_sequences(given: Given, events: Events, part: Events, positions: Ints) -> Given:
    """The given events of some sequences, numbered as in the ``part`` that holds just those."""
    place = np.full(len(events.sequences), -1)
    place[positions] = np.arange(len(positions))
    given = given.take(place[given.sequence] >= 0)
    own = place[given.sequence]
    moved = part.offsets[given.type, own] - events.offsets[given.type, given.sequence]
    return given._replace(sequence=own, key=given.key + moved * (given.key >= 0))


def _simulate(
    particles: Particles,
    events: Events,
    given: Given,
    horizons: Floats,
    paths: int | None,
    seed: int | None,
    summarise: Summary,
) -> pd.DataFrame:
    arms, sequences = 1 + int((given.arms != BOTH).any()), len(events.sequences)
    check_size(8 * arms * sequences * len(horizons) * len(events.types), "horizons")
    span = horizons[-1] + (events.duration - futures.departures(events, given)).clip(min=0)
    each = particles.rate(~events.exogenous) * span
    most = _MOST_PAIRED if arms > 1 else _MOST
    count = particles.futures(paths, arms * sequences, each.mean(), _LEAST // arms, most)
    draws = min(particles.settling_draws, max(count // 10, 2) if arms > 1 else count)
    size = particles.count(draws)
    count = max(count // size, 2) * size if arms > 1 else count
    cut_off = []

    def work(part: Events, positions: Ints, rng: np.random.Generator) -> pd.DataFrame:
        own, outlook = _of_sequences(given, events, part, positions), particles.make(part, draws)
        longest = max(1000, _RUNAWAY * each[positions].max())
        plan = futures.plan_futures(part, own, horizons[-1], longest)
        drawn = outlook.futures(rng, plan, outlook.settled(rng), count)
        cut_off.append(drawn.cut_off.sum())
        return summarise(part, own, drawn, outlook.particles)

    share = particles.share(arms * count, each + len(horizons) * len(events.types))
    table = pd.concat(in_parts(events, work, seed, share), ignore_index=True)
    if sum(cut_off):
        warnings.warn(
            f"{sum(cut_off) / (arms * count * sequences):.2%} of the futures exploded and were cut "
            "off, so mean counts are too low. Read the quantiles, or shorten the horizon.",
            ExplosionWarning,
            stacklevel=4,
        )
    return table


def _long_table(events: Events, horizons: Floats, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """From ``[sequence, horizon, type]`` arrays, for the modelled types."""
    shape = len(events.sequences), len(horizons), len(events.types)
    sequence, step, kind = cell = np.nonzero(np.broadcast_to(~events.exogenous, shape))
    return pd.DataFrame(
        {
            "sequence": events.sequences[sequence],
            "horizon": horizons[step],
            "type": as_index(events.types)[kind],
            **{name: values[cell] for name, values in columns.items()},
        }
    )


def forecast_table(
    particles: Particles,
    events: Events,
    schedule: Given,
    horizons: Floats,
    shares: list[float],
    paths: int | None,
    seed: int | None,
) -> pd.DataFrame:
    """See `Fit.forecast`."""
    names = "count", "count_median", "count_low", "count_high", "probability"

    def summarise(part: Events, _given: Given, drawn: Drawn, _particles: int) -> pd.DataFrame:
        values = futures.summarise(futures.count_events(part, drawn, horizons, 1)[0], shares)
        return _long_table(part, horizons, dict(zip(names, values, strict=True)))

    return _simulate(particles, events, schedule, horizons, paths, seed, summarise)


def what_if_table(
    particles: Particles,
    events: Events,
    given: Given,
    horizons: Floats,
    shares: list[float],
    paths: int | None,
    seed: int | None,
) -> pd.DataFrame:
    """See `Fit.what_if`."""
    edited = np.unique(given.sequence[given.arms != BOTH])
    if not len(edited):
        raise ValueError("There is no edit. Give rows of events as add=, remove= or move=.")
    some = events.take(edited)
    names = [
        name + end for name in ("count", "edited", "difference") for end in ("", "_low", "_high")
    ]

    def summarise(part: Events, own: Given, drawn: Drawn, count: int) -> pd.DataFrame:
        counts = futures.count_events(part, drawn, horizons, 2)
        (*was, chance), (*now, new_chance) = (futures.summarise(arm, shares[1:]) for arm in counts)
        difference = futures.expected_difference(counts[1] - counts[0], count, shares[1:])
        columns = dict(zip(names, [*was, *now, *difference], strict=True))
        table = _long_table(
            part, horizons, columns | {"probability": chance, "edited_probability": new_chance}
        )
        start = np.minimum(futures.departures(part, own), part.duration)
        sequence = np.arange(len(start)).repeat(len(table) // len(start))
        table.insert(3, "start", part.on_own_clock(start[sequence], sequence))
        return table

    given = _of_sequences(given, events, some, edited)
    return _simulate(particles, some, given, horizons, paths, seed, summarise)


def futures_table(
    particles: Particles,
    events: Events,
    schedule: Given,
    horizon: Floats,
    paths: int,
    seed: int | None,
) -> pd.DataFrame:
    """See `Fit.futures`."""
    check_size(
        4 * len(events.sequences) * paths * particles.rate(~events.exogenous) * horizon[-1], "paths"
    )

    def summarise(part: Events, _given: Given, drawn: Drawn, _particles: int) -> pd.DataFrame:
        (sequence, path), kind = np.divmod(drawn.path, paths), drawn.type
        began = floor_to(drawn.time, part.resolution[kind], part.phase[kind, sequence])
        return pd.DataFrame(
            {
                "sequence": part.sequences[sequence],
                "path": path,
                "time": part.on_own_clock(began + part.shift[kind], sequence),
                "type": as_index(part.types)[kind],
            }
        )

    return _simulate(particles, events, schedule, horizon, paths, seed, summarise)
