"""Each sequence's likelihood under a trained `Mocha`, with its levels integrated out."""

import numpy as np
from scipy import sparse

from bayestpp.data import Events
from bayestpp.inference.draws import Arrays, each_draw
from bayestpp.inference.scores import model_streams, without_levels
from bayestpp.models.layout import minibatch, timeline_of
from bayestpp.models.mocha.mocha import Mocha
from bayestpp.models.mocha.network import DELAY_SITES, build_dynamics
from bayestpp.models.mocha.specified import scoring_points
from bayestpp.models.priors import double
from bayestpp.models.truncated import as_array
from bayestpp.numerics import likelihood
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.mocha import passes
from bayestpp.numerics.mocha.frozen import freeze, frozen_rates
from bayestpp.numerics.mocha.intensity import Dynamics, start_memory
from bayestpp.numerics.mocha.passes import Sampling
from bayestpp.numerics.ragged import cells_of
from bayestpp.numerics.streams import with_rhythm

_FROZEN = 2**19  # Events times types that are frozen at once.


def effect_rows(events: Events) -> Ints:
    """The row of each of the streams' effects, which merge a type's tied events."""
    rows = np.flatnonzero(events.scored)
    keys = np.column_stack([*cells_of(events.offsets), events.time])[rows]
    return rows[np.diff(keys, axis=0, prepend=-1.0).any(axis=1)]


def with_background(
    model: Mocha, events: Events, draw: Arrays, excited: Floats, integral: Floats
) -> Floats:
    """Each sequence's score, from the excited rate at the effects and its integral."""
    streams = with_rhythm(model_streams(model, events), draw.get("rhythm"))
    level = np.repeat(draw["baseline"][:, None], len(events.sequences), axis=1)
    trend = np.array(draw.get("trend", np.ones((len(level), 1))))
    rates = likelihood.background_rates(streams, level, trend)
    return without_levels(streams, draw, rates._replace(excited=excited, excited_integral=integral))


def held_out_score(model: Mocha, dynamics: Dynamics, draw: Arrays, events: Events) -> float:
    """Nats an event at one point, always with the same points in the integral."""
    assert model.network is not None
    timeline, scales, rows = timeline_of(events), model.network.scales, effect_rows(events)
    sampling = Sampling(
        np.random.default_rng(0), passes.points_for(timeline, 30_000, 3), scales.hazard
    )
    memory = start_memory(dynamics, timeline)
    linear = passes.linearise(dynamics, timeline, memory, sampling)
    excited = (linear.rate * as_array(dynamics.strength)[:, timeline.type]).sum(axis=0)[rows]
    total = with_background(model, events, draw, excited, linear.integral).sum()
    return float(total / max(events.counts.sum(), 1))


def mean_dynamics(model: Mocha, posterior: Arrays) -> Dynamics:
    """A trained model at the mean strengths, and the median shapes of the kernels."""
    assert model.network is not None
    assert model.network.weights is not None
    values = {
        name: double(np.median(posterior[name], axis=(0, 1))) for name in DELAY_SITES * model.lags
    }
    values["branching"] = double(posterior["branching"].mean(axis=(0, 1)))
    values["edge"] = double(posterior["edge"].any(axis=(0, 1)))
    return build_dynamics(model, model.network.weights, values)


def sequence_scores(
    model: Mocha, dynamics: Dynamics, events: Events, posterior: Arrays, most: int | None = None
) -> Floats:
    """The ``[draw, sequence]`` log-likelihood, with the kernels of ``dynamics``.

    It is the same on every call, and each sequence's integral is unbiased.
    """
    assert model.network is not None
    draws, parts = list(each_draw(posterior, most)), []
    sampling = Sampling(
        np.random.default_rng(0), scoring_points(events), model.network.scales.hazard
    )
    group = np.diff(events.offsets).sum(axis=0).cumsum() * len(events.types) // _FROZEN
    for positions in np.split(np.arange(len(group)), np.flatnonzero(np.diff(group)) + 1):
        part = minibatch(events, positions)
        timeline, rows = timeline_of(part), effect_rows(part)
        frozen, scores = freeze(dynamics, timeline, sampling), []
        owner = sparse.csr_array(
            (np.ones(len(part)), (timeline.events.sequence, np.arange(len(part)))),
            (len(positions), len(part)),
        )
        for draw in draws:
            rate, integral = frozen_rates(frozen, draw["branching"])
            excited = np.einsum("ue,ue->e", rate, draw["branching"][:, timeline.type])[rows]
            by_sequence = np.ascontiguousarray((owner @ integral.T).T)
            scores.append(with_background(model, part, draw, excited, by_sequence))
        parts.append(scores)
    return np.concatenate(parts, axis=1)
