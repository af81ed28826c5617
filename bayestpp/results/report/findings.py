"""The edges, and the reasons to doubt them, in words for a reader who is no statistician."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.mocha.mocha import Mocha
from bayestpp.results.fit import Fit
from bayestpp.results.lag_range import delays_out_of_range, lags_out_of_range
from bayestpp.results.plots.words import chance

_MOST_CONTRASTS = 3
_SURENESS = ((0.95, "Very likely"), (0.8, "Likely"), (0.0, "More likely than not"))


class Finding(NamedTuple):
    """One edge."""

    source: Hashable
    target: Hashable
    answers: dict[str, str]
    """By question."""


def number(value: float) -> str:
    """Three digits, with no exponent unless the number is tiny."""
    if not np.isfinite(value):
        return "" if np.isnan(value) else "∞"
    return f"{value:,.0f}" if abs(value) >= 999 else f"{value:.3g}"


def estimate(row: dict, name: str, unit: str | None = None, scale: float = 1.0) -> str:
    """A column's value, with its interval if it has one, to the digits that this supports."""
    values = [scale * row[name + end] for end in ("", "_low", "_high")]
    unit, width = f" {unit}" if unit else "", values[2] - values[1]
    if not 1e-9 * abs(values[0]) < width < np.inf:
        return number(values[0]) + unit
    decimals = max(1 - int(np.floor(np.log10(min(2 * width, abs(values[0]) or width)))), 0)
    middle, low, high = (f"{value:,.{decimals}f}" for value in values)
    return f"{middle}{unit} ({low}\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}{high})"


def level(value: object) -> str:
    """A covariate's group, period or number."""
    return number(value) if isinstance(value, float) else str(value)


def finding(fit: Fit, row: dict, contrasts: list[dict]) -> Finding:
    """A row of the edge table as answers, given the rows of the fit's ``contrasts``."""
    answers = {
        "How much": _how_much(fit, row),
        "How much later": _how_much_later(row, fit.events.unit or "time units"),
        "For whom": _for_whom(fit, row, contrasts),
        "How sure": _how_sure(fit, row["probability"]),
        "Caution": row["note"] and f"{row['note'][0].upper()}{row['note'][1:]}.",
    }
    return Finding(row["source"], row["target"], {ask: x for ask, x in answers.items() if x})


def _how_much(fit: Fit, row: dict) -> str:
    target = fit.events.types.index(row["target"])
    limited = fit.events.once[target] or fit.events.restricted[target]
    count = estimate(row, "branching", scale=100)
    return f"About {count} extra events for every 100 triggers" + (
        ", if the later event could occur throughout. It cannot, so fewer are seen."
        if limited
        else "."
    )


def _how_much_later(row: dict, unit: str) -> str:
    if "delay" not in row:
        return ""
    mean = f"{estimate(row, 'delay', unit)} after the trigger"
    if row.get("lag"):
        lag = estimate(row, "lag", unit)
        return f"They typically begin after about {lag}, and come on average {mean}."
    return f"They come on average {mean}."


def _for_whom(fit: Fit, row: dict, contrasts: list[dict]) -> str:
    own = [x for x in contrasts if (x["source"], x["target"]) == (row["source"], row["target"])]
    clearest = sorted(own, key=lambda contrast: -abs(contrast["probability"] - 0.5))
    sentences, unit = [], fit.events.unit or "time units"
    for contrast in clearest[:_MOST_CONTRASTS]:
        longer = contrast["probability"]
        sentences.append(
            f"For {contrast['covariate']} {level(contrast['level'])}, they come after "
            f"{estimate(contrast, 'delay', unit)}, against "
            f"{estimate(contrast, 'reference_delay', unit)} for {level(contrast['reference'])}."
        )
        if fit.method != "map":
            way, sure = "later" if longer > 0.5 else "sooner", chance(max(longer, 1 - longer))
            sentences.append(f"The probability that this is truly {way} is {sure}.")
    if "lag_sd" in row:
        spread = estimate(row, "lag_sd", unit)
        sentences.append(
            f"From one sequence to the next, they begin earlier or later by about {spread}."
        )
    if sentences:
        return " ".join(sentences)
    if isinstance(fit.model, Mocha) and fit.model.form.dynamic:
        return "This is an average. The strength can change with time and with recent events."
    return "The model assumes the same effect in every sequence."


def _how_sure(fit: Fit, probability: float) -> str:
    if fit.model.graph is not None:
        return "The link was assumed, not tested."
    if fit.method == "map":
        return "Unknown: this fit is a single best guess."
    word = next(word for least, word in _SURENESS if probability >= least)
    return f"{word}: the probability of a link is {chance(probability)}, if the model is right."


def doubts(fit: Fit, residual_tests: pd.DataFrame | None) -> list[str]:
    """What a reader must know before the findings."""
    if fit.method == "prior":
        return ["These are draws from the prior. They show the model's assumptions, not the data."]
    found = []
    if fit.convergence and not fit.convergence.converged:
        found.append(
            "The computation has not converged, so the numbers may change on a longer run."
        )
    if not fit._draws.settled:
        found.append("Training stopped before it had settled, so the numbers may change.")
    if fit.method == "map":
        found.append("This is a quick single estimate. It does not measure its own uncertainty.")
    if fit.stationary_probability < 0.9:
        found.append("The links may feed each other without limit, which makes forecasts unsafe.")
    if residual_tests is not None and (poor := poorly_fitted(residual_tests)):
        more = f" and {len(poor) - 5} more" * (len(poor) > 5)
        found.append(
            f"The model does not fully describe the timing of {', '.join(map(str, poor[:5]))}"
            f"{more}. Links into these may be distorted; see the residuals below."
        )
    if isinstance(fit.model, Mocha):
        return found + delays_out_of_range(fit.model, fit.events, fit._draws)
    assert isinstance(fit.model, DelayedHawkes)
    return found + lags_out_of_range(fit.model, fit.events, fit._draws)


def poorly_fitted(tests: pd.DataFrame) -> list[Hashable]:
    """The types whose residuals fail, at a level of 1% for all of them together."""
    return tests.index[tests["p_value"] < 0.01 / max(len(tests), 1)].tolist()
