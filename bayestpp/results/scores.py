"""Each sequence's likelihood under each draw, with the sequence's own variables integrated out."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from bayestpp.data import Events
from bayestpp.inference.draws import Arrays
from bayestpp.models import layout
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.numerics import likelihood, marginal
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.streams import Streams


def each_draw(posterior: Arrays, most: int | None = None) -> Iterator[Arrays]:
    """The draws in order, chain by chain; or ``most`` of them, evenly spaced."""
    chains, length = posterior["edge"].shape[:2]
    for flat in np.unique(
        np.linspace(0, chains * length - 1, most or chains * length).round().astype(int)
    ):
        yield {name: values[divmod(flat, length)] for name, values in posterior.items()}


def model_streams(model: DelayedHawkes, events: Events) -> Streams:
    """The layout of events for a resolved model."""
    return layout.streams_of(events, layout.FLAT if model.knots is None else np.array(model.knots))


def sequence_scores(
    model: DelayedHawkes, events: Events, posterior: Arrays, most: int | None = None
) -> Floats:
    """The ``[draw, sequence]`` log-likelihood."""
    streams, level = (
        model_streams(model, events),
        np.ones((len(events.sequences), len(events.types))),
    )

    def score(draw: Arrays) -> Floats:
        rates = likelihood.compute_rates(streams, *likelihood.from_matrices(**draw, level=level))
        if "level_sd" in draw:
            return marginal.without_levels(
                streams, rates, draw["level_sd"].copy(), draw["activity_sd"].copy()
            )
        return likelihood.sequence_totals(streams, rates).sum(axis=0)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return np.array(list(pool.map(score, each_draw(posterior, most))))
