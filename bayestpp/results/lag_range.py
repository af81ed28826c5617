"""Look for signs that a lag lies beyond ``max_lag``."""

import numpy as np

from bayestpp.data import Events
from bayestpp.inference.draws import Draws, found_pairs
from bayestpp.inference.scores import model_streams
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.mocha.mocha import Mocha
from bayestpp.numerics import likelihood, scan

_REACH = 10  # Times max_lag.
_EVIDENCE = 25.0  # Nats. The best of some thousand cells in noise gains about 8.
_LEAST_BRANCHING = 0.03


def lags_out_of_range(model: DelayedHawkes, events: Events, draws: Draws) -> list[str]:
    """A message for each lag that sits at ``max_lag``, and each unexplained later one."""
    if model.lags == "none" or not events.counts.any():
        return []
    assert model.max_lag is not None
    posterior, unit = draws.posterior, f" {events.unit}" if events.unit else ""
    pressing = (
        (posterior.get("untruncated_lag", posterior["lag"]) > 0.98 * model.max_lag)
        * posterior["edge"]
    ).mean(axis=(0, 1)) > 0.5
    hints = {(source, target): "sits at" for source, target in np.argwhere(pressing)}
    hints |= {
        pair: f"seems to be about {lag:.3g}{unit}, beyond"
        for pair, lag in _later_lags(model, events, draws).items()
    }
    return [
        f"The lag of {events.types[source]} -> {events.types[target]} {hint} "
        f"max_lag={model.max_lag:.4g}{unit}. "
        "Raise max_lag and fit again."
        + " If the types share a rhythm, such as a daily one, give periodic= instead."
        * (hint != "sits at" and not model.periodic)
        for (source, target), hint in hints.items()
    ]


def _later_lags(model: DelayedHawkes, events: Events, draws: Draws) -> dict[tuple[int, int], float]:
    """Scan what one draw leaves unexplained, at lags that the fit could not reach."""
    assert model.max_lag is not None
    top = min(_REACH * model.max_lag, float(events.duration.max()))
    if top <= model.max_lag:
        return {}
    draw = {name: values[0, draws.kept[-1]] for name, values in draws.posterior.items()}
    level = np.ones((len(events.sequences), len(events.types)))
    level = draws.by_sequence["level"][0, -1] * level if "level" in draws.by_sequence else level
    if "sequence_lag" in draws.by_sequence:
        draw["sequence_lag"] = np.repeat(draw["lag"][None], len(level), axis=0)
        draw["sequence_lag"][:, *np.transpose(found_pairs(draws.posterior))] = draws.by_sequence[
            "sequence_lag"
        ][0, -1]
    streams = model_streams(model, events)
    rates = likelihood.compute_rates(*likelihood.from_draw(streams, **draw, level=level))
    bounds = np.geomspace(model.max_lag, top, 64)
    scanner = scan.Scanner(streams, bounds, bounds[:-1], np.geomspace(1, 64, 4) / model.max_lag)
    rate, found = rates.background + rates.excited, {}
    for source, target in np.argwhere(model.candidates(events.types)):
        own_rate = rate[slice(*streams.effect_offsets[target, [0, -1]])]
        branching, _, gain = scan.best_branching(scanner(source, target, own_rate), 1e-3, 1e-3)
        gain[branching < _LEAST_BRANCHING] = 0
        if gain.max() > _EVIDENCE:
            found[source, target] = gain.max(), bounds[gain.max(axis=0).argmax()]
    # A missed edge echoes in others, so only the clearest few are named.
    clearest = sorted(found, key=found.__getitem__, reverse=True)[:5]
    return {pair: found[pair][1] for pair in clearest}


def delays_out_of_range(model: Mocha, events: Events, draws: Draws) -> list[str]:
    """A message for each edge of a `Mocha` whose delay is near ``max_lag``."""
    if not model.lags or model.max_lag is None:
        return []
    delay = np.median(draws.posterior["delay"], axis=(0, 1))
    return [
        f"The delay of {events.types[source]} -> {events.types[target]} is close to max_lag="
        f"{model.max_lag:.4g}, and may lie beyond it. Fit again with a larger max_lag."
        for source, target in found_pairs(draws.posterior)
        if delay[source, target] > 0.8 * model.max_lag
    ]
