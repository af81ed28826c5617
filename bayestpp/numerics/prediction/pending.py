"""What the earlier events of a delayed Hawkes process add to any stretch of time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayestpp.numerics import kernel
from bayestpp.numerics.clock import first_chance
from bayestpp.numerics.compiled import Floats, Ints, at, bare, compiled, exp, inlined
from bayestpp.numerics.excitation import remember
from bayestpp.numerics.likelihood import Edges
from bayestpp.numerics.streams import Streams, first_from, search_start, source_type


class Links(NamedTuple):
    """The edges of several particles, in the order of particle and source."""

    particle: Ints
    source: Ints
    target: Ints
    branching: Floats
    decay: Floats
    lag: Floats
    """``[link, sequence]``, or ``[link, 1]``. Lags that are given by row replace these."""
    width: Floats
    tables: Floats
    """Each kernel, averaged over its cause's tick."""
    memory_start: Ints
    memory: Floats
    """`Scratch.memory`, once for each source and decay."""
    spare: Floats
    """Takes a kernel's table where a short lag caps the onset's width."""


class Pull(NamedTuple):
    """One link's hold on one sequence."""

    link: int
    start: int
    stop: int
    """With ``start``, the sequence's causes."""
    known: float
    onset: float
    table: Floats
    phase: float


@compiled
def _fill_links(streams: Streams, links: Links, distinct: Ints) -> None:
    for link in range(len(links.source)):
        source, decay = links.source[link], links.decay[link]
        kernel.tabulate(links.tables[link], decay, links.width[link], streams.tick[source], 0.0)
    for link in distinct:
        memory = links.memory[links.memory_start[link] :]
        remember(streams, links.source[link], links.decay[link], memory, None)


def make_links(streams: Streams, draws: Sequence[Edges], repeats: int = 1) -> Links:
    """A particle for each of the draws, and then for each of them again."""
    sorted_draws = [[column[np.argsort(e.source, kind="stable")] for column in e] for e in draws]
    columns = [np.concatenate(column) for column in zip(*sorted_draws * repeats, strict=True)]
    sizes = [len(edges.source) for edges in draws]
    source, _, _, decay, *_ = columns
    _, distinct, shared = np.unique(source + 1j * decay, return_index=True, return_inverse=True)
    room = 1 + np.ptp(streams.cause_offsets, axis=1)[source[distinct]]
    particle = np.repeat(np.arange(len(draws) * repeats), sizes * repeats)
    tables, starts = np.empty((len(particle), *kernel.TABLE_SHAPE)), room.cumsum() - room
    memory = starts[shared], np.empty(room.sum()), np.empty(kernel.TABLE_SHAPE)
    links = Links._make([particle, *columns, tables, *memory])
    _fill_links(streams, links, distinct)
    return links


@inlined
def lag_of(links: Links, lags: Floats, link: int, row: int, sequence: int) -> float:
    """A row's own lag if there are ``lags``, and else its sequence's."""
    if len(lags):
        return lags[row, link]
    return links.lag[link, min(sequence, links.lag.shape[1] - 1)]


@inlined
def make_pull(
    streams: Streams, links: Links, link: int, sequence: int, known: float, lag: float
) -> Pull:
    """At a lag, with the causes whose ticks start by the time ``known``."""
    source, width, table = links.source[link], links.width[link], links.tables[link]
    if width > 2 * lag:
        width, table = 2 * lag, links.spare
        kernel.tabulate(table, links.decay[link], width, streams.tick[source], 0.0)
    start, stop = (
        streams.cause_offsets[source, sequence],
        streams.cause_offsets[source, sequence + 1],
    )
    phase = streams.phase[links.target[link], sequence]
    return Pull(link, start, stop, known, lag - width / 2, table, phase)


@inlined
def in_tail(
    streams: Streams, links: Links, pull: Pull, sequence: int, time: float
) -> tuple[int, float]:
    """Where the causes that only fade from ``time`` on end, and their effects still to come."""
    source, decay = links.source[pull.link], links.decay[pull.link]
    head = pull.onset + pull.table[kernel.TAIL, kernel.START]
    hidden = streams.tick[source] + streams.tick[links.target[pull.link]]
    before = min(time - max(head, hidden), pull.known)
    guess = search_start(streams, source, sequence, before)
    end = first_from(streams.cause_time, guess, pull.stop, before)
    if end == pull.start:
        return end, 0.0
    memory = at(
        links.memory, links.memory_start[pull.link] + end - streams.cause_offsets[source, 0]
    )
    faded = exp(-decay * (time - at(streams.cause_time, end - 1) - head))
    return end, memory * faded * pull.table[kernel.TAIL, kernel.VALUE] / decay


@inlined
def earliest_effect(streams: Streams, source: int, target: int, time: float, phase: float) -> float:
    """The first instant at which a cause whose tick starts at ``time`` can have an effect."""
    if streams.exogenous[source]:
        return time
    return time + first_chance(time, streams.tick[source], streams.tick[target], phase)


@inlined
def one_cause(
    streams: Streams, links: Links, pull: Pull, cause: int, low: float, high: float
) -> float:
    """A cause's share of effects within a stretch, or their density if it has no length."""
    time, decay = at(streams.cause_time, cause), links.decay[pull.link]
    first = earliest_effect(
        streams, links.source[pull.link], links.target[pull.link], time, pull.phase
    )
    began = time + pull.onset
    if low == high:
        free = first <= low and time < low
        return kernel.evaluate(pull.table, low - began, decay, False)[0] if free else 0.0
    later = kernel.evaluate(pull.table, high - began, decay, True)[0]
    return max(later - kernel.evaluate(pull.table, max(low, first) - began, decay, True)[0], 0.0)


@inlined
def link_mass(
    streams: Streams,
    links: Links,
    link: int,
    sequence: int,
    known: float,
    lag: float,
    low: float,
    high: float,
) -> float:
    """`one_cause` over all ``known`` causes, times the branching."""
    pull, decay = make_pull(streams, links, link, sequence, known, lag), links.decay[link]
    if pull.start == pull.stop:
        return 0.0
    cause, mass = in_tail(streams, links, pull, sequence, low)
    mass *= decay if low == high else 1 - exp(-decay * (high - low))
    last = min(high - pull.onset, known)
    while cause < pull.stop and at(streams.cause_time, cause) <= last:
        mass += at(streams.cause_weight, cause) * one_cause(streams, links, pull, cause, low, high)
        cause += 1
    return links.branching[link] * mass


@bare
def add_excited_mass(
    streams: Streams,
    links: Links,
    sequence: Ints,
    known: Floats,
    lags: Floats,
    rows: Ints,
    low: Floats,
    high: Floats,
    instant: bool,
    out: Floats,
) -> None:
    """Add the ``[row, type, particle]`` effects that are expected in some ``rows``' stretches.

    If ``instant``, a stretch of no length gives the rate there.
    """
    for i in range(len(rows)):
        row, own = rows[i], sequence[rows[i]]
        for link in range(len(links.source)):
            target, lag = links.target[link], lag_of(links, lags, link, row, own)
            if instant or high[i, target] > low[i, target]:
                last = known[row, source_type(streams, links.source[link])]
                out[i, target, links.particle[link]] += link_mass(
                    streams, links, link, own, last, lag, low[i, target], high[i, target]
                )


@inlined
def _list_causes(
    streams: Streams,
    links: Links,
    link: int,
    sequence: int,
    lag: float,
    time: float,
    least: float,
    causes: Ints,
    rates: Floats,
    count: int,
) -> int:
    """Append an effect's causes by one link, latest first, until their rates fall to ``least``."""
    pull = make_pull(streams, links, link, sequence, math.inf, lag)
    tick, source = streams.tick[links.target[link]], links.source[link]
    fading, latest = in_tail(streams, links, pull, sequence, time)[0], time + tick - pull.onset
    guess = search_start(streams, source, sequence, latest)
    for cause in range(
        first_from(streams.cause_time, guess, pull.stop, latest) - 1, pull.start - 1, -1
    ):
        rate = one_cause(streams, links, pull, cause, time, time + tick) / (tick or 1.0)
        rate *= links.branching[link]
        if rate > least:
            for row in range(int(streams.cause_count[cause]), int(streams.cause_count[cause + 1])):
                if count < len(causes):
                    causes[count], rates[count] = row, rate
                count += 1
        elif cause < fading:
            break
    return count


@bare
def list_parents(
    streams: Streams,
    links: Links,
    by_target: tuple[Ints, Ints],
    lags: Floats,
    effects: tuple[Ints, Ints, Floats],
    share: float,
    total: Floats,
    offsets: Ints,
    causes: Ints,
    rates: Floats,
) -> None:
    """Write, as a sparse matrix, the causes that have over a ``share`` of each effect's rate.

    ``by_target`` is one particle's links with their offsets, and ``effects`` are types, sequences
    and times. Their background in ``total`` becomes their whole rate. If ``offsets`` ends past the
    room in ``causes``, those are incomplete.
    """
    (kind, sequence, time), (ordered, bounds) = effects, by_target
    for i in range(len(kind)):
        own, tick, count = sequence[i], streams.tick[kind[i]], offsets[i]
        parents = ordered[bounds[kind[i]] : bounds[kind[i] + 1]]
        for link in parents:
            lag, end = lag_of(links, lags, link, own, own), time[i] + tick
            mass = link_mass(streams, links, link, own, math.inf, lag, time[i], end)
            total[i] += mass / (tick or 1.0)
        for link in parents:
            lag, least = lag_of(links, lags, link, own, own), share * total[i]
            count = _list_causes(
                streams, links, link, own, lag, time[i], least, causes, rates, count
            )
        offsets[i + 1] = count
