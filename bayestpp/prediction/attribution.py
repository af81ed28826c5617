"""Each event's parents, and the chain back to its root cause."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.prediction.roots import Roots, draw_parents, trace_roots
from bayestpp.numerics.ragged import cells_of
from bayestpp.prediction.outlook import Outlook

_NEGLIGIBLE = 0.1  # Of the least probability that is reported, in any one draw.
_FORESTS = 200


class Parents(NamedTuple):
    """Probabilities, by scored event."""

    background: Floats
    causes: sparse.csr_array
    """``[scored event, event]``."""


def _by_particle(outlook: Outlook, least: float, rng: np.random.Generator) -> Iterator[Parents]:
    events, own = outlook.events, outlook.settled(rng)
    kind, sequence = (index[events.scored] for index in cells_of(events.offsets))
    background = outlook.background_at(sequence, kind, events.time[events.scored])
    background = background * own.level[sequence, kind] + 1e-300
    found = outlook.parents(own.lags, background, _NEGLIGIBLE * least)
    for rate, (causes, total) in zip(background.T, found, strict=True):
        causes.data /= total.repeat(np.diff(causes.indptr))
        yield Parents(rate / total, causes)


def parents(outlook: Outlook, least: float, rng: np.random.Generator) -> Parents:
    """The mean over the posterior. Causes are complete down to a probability of ``least``."""
    particles = _by_particle(outlook, least, rng)
    background, causes = next(particles)
    for more in particles:
        background, causes = background + more.background, causes + more.causes
    return Parents(background / outlook.particles, causes / outlook.particles)


def roots(outlook: Outlook, least: float, rng: np.random.Generator) -> Roots:
    """Trace forests of parents, each of which is drawn within one particle."""
    events, each = outlook.events, -(-_FORESTS // outlook.particles)
    forests = np.empty((len(events), outlook.particles * each), np.int32)
    forests[:] = np.arange(len(events))[:, None]
    rows = np.flatnonzero(events.scored)
    for particle, (background, causes) in enumerate(_by_particle(outlook, least, rng)):
        matrix = causes.indptr.astype(np.int64), causes.indices.astype(np.int64), causes.data
        draw_parents(rng, rows, background, *matrix, forests, particle * each, each)
    in_time: Ints = np.argsort(np.where(events.scored, events.time, -np.inf), kind="stable")
    return trace_roots(forests, in_time, events.recorded)
