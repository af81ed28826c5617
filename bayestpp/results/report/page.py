"""Gather a report's words, tables and pictures, and fill the template."""

import base64
import io
import os
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayestpp.data import Events
from bayestpp.inference.storage.atomic import replacing
from bayestpp.models.mocha.mocha import Mocha
from bayestpp.prediction.replicas import sample_of
from bayestpp.results.checks import tests_by_type
from bayestpp.results.fit import Fit
from bayestpp.results.hawkes_fit import HawkesFit
from bayestpp.results.plots.checks import plot_predictive_check, plot_residuals
from bayestpp.results.report import findings, tables
from bayestpp.results.selection import MOST_PANELS

CHECKED_EVENTS = 20_000
_MOST_FINDINGS, _MOST_EDGE_PANELS, _MOST_ROWS, _MOST_PATHS, _PATH_TARGETS = 12, 12, 200, 15, 10
# A Mocha's simulation is slow, and costs more for each event the more types there are.
_REPLICAS, _MOCHA_REPLICAS, _MOCHA_CELLS = 100, 40, 10_000
_UNSURE = 0.1  # Less likely edges are not listed.
_DPI, _CSS_DPI = 150, 110


class Picture(NamedTuple):
    """A PNG in base 64, and its size on the page."""

    data: str
    width: int
    height: int


def write_report(fit: Fit, path: str | os.PathLike) -> None:
    """See `Fit.report`."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
    with replacing(path) as draft:
        sample = checked_sample(fit.events)
        checks = _checks(fit, sample)
        page = template.render(
            model=type(fit.model).__name__,
            events=fit.events,
            sample=sample,
            version=version("bayestpp"),
            doubts=findings.doubts(fit, checks.pop("tests")),
            intervals=fit.method != "map",
            convergence=tables.convergence(fit),
            data=tables.data(fit.events),
            settings=tables.settings(fit),
            priors=tables.priors(fit),
            **_edges(fit, sample),
            **checks,
        )
        draft.write_text(page, "utf-8", errors="xmlcharrefreplace")


def checked_sample(events: Events) -> Events | None:
    """Random sequences with about `CHECKED_EVENTS` events, or None if all are few enough."""
    sample = sample_of(events, CHECKED_EVENTS, np.random.default_rng(0))
    return sample if len(sample) < len(events) else None


def _picture(draw: Callable[..., Any]) -> Picture:
    figure, buffer = Figure(), io.BytesIO()
    draw(ax=figure)
    figure.savefig(buffer, format="png", dpi=_DPI, facecolor="white")
    width, height = (round(_CSS_DPI * inches) for inches in figure.get_size_inches())
    return Picture(base64.b64encode(buffer.getvalue()).decode(), width, height)


def _edges(fit: Fit, sample: Events | None) -> dict[str, Any]:
    """What the page says about the graph."""
    table, unit = fit.edges(), fit.events.unit
    found, listed = table[table["probability"] > 0.5], table[table["probability"] >= _UNSURE]
    first = found.head(_MOST_EDGE_PANELS)[["source", "target"]].to_numpy().tolist()
    mocha = fit.model if isinstance(fit.model, Mocha) else None
    plots: dict[str, Any] = {
        "graph": fit.plot_graph,
        "lags": "delay" in table and fit.plot_lags,
        "kernels": partial(fit.plot_kernels, first),
        "sequence_lags": "lag_sd" in table and partial(fit.plot_sequence_lags, sample, edges=first),
        "over_time": mocha and mocha.form.dynamic and partial(fit.plot_graph_over_time, sample),
    }
    plots = {name: draw for name, draw in plots.items() if draw and len(found)}
    plots["matrix"] = fit.plot_matrix
    contrasts = (
        fit.contrasts().to_dict("records")
        if isinstance(fit, HawkesFit) and fit.model.lag_by
        else []
    )
    absent = table[table["probability"] <= 0.5]
    return {
        "found": len(found),
        "unsure": len(listed) - len(found),
        "panels": len(first),
        "findings": [
            findings.finding(fit, x, contrasts)
            for x in found.head(_MOST_FINDINGS).to_dict("records")
        ],
        "edges": tables.edges(listed.head(_MOST_ROWS), unit),
        "unjudged": dict(absent.loc[absent["note"] != "", ["source", "note"]].to_numpy()),
        "contrasts": contrasts and tables.contrasts(contrasts[:_MOST_ROWS], unit),
        "paths": _paths(fit, found, sample) if mocha else None,
        "pictures": {name: _picture(draw) for name, draw in plots.items()},
    }


def _paths(fit: Fit, found: pd.DataFrame, sample: Events | None) -> tables.Table | None:
    """The likeliest paths of two or more edges."""
    steps, events = (
        found[found["source"] != found["target"]],
        fit.events if sample is None else sample,
    )
    ends = steps.loc[steps["source"].isin(steps["target"]), "target"].drop_duplicates()
    parts = [
        fit.paths(end, sample, probability=0.5).query("order > 1")
        for end in ends.head(_PATH_TARGETS)
        if events.counts[events.types.index(end)]
    ]
    if not (parts := [part for part in parts if len(part)]):
        return None
    return tables.paths(pd.concat(parts).nlargest(_MOST_PATHS, "strength"), events.unit)


def _checks(fit: Fit, sample: Events | None) -> dict[str, Any]:
    """The residuals and the predictive check. One that cannot be made gives its reason instead."""
    result: dict[str, Any] = dict.fromkeys(("tests", "residuals", "qq", "predictive"))
    result["failures"] = {}
    events = fit.events if sample is None else sample
    try:
        residuals = fit.residuals(sample)
        result["tests"] = tests = tests_by_type(residuals, events, fit.model)
        worst = tests[tests["events"] > 0].nsmallest(MOST_PANELS, "p_value").index
        types = [label for label in events.types if label in worst]
        result["residuals"] = tables.residuals(tests, events.unit)
        result["qq"] = _picture(lambda ax: plot_residuals(residuals, events, types, 0.95, ax))
    except ValueError as error:
        result["failures"]["residuals"] = str(error)
    try:
        replicas = _REPLICAS
        if isinstance(fit.model, Mocha):
            most, replicas = _MOCHA_CELLS // len(events.types), _MOCHA_REPLICAS
            events = sample_of(events, most, np.random.default_rng(0))
        check = fit.predictive_check(events, replicas=replicas)
        inside = check["observed"].between(check["predicted_low"], check["predicted_high"])
        result["predictive"] = {
            "picture": _picture(lambda ax: plot_predictive_check(check, fit.events.unit, 0.9, ax)),
            "outside": int((~inside & check["observed"].notna()).sum()),
            "sequences": check.attrs["sequences"],
            "replicas": replicas,
            "all": int(check["observed"].notna().sum()),
        }
    except ValueError as error:  # Such as a simulation that explodes.
        result["failures"]["predictive"] = str(error)
    return result
