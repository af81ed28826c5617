"""The report's tables, as text by column."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.data import Events
from bayestpp.data.units import describe
from bayestpp.inference.storage.classes import UnstoredPrior
from bayestpp.models.priors import Distribution, scalar_law
from bayestpp.results.fit import Fit
from bayestpp.results.plots.words import chance, with_unit
from bayestpp.results.report.findings import estimate, level, number, poorly_fitted

Table = dict[str, list[str]]
_MOST_ITEMS = 12


def _text(values: Any) -> list[str]:
    return [str(value) for value in values]


def _rows(headings: tuple[str, str], values: dict[str, str]) -> Table:
    return dict(zip(headings, (list(values), list(values.values())), strict=True))


def edges(table: pd.DataFrame, unit: str | None) -> Table:
    """Rows of the edge table, with each interval beside its median."""
    rows = table.to_dict("records")
    headings = {"branching": "branching"} | {
        x: with_unit(x, unit) for x in ("lag", "delay", "lag_sd")
    }
    return {
        "source": _text(table["source"]),
        "target": _text(table["target"]),
        "probability": [chance(value) for value in table["probability"]],
        **{
            heading: [estimate(row, name) for row in rows]
            for name, heading in headings.items()
            if name in table and table[name].any()
        },
        **({"note": _text(table["note"])} if table["note"].any() else {}),
    }


def contrasts(rows: list[dict], unit: str | None) -> Table:
    """Rows of a fit's ``contrasts``."""
    return {
        **{name: [str(row[name]) for row in rows] for name in ("source", "target", "covariate")},
        **{name: [level(row[name]) for row in rows] for name in ("level", "reference")},
        with_unit("extra delay", unit): [estimate(row, "delay_difference") for row in rows],
        "probability that it is longer": [chance(row["probability"]) for row in rows],
    }


def paths(table: pd.DataFrame, unit: str | None) -> Table:
    """Rows of `Fit.paths`."""
    rows = table.to_dict("records")
    headings = {"strength": "strength", "delay": with_unit("delay", unit)}
    return {
        "path": [" → ".join(_text(path)) for path in table["path"]],
        "probability": [chance(value) for value in table["probability"]],
        **{
            x: [estimate(row, name) for row in rows]
            for name, x in headings.items()
            if name in table
        },
    }


def convergence(fit: Fit) -> Table:
    """How the draws were made, and whether they can be trusted."""
    chains, length = fit._draws.posterior["edge"].shape[:2]
    rows = {"method": fit.method, "chains and draws in each": f"{chains} and {length:,}"}
    if (found := fit.convergence) is not None:
        rows["converged"] = "yes" if found.converged else "no"
        rows["worst R-hat"] = f"{found.rhat:.3f} ({found.rhat_of})"
        rows["worst bulk ESS"] = f"{found.ess:.0f} ({found.ess_of})"
    if fit.losses is not None:
        rows["steps of training"] = f"{len(fit.losses):,}"
    if fit.stationary_probability >= 0:
        rows["probability that the process is stationary"] = chance(fit.stationary_probability)
    return _rows(("measure", "value"), rows)


def residuals(tests: pd.DataFrame, unit: str | None) -> Table:
    """`Fit.residual_tests`, with a verdict."""
    poor = poorly_fitted(tests)

    def verdict(label: object, row: dict) -> str:
        if label not in poor:
            return ""
        gap = f"{number(row['excess_gap'])} {unit or ''}".strip()
        excess = f": too many about {gap} after {row['excess_after']}"
        return "poor fit" + excess * (row["excess_p"] < row["distance_p"])

    return {
        "type": _text(tests.index),
        "events": [f"{count:,}" for count in tests["events"]],
        **{name: [number(x) for x in tests[name]] for name in ("mean", "distance", "p_value")},
        "verdict": list(map(verdict, tests.index, tests.to_dict("records"), strict=True)),
    }


def data(events: Events) -> Table:
    """Each type's count and clock."""
    return {
        "type": _text(events.types),
        "events": [f"{stop - start:,}" for start, stop in events.offsets[:, [0, -1]]],
        "modelled": [f"{count:,}" for count in events.counts],
        "clock": [describe(tick, events.unit) if tick else "exact" for tick in events.resolution],
    }


def settings(fit: Fit) -> Table:
    """The model's fields, but for its priors and networks."""

    def shown(value: Any) -> str:
        if type(value) is tuple:
            more = f" and {len(value) - _MOST_ITEMS} more" * (len(value) > _MOST_ITEMS)
            return f"({', '.join(map(shown, value[:_MOST_ITEMS]))}{more})"
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    model: Any = fit.model
    names = [item.name for item in fields(model) if item.repr and item.name != "priors"]
    return _rows(("setting", "value"), {name: shown(getattr(model, name)) for name in names})


def priors(fit: Fit) -> Table:
    """The priors in force, and whose they are."""
    model: Any = fit.model
    usable = {name: x for name, x in model.priors.items() if not isinstance(x, UnstoredPrior)}
    laws = replace(model, priors=usable).priors_for(fit.events) | model.priors
    return {
        "variable": list(laws),
        "prior": [_law(scalar_law(law)) for law in laws.values()],
        "from": ["the user" if name in model.priors else "default" for name in laws],
    }


def _law(law: Distribution) -> str:
    """A distribution with its parameters, or with their ranges where they are arrays."""
    parts = []
    for name in law.arg_constraints:
        if (value := getattr(law, name, None)) is not None:
            values = np.asarray(value.detach() if hasattr(value, "detach") else value)
            ends = dict.fromkeys(map(number, (values.min(), values.max())))
            parts.append(f"{name}={' to '.join(ends)}")
    return f"{type(law).__name__}({', '.join(parts)})" if parts else repr(law)
