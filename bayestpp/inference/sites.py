"""Read the sampler's priors from a trace of the model, and translate its state to site values."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from pyro.poutine import Trace
from pyro.poutine.util import site_is_subsample

from bayestpp.inference.chain import Position
from bayestpp.models.lag_laws import FAMILY_LAWS, population_law
from bayestpp.models.layout import streams_of
from bayestpp.models.point_process import PointProcess
from bayestpp.models.priors import scalar_law
from bayestpp.models.process import HawkesProcess
from bayestpp.models.truncated import Truncated, as_array, bounds, tabulate
from bayestpp.numerics import density_table, lag_law
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.density_table import HIGH, Tables
from bayestpp.numerics.sampler import state as slots
from bayestpp.numerics.sampler.state import Priors
from bayestpp.numerics.trend import pseudo_events, time_shares

Site = Mapping[str, Any]

# Each tabulated site's variable, and its number of dimensions.
VARIABLES = {
    "lag": (slots.LAG, 2),
    "lag_sd": (slots.LAG_SD, 2),
    "onset_share": (slots.ONSET, 2),
    "onset_width": (slots.ONSET, 2),
    "decay": (slots.DECAY, 2),
    "branching": (slots.BRANCHING, 2),
    "baseline": (slots.BASELINE, 1),
    "level_sd": (slots.LEVEL_SD, 1),
    "activity_sd": (slots.ACTIVITY_SD, 1),
    "trend_roughness": (slots.ROUGHNESS, 1),
    "inclusion": (slots.INCLUSION, 0),
}
# Tabulated sites of other shapes, and the field of `Priors` that has their rows.
FURTHER = {"lag_shift": "shift_row", "lag_shift_sd": "spread_row", "rhythm_roughness": "rhythm_row"}
# Sites whose priors are built into the moves.
STRUCTURAL = ("trend_steps", "rhythm_steps", "activity", "own_level", "sequence_lag")
_DERIVED = ("trend", "rhythm", "level")
KNOWN = (*VARIABLES, *FURTHER, *STRUCTURAL, *_DERIVED, "edge", "trend_floor", "events")


def is_by_pair(name: str) -> bool:
    """Whether a site or a posterior variable holds edges' values, by ``[source, target]``."""
    return name.startswith("lag_shift") or (name in VARIABLES and VARIABLES[name][1] == 2)


def over(by_pair: np.ndarray, value: np.ndarray) -> np.ndarray:
    """An array by source and target, spread over any further dimension of ``value``."""
    return np.broadcast_to(by_pair.T, value.T.shape).T


def sample_sites(trace: Trace) -> dict[str, Site]:
    """A trace's sample sites, without its plates."""
    return {
        name: site
        for name, site in trace.nodes.items()
        if site["type"] == "sample" and not site_is_subsample(site)
    }


def process_of(trace: Trace, kind: type[PointProcess] = HawkesProcess) -> Any:
    """The point process that the model observes, which must be of this ``kind``."""
    site = sample_sites(trace).get("events", {})
    process = site.get("fn")
    if not isinstance(process, kind) or not torch.equal(site["value"], process.observed):
        raise ValueError(
            "The model must call a DelayedHawkes on the events, and leave its 'events' site as "
            "it is."
        )
    return process


def is_derived(site: Site) -> bool:
    """Whether a site still has the value that the program computed for it."""
    law = site["fn"]
    while not isinstance(law, dist.Delta) and hasattr(law, "base_dist"):
        law = law.base_dist
    return isinstance(law, dist.Delta) and bool((law.v == site["value"]).all())


def _tabulate_site(site: Site, typical: float) -> tuple[Tables, Ints]:
    """A site's tables, and the row of each of its elements."""
    if site["is_observed"]:
        values = as_array(site["value"])
        unique, rows = np.unique(values, return_inverse=True)
        return density_table.constants(unique), rows.reshape(values.shape)
    law = scalar_law(site["fn"])
    low, high = bounds(law)
    law = law.base if isinstance(law, Truncated) else law
    rows = np.arange(law.batch_shape.numel()).reshape(law.batch_shape)
    return tabulate(law, low, high, typical), rows


def _tabulate_exponential(site: Site) -> tuple[Tables, Ints]:
    """The same for the exponential of a site, which tables can hold though it may be negative."""
    if site["is_observed"]:
        return _tabulate_site({**site, "value": site["value"].exp()}, 1.0)
    law = scalar_law(site["fn"])
    low, high = (end.ravel() for end in bounds(law))

    def log_density(values: Floats) -> Floats:
        logs = np.clip(np.log(values), np.nextafter(low, high), np.nextafter(high, low))
        density = law.log_prob(torch.from_numpy(logs).reshape(-1, *law.batch_shape))
        return as_array(density).reshape(logs.shape) - logs

    tables = density_table.tabulate(log_density, np.exp(low), np.exp(high), np.ones(len(low)))
    return tables, np.arange(len(low)).reshape(law.batch_shape)


def read_priors(trace: Trace) -> Priors:
    """Tabulate the priors of a trace's known sites. An observed site becomes a constant."""
    sites, process = sample_sites(trace), process_of(trace, PointProcess)
    events, types = process.events, len(process.events.types)
    relative = "onset_share" in sites
    pooled = "lag_shift_sd" in sites
    for name in (*STRUCTURAL, *_DERIVED, *["onset_width"] * relative, *["lag_shift"] * pooled):
        site = sites.get(name)
        if site and site["is_observed"] and not is_derived(site):
            raise ValueError(
                f"The sampler cannot hold {name!r} fixed. Condition on a variable that takes a "
                "prior."
            )
    time = events.exposure * types / max(len(events), 1) or 1.0
    typical = {"lag": time, "onset_width": time, "decay": 1 / time, "baseline": 1 / time}
    parts = [density_table.constants(np.zeros(1))]
    row = np.zeros((slots.VARIABLES, types, types), np.int64)
    for name, (variable, _) in VARIABLES.items():
        if name in sites and not (relative and name == "onset_width"):
            tables, rows = _tabulate_site(sites[name], typical.get(name, 0.5))
            row[variable] = sum(len(part.frame) for part in parts) + rows
            parts.append(tables)
    further: dict[str, Any] = {}
    for name, field in FURTHER.items():
        if name in sites and not (pooled and name == "lag_shift"):
            site = sites[name]
            tables, rows = (
                _tabulate_exponential(site) if name == "lag_shift" else _tabulate_site(site, 0.5)
            )
            rows = sum(len(part.frame) for part in parts) + rows
            further[field] = np.broadcast_to(rows, site["value"].shape).copy()
            parts.append(tables)
    tables = Tables(*map(np.concatenate, zip(*parts, strict=True)))
    edge = np.zeros((types, types))
    pair, candidates = (process.source, process.target), np.zeros((types, types), dtype=bool)
    candidates[pair] = True
    if sites["edge"]["is_observed"]:
        edge[pair] = as_array(sites["edge"]["value"])[pair]
    else:
        edge[pair] = (
            np.nan
            if "inclusion" in sites
            else as_array(scalar_law(sites["edge"]["fn"]).probs)[pair]
        )
    law = scalar_law(sites["sequence_lag"]["fn"]) if "sequence_lag" in sites else None
    return Priors(
        tables=tables,
        row=row,
        edge=edge,
        candidates=candidates,
        relative_onset=relative,
        levels="own_level" in sites,
        time_shares=time_shares(process.knots, events.duration),
        pseudo_events=pseudo_events(streams_of(events, process.knots)),
        max_lag=float(law.max_lag if law else tables.frame[row[slots.LAG], HIGH].max()),
        lag_family=list(FAMILY_LAWS.values()).index(type(law)) if law else lag_law.SHARED,
        **further,
    )


def _sequence_lags(chain: Position) -> Floats:
    """``[sequence, candidate pair]`` lags; draws from the population law where there is no edge."""
    state, priors, pair = chain.state, chain.priors, np.nonzero(chain.priors.candidates)
    values, family = state.values[pair], lag_law.FAMILIES[priors.lag_family]
    law = population_law(family, values[:, slots.LAG], values[:, slots.LAG_SD], priors.max_lag)
    shares = torch.from_numpy(chain.rng.random((len(state.activity), len(values))))
    return np.where(state.edge[pair], state.sequence_lag[pair].T, law.icdf(shares).numpy())


def site_values(chain: Position, names: list[str]) -> dict[str, Floats]:
    """The values of the named latent sites."""
    state, values = chain.state, {}
    further: dict[str, Floats] = {}
    for part in (chain.shifts, chain.rhythms):
        further |= part.site_values() if part else {}
    for name in names:
        if name in further:
            values[name] = further[name]
        elif name in VARIABLES:
            variable, dims = VARIABLES[name]
            values[name] = np.array(state.values[(0,) * (2 - dims)][..., variable])
        elif name == "sequence_lag":
            values[name] = _sequence_lags(chain)
        elif name == "trend_steps":
            step_size = state.values[0, :, slots.ROUGHNESS, None] / math.sqrt(state.trend.shape[1])
            values[name] = np.diff(state.log_trend) / step_size
        else:
            values[name] = np.array(
                getattr(state, name).T if name == "own_level" else getattr(state, name),
                dtype=np.float64,
            )
    return values


def posterior_values(chain: Position, names: list[str]) -> dict[str, np.ndarray]:
    """One draw of the population's variables, for a model with the named sites."""
    state = chain.state
    known = [name for name in (*VARIABLES, *FURTHER, "rhythm") if name in names]
    draw: dict[str, np.ndarray] = site_values(chain, known)
    draw["edge"] = state.edge.astype(np.int8)
    if "onset_share" in draw:
        draw["onset_width"] = 2 * draw["lag"] * draw.pop("onset_share")
    if "trend" in names:
        draw["trend"] = state.trend.copy()
    return draw
