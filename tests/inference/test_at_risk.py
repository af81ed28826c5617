import numpy as np
import pandas as pd
import pytest

import bayestpp as bt

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")
DRUGS = ["drug", "placebo"]


def trial(tick, at_risk=True):
    """Both drugs are given only in spells, which end at a rate of 0.15. One adds 1.2 to that."""
    rng, rows, spells = np.random.default_rng(0), [], []
    for patient, start in np.ndindex(60, 5):
        start = 40 * start + rng.integers(5)
        end = start + min(rng.exponential(1 / 0.15), 30)
        doses = start + rng.exponential(5, 2)
        end = min([end, *(doses[0] + 2 + rng.exponential(1, rng.poisson(1.2)))])
        rows += [
            (patient, time, drug) for time, drug in zip(doses, DRUGS, strict=True) if time < end
        ]
        charted = np.ceil(end) if tick else end
        rows += [(patient, charted, "recovery")] * int(end < start + 30)
        spells.append((patient, "recovery", start, charted))
    return bt.Events.from_frame(
        pd.DataFrame(rows, columns=["sequence", "time", "type"]),
        start=0,
        end=200,
        resolution={"drug": 0, "placebo": 0, "recovery": tick},
        align={"recovery": "end"},
        at_risk=pd.DataFrame(spells, columns=["sequence", "type", "start", "end"])
        if at_risk
        else None,
    )


def edges(model, events, method, **options):
    table = model.fit(events, method, seed=0, progress=False, **options).edges()
    assert (table["target"] == "recovery").all()
    return table.set_index("source")


@pytest.mark.parametrize("tick", [0, 1])
def test_a_placebo_has_no_edge_once_the_time_at_risk_is_stated(tick):
    model, short = bt.DelayedHawkes(6, exogenous=DRUGS), {"chains": 2, "draws": 200, "warmup": 100}
    table = edges(model, trial(tick), "mcmc", **short)
    assert table.loc["placebo", "probability"] < 0.5
    assert table.loc["drug", "probability"] > 0.99
    assert table.loc["drug", "delay"] == pytest.approx(3, abs=0.5)
    assert (
        edges(model, trial(tick, at_risk=False), "mcmc", **short).loc["placebo", "probability"]
        > 0.9
    )


@pytest.mark.parametrize(
    ("model", "method", "options"),
    [
        (bt.Mocha(exogenous=DRUGS), "svi", {"steps": 60, "draws": 100}),
        (bt.DelayedHawkes(6, exogenous=DRUGS), "map", {}),
        (bt.DelayedHawkes(6, exogenous=DRUGS, lags="sequence"), "amortized", {"steps": 30}),
    ],
)
def test_the_other_engines_obey_it_too(model, method, options):
    table = edges(model, trial(0), method, **options)
    assert table.loc["placebo", "probability"] < 0.5 < table.loc["drug", "probability"]
