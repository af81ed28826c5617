"""Each sequence's likelihood under each draw, with the sequence's own variables integrated out."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from scipy.special import logsumexp

from bayestpp.data import Events
from bayestpp.inference.draws import Arrays, each_draw
from bayestpp.models import layout
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.lag_laws import population_law
from bayestpp.models.model import Model
from bayestpp.numerics import lag_integral, likelihood, marginal
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.shifts import lag_factors
from bayestpp.numerics.streams import Streams

_POINTS = 64


def model_streams(model: Model, events: Events) -> Streams:
    """The layout of events for a resolved model."""
    return layout.streams_of(events, model.trend_knots, model.lag_by, model.periodic)


def without_levels(streams: Streams, draw: Arrays, rates: likelihood.Rates) -> Floats:
    """Each sequence's log-likelihood with any levels integrated out, from ``rates`` at level 1."""
    if "level_sd" not in draw:
        return likelihood.sequence_totals(streams, rates).sum(axis=0)
    return marginal.without_levels(
        streams, rates, draw["level_sd"].copy(), draw["activity_sd"].copy()
    )


def sequence_scores(
    model: DelayedHawkes, events: Events, posterior: Arrays, most: int | None = None
) -> Floats:
    """The ``[draw, sequence]`` log-likelihood.

    With sequence lags its exponential is an unbiased estimate, the same on every call.
    """
    flat = model_streams(model, events)
    ones = np.ones((len(events.sequences), len(events.types)))

    def score(index: int, draw: Arrays) -> Floats:
        streams, edges, background, trend = likelihood.from_draw(flat, **draw, level=ones)
        if model.lags != "sequence":
            return without_levels(
                streams, draw, likelihood.compute_rates(streams, edges, background, trend)
            )
        rng, pair = np.random.default_rng(index), (edges.source, edges.target)
        grids, log_weights = _lag_grids(model, draw, pair, rng)
        blurred = lag_integral.blur(edges, draw["lag_sd"])
        level = background
        if "level_sd" in draw:  # Any levels give the right mean, and likely ones the least noise.
            rates = likelihood.compute_rates(streams, blurred, background, trend)
            level = background * marginal.likely_levels(
                streams, rates, np.hypot(draw["level_sd"], draw["activity_sd"])
            )
        factors = np.ones((len(pair[0]), 1))
        if model.lag_by:
            factors = lag_factors(streams.design, draw["lag_shift"][pair])
        lags, log_ratio = lag_integral.draw_weighted_lags(
            rng, streams, edges, blurred, level, trend, grids, log_weights, factors
        )
        return log_ratio + without_levels(
            streams,
            draw,
            likelihood.compute_rates(streams, edges._replace(lag=lags), background, trend),
        )

    draws = list(each_draw(posterior, most))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return np.array(list(pool.map(score, range(len(draws)), draws)))


def predictive_scores(model: DelayedHawkes, events: Events, posterior: Arrays, most: int) -> Floats:
    """Each sequence's log density, averaged over at ``most`` so many draws."""
    by_draw = sequence_scores(model, events, posterior, most)
    return logsumexp(by_draw, axis=0) - np.log(len(by_draw))


def _lag_grids(
    model: DelayedHawkes,
    draw: Arrays,
    pair: tuple[np.ndarray, np.ndarray],
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """``[particle, edge, point]`` lags at random offsets, and the logs of their prior weights."""
    law = population_law(
        model.lag_family,
        draw["untruncated_lag"][pair][:, None],
        draw["untruncated_lag_sd"][pair][:, None],
        model.max_lag or 0.0,
    )
    shape = lag_integral.PARTICLES, len(pair[0]), _POINTS
    shares, weights = lag_integral.tail_heavy_shares(rng, shape)
    return law.icdf(torch.from_numpy(shares)).numpy(), np.log(weights)
