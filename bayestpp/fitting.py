"""From a model and events, through an engine, to a `Fit`."""

import inspect
import sys
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import torch

from bayestpp.data import Events
from bayestpp.exceptions import ConvergenceWarning, LagRangeWarning
from bayestpp.inference.diagnostics import MAX_RHAT, MIN_ESS
from bayestpp.inference.draws import Draws
from bayestpp.inference.mcmc import run_mcmc
from bayestpp.inference.mocha import engines as mocha
from bayestpp.inference.nuts import run_nuts
from bayestpp.inference.point import run_map
from bayestpp.inference.prior import draw_prior
from bayestpp.inference.variational.svi import run_amortized, run_svi
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.mocha.mocha import Mocha
from bayestpp.results.fit import Fit
from bayestpp.results.hawkes_fit import HawkesFit
from bayestpp.results.lag_range import delays_out_of_range, lags_out_of_range
from bayestpp.results.mocha_fit import MochaFit

ENGINES: dict[str, Callable[..., Draws]] = {
    "mcmc": run_mcmc,
    "svi": run_svi,
    "amortized": run_amortized,
    "map": run_map,
    "nuts": run_nuts,
}
MOCHA_ENGINES: dict[str, Callable[..., Draws]] = {
    "svi": mocha.run_svi,
    "mcmc": mocha.run_mcmc,
    "map": mocha.run_map,
}
MAX_TYPES = 300
_LEAST = {
    "chains": 1,
    "draws": 1,
    "threads": 1,
    "steps": 1,
    "batch_size": 1,
    "warmup": 0,
    "anneal": 0,
}


def fit(
    model: DelayedHawkes | Mocha,
    events: Events,
    method: str,
    *,
    seed: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Any:
    """See `DelayedHawkes.fit` and `Mocha.fit`."""
    engines = MOCHA_ENGINES if isinstance(model, Mocha) else ENGINES
    _check_options(engines, method, options)
    events = model.prepare(events)
    resolved = model.resolve(events)
    if len(events.types) > MAX_TYPES:
        raise ValueError(
            f"There are {len(events.types):,} types, and a fit takes at most {MAX_TYPES}. Check "
            "that the type column is the right one, and merge or drop the rare types."
        )
    # Outside a trace, whose errors come with a table of shapes.
    resolved.candidates(events.types)
    resolved.priors_for(events)
    if progress and model.max_lag is None and model.lags != "none":
        print(
            f"max_lag={resolved.max_lag:.4g} {events.unit or ''}".strip()
            + ", from the data's time scale.",
            file=sys.stderr,
        )
    with torch.enable_grad():
        draws = engines[method](resolved, events, np.random.SeedSequence(seed), progress, **options)
    if draws.convergence and not draws.convergence.converged:
        warnings.warn(
            f"The chains have not converged: {draws.convergence}. R-hat should be at most "
            f"{MAX_RHAT} and ESS at least {MIN_ESS}. Raise draws= and warmup=, or rule out edges "
            "with forbid=.",
            ConvergenceWarning,
            stacklevel=3,
        )
    if not draws.settled:
        warnings.warn(
            "The guide was still moving when training stopped. Raise steps= or batch_size=, or "
            "use method='mcmc'.",
            ConvergenceWarning,
            stacklevel=3,
        )
    result: Fit
    if isinstance(resolved, Mocha):
        result = MochaFit(draws.model or resolved, events, method, draws)
        messages = delays_out_of_range(resolved, events, draws)
    else:
        result = HawkesFit(resolved, events, method, draws)
        messages = lags_out_of_range(resolved, events, draws)
    for message in messages:
        warnings.warn(message, LagRangeWarning, stacklevel=3)
    return result


def prior(model: DelayedHawkes | Mocha, events: Events, draws: int, seed: int | None) -> Fit:
    """See `Model.prior`."""
    _check_options({"prior": draw_prior}, "prior", {"draws": draws})
    events, model = model.prepare(events), model.resolve(events)
    drawn = draw_prior(model, events, np.random.SeedSequence(seed), draws=draws)
    kind = MochaFit if isinstance(model, Mocha) else HawkesFit
    return kind(drawn.model or model, events, "prior", drawn)


def _check_options(
    engines: dict[str, Callable[..., Draws]], method: str, options: dict[str, Any]
) -> None:
    if method not in engines:
        raise ValueError(f"method must be one of {', '.join(map(repr, engines))}; got {method!r}.")
    parameters = inspect.signature(engines[method]).parameters
    valid = [name for name, item in parameters.items() if item.kind is item.KEYWORD_ONLY]
    for name, value in list(options.items()):
        if name not in valid:
            raise ValueError(
                f"method={method!r} has no option {name!r}. It takes seed, progress, "
                f"{', '.join(valid)}."
            )
        if value is None:
            del options[name]
        elif name in _LEAST and not (isinstance(value, Integral) and int(value) >= _LEAST[name]):
            raise ValueError(
                f"{name} must be a whole number, at least {_LEAST[name]}; got {value!r}."
            )
