"""Futures of a delayed Hawkes process that continue a history, event by event in time.

It draws from the law that the likelihood states: a cause lies anywhere in its tick, and has no
effect in a tick that overlaps its own. Each event has a key, from which its effects and their keys
follow, so two arms differ only in what descends from their differences.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayestpp.numerics.compiled import Floats, Ints, bare, inlined, inner, log, signed
from bayestpp.numerics.prediction.background import Background, spend
from bayestpp.numerics.prediction.pending import Links, earliest_effect, in_tail, lag_of, make_pull
from bayestpp.numerics.prediction.plan import Drawn, Plan
from bayestpp.numerics.streams import Streams, source_at, source_type

_STEP, _FIRST, _SECOND = (
    np.uint64(value) for value in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
_FIRST_ROOM = 2**16


class _Queue(NamedTuple):
    """A heap of the events to come. A background event has its type's complement as its label."""

    time: Floats
    label: Ints
    key: Ints
    size: Ints
    """One number, which exceeds the room once an event has been lost."""


class _Tails(NamedTuple):
    """By link, what the history leaves at one origin. All its paths share that."""

    mass: Floats
    """The effects still to come from the causes that only fade."""
    first: Ints
    stop: Ints
    """With the above, the known causes that are more recent."""


class _Luck(NamedTuple):
    """A unit Poisson process, along which the links' expected effects are laid end to end."""

    key: int
    ahead: float
    """The distance to its next point."""


class _Path(NamedTuple):
    origin: int
    sequence: int
    particle: int
    key: int
    arm: int
    end: float


@inlined
def _derive(key: int, index: int) -> int:
    """A new key: the output function of SplitMix64."""
    z: Any = np.uint64(key) + np.uint64(index + 1) * _STEP
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return signed(z ^ (z >> np.uint64(31)))


@inlined
def _uniform(key: int, index: int) -> float:
    return ((_derive(key, index) >> 12) + (2**51 + 0.5)) * 2.0**-52


@inlined
def _next_point(key: int, after: float) -> _Luck:
    return _Luck(_derive(key, 1), after - log(_uniform(key, 0)))


@inner
def _push(queue: _Queue, time: float, label: int, key: int) -> None:
    place = queue.size[0]
    queue.size[0] += 1
    if place >= len(queue.time):
        return
    while place > 0 and queue.time[(place - 1) >> 1] > time:
        above = (place - 1) >> 1
        queue.time[place], queue.label[place] = queue.time[above], queue.label[above]
        queue.key[place], place = queue.key[above], above
    queue.time[place], queue.label[place], queue.key[place] = time, label, key


@inner
def _pop(queue: _Queue) -> tuple[float, int, int]:
    first = queue.time[0], queue.label[0], queue.key[0]
    queue.size[0] -= 1
    last, place = queue.size[0], 0
    while 2 * place + 1 < last:
        below = 2 * place + 1
        below += below + 1 < last and queue.time[below + 1] < queue.time[below]
        if queue.time[below] >= queue.time[last]:
            break
        queue.time[place], queue.label[place] = queue.time[below], queue.label[below]
        queue.key[place], place = queue.key[below], below
    queue.time[place], queue.label[place] = queue.time[last], queue.label[last]
    queue.key[place] = queue.key[last]
    return first


@inlined
def _spawn(
    streams: Streams,
    links: Links,
    queue: _Queue,
    path: _Path,
    link: int,
    lag: float,
    time: float,
    weight: float,
    luck: _Luck,
) -> _Luck:
    """Queue the effects along one link of ``weight`` causes whose tick starts at ``time``."""
    mass = weight * links.branching[link]
    while luck.ahead < mass and queue.size[0] <= len(queue.time):
        source, target, key = links.source[link], links.target[link], luck.key
        wait = lag + min(links.width[link], 2 * lag) * (_uniform(key, 2) - 0.5)
        wait += streams.tick[source] * _uniform(key, 3) - log(_uniform(key, 4)) / links.decay[link]
        phase = streams.phase[target, path.sequence]
        if earliest_effect(streams, source, target, time, phase) <= time + wait < path.end:
            _push(queue, time + wait, target, _derive(key, 7))
        luck = _next_point(key, luck.ahead)
    return _Luck(luck.key, luck.ahead - mass)


@inlined
def _queue_effects(
    streams: Streams,
    links: Links,
    by_source: Ints,
    lags: Floats,
    queue: _Queue,
    path: _Path,
    kind: int,
    time: float,
    key: int,
) -> None:
    """Queue the effects of a new event, whose tick starts at ``time``."""
    source, luck = source_at(streams, kind, path.sequence, time), _next_point(key, 0.0)
    for link in range(by_source[source], by_source[source + 1]):
        lag = lag_of(links, lags, link, path.origin, path.sequence)
        luck = _spawn(streams, links, queue, path, link, lag, time, 1.0, luck)


@inlined
def _find_tails(
    streams: Streams, links: Links, plan: Plan, lags: Floats, origin: int, tails: _Tails
) -> None:
    sequence = plan.sequence[origin]
    for link in range(len(tails.mass)):
        tails.mass[link], tails.first[link], tails.stop[link] = 0.0, 0, 0
        interval = plan.offsets[links.target[link], origin]
        if interval == plan.offsets[links.target[link], origin + 1]:
            continue
        known = plan.known[origin, source_type(streams, links.source[link])]
        lag = lag_of(links, lags, link, origin, sequence)
        pull = make_pull(streams, links, link, sequence, known, lag)
        cause, mass = in_tail(streams, links, pull, sequence, plan.low[interval])
        tails.mass[link], tails.first[link] = mass * links.branching[link], cause
        while cause < pull.stop and streams.cause_time[cause] <= known:
            cause += 1
        tails.stop[link] = cause


@inlined
def _queue_pending(
    streams: Streams,
    links: Links,
    plan: Plan,
    lags: Floats,
    tails: _Tails,
    queue: _Queue,
    path: _Path,
    link: int,
    luck: _Luck,
) -> _Luck:
    """Queue what the history has yet to cause along one link."""
    mass = tails.mass[link]
    while luck.ahead < mass and queue.size[0] <= len(queue.time):
        start = plan.low[plan.offsets[links.target[link], path.origin]]
        time = start + log(mass / (mass - luck.ahead)) / links.decay[link]
        if time < path.end:
            _push(queue, time, links.target[link], _derive(luck.key, 7))
        luck = _next_point(luck.key, luck.ahead if time < path.end else mass)
    luck = _Luck(luck.key, luck.ahead - mass)
    for cause in range(tails.first[link], tails.stop[link]):
        lag = lag_of(links, lags, link, path.origin, path.sequence)
        time, weight = streams.cause_time[cause], streams.cause_weight[cause]
        luck = _spawn(streams, links, queue, path, link, lag, time, weight, luck)
    return luck


@inner
def _queue_background(
    background: Background,
    queue: _Queue,
    path: _Path,
    kind: int,
    time: float,
    level: float,
    key: int,
) -> None:
    mass = -log(_uniform(key, 5)) / level
    time = spend(background, path.particle, path.sequence, kind, time, mass)
    if time < path.end:
        _push(queue, time, ~kind, _derive(key, 6))


@inlined
def _run_path(
    streams: Streams,
    links: Links,
    by_source: Ints,
    background: Background,
    plan: Plan,
    lags: Floats,
    level: Floats,
    tails: _Tails,
    path: _Path,
    queue: _Queue,
    interval: Ints,
    times: Floats,
    kinds: Ints,
) -> int:
    """Write one path's events. Returns their number, or its complement if it was cut off."""
    origin, sequence, forced, count = path.origin, path.sequence, plan.forced, 0
    queue.size[0], stops = 0, plan.offsets[:, origin + 1]
    for kind in range(len(level)):
        interval[kind] = plan.offsets[kind, origin]
        if interval[kind] < stops[kind]:
            start, key = plan.low[interval[kind]], _derive(_derive(path.key, 3), kind)
            _queue_background(background, queue, path, kind, start, level[kind], key)
    luck = _next_point(_derive(path.key, 1), 0.0)
    for link in range(by_source[0], by_source[-1]):
        luck = _queue_pending(streams, links, plan, lags, tails, queue, path, link, luck)
    for given in range(forced.offsets[origin], forced.offsets[origin + 1]):
        if forced.arms[given] >> path.arm & 1:
            kind, key = forced.type[given], _derive(_derive(path.key, 4), forced.key[given])
            interval[kind] = stops[kind] if plan.single[kind] else interval[kind]
            time = forced.time[given]
            _queue_effects(streams, links, by_source, lags, queue, path, kind, time, key)
    while queue.size[0] > 0:
        if count == plan.most or queue.size[0] > len(queue.time):
            return ~count
        time, label, key = _pop(queue)
        kind = max(label, ~label)
        while interval[kind] < stops[kind] and plan.high[interval[kind]] <= time:
            interval[kind] += 1
        if interval[kind] == stops[kind]:
            continue
        opens = plan.low[interval[kind]]
        if label < 0:
            _queue_background(background, queue, path, kind, max(time, opens), level[kind], key)
        if time < opens:
            continue
        if plan.stop < 0 or plan.stop == kind:
            times[count * (plan.stop < 0)], kinds[count * (plan.stop < 0)] = time, kind
        count += 1
        if plan.stop == kind:
            return 1
        interval[kind] = stops[kind] if plan.single[kind] else interval[kind]
        tick, phase = streams.tick[kind], streams.phase[kind, sequence]
        began = phase + tick * math.floor((time - phase) / tick) if tick else time
        _queue_effects(streams, links, by_source, lags, queue, path, kind, began, key)
    return count * (plan.stop < 0)


@bare
def _run_paths(
    seed: int,
    streams: Streams,
    links: Links,
    by_source: Ints,
    background: Background,
    plan: Plan,
    lags: Floats,
    level: Floats,
    tails: _Tails,
    queue: _Queue,
    interval: Ints,
    first: int,
    sizes: Ints,
    times: Floats,
    kinds: Ints,
) -> int:
    """Run the paths from ``first`` on, while there is room. Returns the next one."""
    futures, written = level.shape[1], 0
    for number in range(first, len(sizes)):
        if written + plan.most > len(times):
            return number
        origin, future = divmod(number // plan.arms, futures)
        if number == first or number % (plan.arms * futures) == 0:
            _find_tails(streams, links, plan, lags, origin, tails)
        particle, key = future % len(by_source), _derive(seed, number // plan.arms)
        path = _Path(
            origin, plan.sequence[origin], particle, key, number % plan.arms, plan.end[origin]
        )
        size = _run_path(
            streams,
            links,
            by_source[particle],
            background,
            plan,
            lags,
            level[origin, future],
            tails,
            path,
            queue,
            interval,
            times[written:],
            kinds[written:],
        )
        sizes[number] = -1 if size < 0 and plan.stop >= 0 else size
        written += max(sizes[number], ~sizes[number])
    return len(sizes)


def cascade(
    rng: np.random.Generator,
    streams: Streams,
    links: Links,
    background: Background,
    plan: Plan,
    level: Floats,
    lags: Floats,
    give_up: bool = False,
) -> Drawn:
    """Draw futures at ``[origin, future, type]`` levels. They take the particles in turn.

    ``lags`` is ``[origin, link]``, or empty. With a type to stop at, only its events are returned.
    To ``give_up`` is to stop altogether once the paths together have the plan's most events.
    """
    rows, particles = len(streams.cause_offsets), background.height.shape[2]
    bounds = np.arange(particles)[:, None] * rows + np.arange(rows + 1)
    by_source = np.searchsorted(links.particle * rows + links.source, bounds)
    labels, keys = np.empty((2, 4 * plan.most + 1024), np.int64)
    queue = _Queue(np.empty(len(keys)), labels, keys, np.empty(1, np.int64))
    seed, interval = int(rng.integers(2**62)), np.empty(level.shape[2], np.int64)
    used = by_source[: level.shape[1], -1].max(initial=0)
    tails = _Tails(np.empty(used), *np.empty((2, used), np.int64))
    given = seed, streams, links, by_source, background, plan, lags, level, tails, queue, interval
    sizes, done = np.full(level[..., 0].size * plan.arms, -1), 0
    times, kinds, room = [np.empty(0)], [np.empty(0, np.int64)], _FIRST_ROOM
    while done < len(sizes):
        time, kind = np.empty(room + plan.most), np.empty(room + plan.most, np.int64)
        first, done = done, _run_paths(*given, done, sizes, time, kind)
        written = np.maximum(sizes[first:done], ~sizes[first:done]).sum()
        times.append(time[:written])
        kinds.append(kind[:written])
        room *= 2
        if give_up and ((sizes[:done] < 0).any() or sum(map(len, times)) > plan.most):
            break
    path = np.repeat(np.arange(len(sizes)), np.maximum(sizes, ~sizes))
    return Drawn(path, np.concatenate(times), np.concatenate(kinds), sizes < 0)
