"""Predictive checks: statistics of the events, beside those of replicas from the model."""

import numpy as np
import pandas as pd

from bayestpp.data import Events
from bayestpp.models.plans import replica_plan
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.mocha.timeline import floor_to
from bayestpp.numerics.ragged import cells_of
from bayestpp.prediction.outlook import Outlook

STATISTICS = ("count", "count_sd", "gap", "wait")
_RUNAWAY = 20  # Times the longest observed sequence.


def sample_of(events: Events, most: int, rng: np.random.Generator) -> Events:
    """Random sequences with about ``most`` events in all, or the start of one that has more."""
    sizes = np.diff(events.offsets).sum(axis=0)
    if sizes.sum() <= most:
        return events
    order = rng.permutation(len(sizes))
    some = events.take(np.sort(order[: np.searchsorted(sizes[order].cumsum(), most) + 1]))
    if len(some) <= 2 * most:
        return some
    return some.until(np.full(len(some.sequences), np.sort(some.time[some.scored])[:most].max()))


def statistics(events: Events, sequence: Ints, kind: Ints, time: Floats) -> Floats:
    """The ``[statistic, type]`` values, with these events in place of the scored ones."""
    shape, (given_kind, given_sequence) = events.phase.shape, cells_of(events.offsets)
    counts = np.bincount(kind * shape[1] + sequence, minlength=events.phase.size).reshape(shape)
    lengths = (events.duration - events.opens).clip(min=0)
    even = counts.sum(axis=1, keepdims=True) * lengths / (lengths.sum() or 1.0)
    drawn = np.arange(len(time) + np.count_nonzero(~events.scored)) < len(time)
    sequence, kind, time = (
        np.append(own, given[~events.scored])
        for own, given in ((sequence, given_sequence), (kind, given_kind), (time, events.time))
    )
    order = np.lexsort((kind, time, sequence))
    sequence, kind, time, drawn = sequence[order], kind[order], time[order], drawn[order]
    gap = pd.Series(time).groupby(sequence * shape[0] + kind).diff()
    changes = np.diff(sequence * shape[0] + kind, prepend=-1) != 0
    other = np.maximum.accumulate(np.arange(len(time)) * changes) - 1
    wait = np.where((other >= 0) & (sequence[other] == sequence), time - time[other], np.nan)
    medians = pd.DataFrame({"gap": gap, "wait": wait})[drawn].groupby(kind[drawn]).median()
    spread = (counts - even).std(axis=1) if shape[1] > 1 else np.full(shape[0], np.nan)
    return np.vstack([counts.sum(axis=1), spread, medians.reindex(range(shape[0])).T])


def replicate(outlook: Outlook, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The observed `statistics`, and those of so many replicas, with new own variables."""
    events = outlook.events
    most = _RUNAWAY * np.diff(events.offsets).sum(axis=0).max() + 100
    drawn = outlook.futures(rng, replica_plan(events, most), outlook.fresh(rng), count)
    sequence, replica = np.divmod(drawn.path, count)
    time = floor_to(drawn.time, events.resolution[drawn.type], events.phase[drawn.type, sequence])
    order = np.argsort(replica, kind="stable")
    parts = np.split(order, np.searchsorted(replica[order], np.arange(1, count)))
    replicas = [statistics(events, sequence[rows], drawn.type[rows], time[rows]) for rows in parts]
    kind, owner = (index[events.scored] for index in cells_of(events.offsets))
    return statistics(events, owner, kind, events.time[events.scored]), np.array(replicas)
