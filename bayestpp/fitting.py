"""From a model and events, through an engine, to a `Fit`."""

import inspect
import math
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import fields
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch

import bayestpp
from bayestpp.data import Events
from bayestpp.exceptions import ConvergenceWarning, InterruptWarning, LagRangeWarning
from bayestpp.inference import shares
from bayestpp.inference.checkpoint import Identity, describe
from bayestpp.inference.diagnostics import MAX_RHAT, MIN_ESS
from bayestpp.inference.draws import Draws
from bayestpp.inference.mcmc import run_mcmc
from bayestpp.inference.mocha import engines as mocha
from bayestpp.inference.nuts import run_nuts
from bayestpp.inference.point import run_map
from bayestpp.inference.prior import draw_prior
from bayestpp.inference.ranks import Ranks
from bayestpp.inference.run import Run
from bayestpp.inference.samples import Samples, read_samples
from bayestpp.inference.variational.shared_guide import PILOT_EVENTS
from bayestpp.inference.variational.svi import run_amortized, run_svi
from bayestpp.limits import check_memory
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.mocha.mocha import Mocha
from bayestpp.results.fit import Fit
from bayestpp.results.hawkes_fit import HawkesFit
from bayestpp.results.lag_range import delays_out_of_range, lags_out_of_range
from bayestpp.results.mocha_fit import MochaFit


class Engine(NamedTuple):
    """A method's function. Its options are its keyword-only arguments, and its ``base``'s."""

    run: Callable[..., Draws]
    controls: tuple[str, ...] = ()
    """Those of `_CONTROLS` that it obeys."""
    base: Callable[..., Any] | None = None

    @property
    def defaults(self) -> dict[str, Any]:
        """Its options by name."""
        return {
            name: item.default
            for function in filter(None, (self.base, self.run))
            for name, item in inspect.signature(function).parameters.items()
            if item.kind is item.KEYWORD_ONLY
        }


# Options that say where and how an engine runs, and the class that each must have.
_CONTROLS: dict[str, tuple[Any, str]] = {
    "executor": (Executor, "a concurrent.futures.Executor, such as Dask's client.get_executor()"),
    "checkpoint": (str | os.PathLike, "a path"),
    "distributed": (bool, "True or False"),
}
_CHAINS, _GUIDES = ("executor", "checkpoint"), ("checkpoint", "distributed")
ENGINES = {
    "mcmc": Engine(run_mcmc, _CHAINS),
    "svi": Engine(run_svi, _GUIDES),
    "amortized": Engine(run_amortized, _GUIDES, run_svi),
    "map": Engine(run_map),
    "nuts": Engine(run_nuts, _CHAINS),
}
MOCHA_ENGINES = {
    "svi": Engine(mocha.run_svi, _GUIDES, mocha.plan_training),
    "mcmc": Engine(mocha.run_mcmc, _CHAINS, mocha.plan_training),
    "map": Engine(mocha.run_map, ("checkpoint",), mocha.plan_training),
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
    engine, events = engines[method], model.prepare(events)
    checkpoint, ranks = options.pop("checkpoint", None), Ranks(options.pop("distributed", False))
    run = Run(seed, progress, options.pop("executor", None), ranks)
    if ranks.size > 1 or checkpoint is not None:
        settings = _settings(model, method, seed, engine.defaults | options)
        shares.check_agreement(ranks, events, settings | {"checkpoint": describe(bool(checkpoint))})
    events = shares.with_common_spells(ranks, events)
    _check_memory(model, events, engine.defaults | options)
    resolved = _resolve(model, events, ranks)
    if len(events.types) > MAX_TYPES:
        raise ValueError(
            f"There are {len(events.types):,} types, and a fit takes at most {MAX_TYPES}. Check "
            "that the type column is the right one, and merge or drop the rare types."
        )
    # Outside a trace, whose errors come with a table of shapes.
    resolved.candidates(events.types)
    resolved.priors_for(events)
    if run.progress and model.max_lag is None and model.lags != "none":
        print(
            f"max_lag={resolved.max_lag:.4g} {events.unit or ''}".strip()
            + ", from the data's time scale.",
            file=sys.stderr,
        )
    if checkpoint is not None:
        run.resume(checkpoint, settings, (events, options.get("valid")))
    with torch.enable_grad(), run.interrupts:
        draws = engine.run(resolved, events, run, **options)
    kind: Any = MochaFit if isinstance(resolved, Mocha) else HawkesFit
    result = kind(draws.model or resolved, events, method, draws)
    if run.interrupted:
        warnings.warn(_interruption(draws, checkpoint), InterruptWarning, stacklevel=3)
        return result
    if run.interrupts.asked:
        warnings.warn(
            "Ctrl-C came as the fit ended, so it is whole.", InterruptWarning, stacklevel=3
        )
    _warn_of_doubts(resolved, events, draws)
    return result


def from_samples(model: DelayedHawkes, events: Events, chains: Sequence[Samples]) -> HawkesFit:
    """See `DelayedHawkes.from_samples`."""
    events, model = model.prepare(events), model.resolve(events)
    draws = read_samples(model, events, chains)
    _warn_of_doubts(model, events, draws)
    return HawkesFit(model, events, "mcmc", draws)


def _check_memory(model: DelayedHawkes | Mocha, events: Events, options: dict[str, Any]) -> None:
    types, chains = len(events.types), options.get("chains", 1)
    # Bytes that no such fit does without, as inference/calls.py measures them.
    each_event = 200 + 20 * types if isinstance(model, Mocha) else 100 + 40 * chains
    draws = chains * (options.get("draws") or 1)
    check_memory(
        {
            "Keep a sample of the sequences, or use fewer chains.": each_event * len(events),
            "Lower draws= or chains=, or merge the rare types.": 24 * draws * types**2,
        }
    )


def _warn_of_doubts(resolved: DelayedHawkes | Mocha, events: Events, draws: Draws) -> None:
    if draws.convergence and not draws.convergence.converged:
        warnings.warn(
            f"The chains have not converged: {draws.convergence}. R-hat should be at most "
            f"{MAX_RHAT} and ESS at least {MIN_ESS}. Raise draws= and warmup=, or rule out edges "
            "with forbid=.",
            ConvergenceWarning,
            stacklevel=4,
        )
    if not draws.settled:
        warnings.warn(
            "The guide was still moving when training stopped. Raise steps= or batch_size=, or "
            "use method='mcmc'.",
            ConvergenceWarning,
            stacklevel=4,
        )
    if isinstance(resolved, Mocha):
        messages = delays_out_of_range(resolved, events, draws)
    else:
        messages = lags_out_of_range(resolved, events, draws)
    for message in messages:
        warnings.warn(message, LagRangeWarning, stacklevel=4)


def prior(model: DelayedHawkes | Mocha, events: Events, draws: int, seed: int | None) -> Fit:
    """See `Model.prior`."""
    _check_options({"prior": Engine(draw_prior)}, "prior", {"draws": draws})
    events, model = model.prepare(events), model.resolve(events)
    drawn = draw_prior(model, events, np.random.SeedSequence(seed), draws=draws)
    kind = MochaFit if isinstance(model, Mocha) else HawkesFit
    return kind(drawn.model or model, events, "prior", drawn)


def _resolve(model: Any, events: Events, ranks: Ranks) -> Any:
    """The resolved model, which the leader finds for all ranks."""
    pooled = shares.pool(ranks, events, math.inf if isinstance(model, Mocha) else PILOT_EVENTS)
    return ranks.lead(lambda: model.resolve(pooled))


def _settings(
    model: DelayedHawkes | Mocha, method: str, seed: int | None, options: dict[str, Any]
) -> Identity:
    """All but the data that decides a fit's result."""
    settings = {"bayestpp version": bayestpp.__version__, "model": type(model).__name__}
    settings |= {item.name: getattr(model, item.name) for item in fields(model)}
    settings |= {"method": method, "seed": seed} | options
    settings |= {"valid": options.get("valid") is not None}
    return {
        name: describe(value)
        for name, value in settings.items()
        if name not in ("threads", "device")
    }


def _interruption(draws: Draws, checkpoint: Any) -> str:
    chains, length = draws.posterior["edge"].shape[:2]
    if draws.convergence or draws.losses is None:
        held = f"{length} draws from each of {chains} chains, with {draws.convergence}"
    else:
        held = f"{length} draws as things stood after {len(draws.losses)} steps of training"
    resume = "" if checkpoint is None else f" The same call resumes from {checkpoint}."
    return f"The fit was interrupted. It holds {held}.{resume}"


def _check_options(engines: dict[str, Engine], method: str, options: dict[str, Any]) -> None:
    if method not in engines:
        raise ValueError(f"method must be one of {', '.join(map(repr, engines))}; got {method!r}.")
    valid = [*engines[method].defaults, *engines[method].controls]
    for name, value in list(options.items()):
        if name in _CONTROLS and (value is None or value is False):
            del options[name]
            continue
        if name not in valid:
            others = [repr(key) for key, engine in engines.items() if name in engine.controls]
            raise ValueError(
                f"method={method!r} has no option {name!r}. It takes seed, progress, "
                f"{', '.join(valid)}."
                + (f" For {name}=, use method={' or '.join(others)}." if others else "")
            )
        if name in _CONTROLS and not isinstance(value, _CONTROLS[name][0]):
            raise ValueError(f"{name} must be {_CONTROLS[name][1]}; got {value!r}.")
        if value is None:
            del options[name]
        elif name in _LEAST and not (isinstance(value, Integral) and int(value) >= _LEAST[name]):
            raise ValueError(
                f"{name} must be a whole number, at least {_LEAST[name]}; got {value!r}."
            )
