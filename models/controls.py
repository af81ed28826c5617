"""Two checks on a study of lags: a placebo, and forecasts of sequences that no fit saw."""

from dataclasses import replace

import numpy as np
import pandas as pd


def with_placebo(records, like, seed):
    """Add a type "placebo" with as many events as ``like``, at random moments at risk."""
    rng, spells = np.random.default_rng(seed), records.at_risk
    window = records.windows.loc[spells["sequence"]].set_axis(spells.index)
    start = spells["start"].clip(lower=window["start"])
    length = (spells["end"].clip(upper=window["end"]) - start).clip(lower=pd.Timedelta(0))
    events = records.events()
    count = events.counts[events.types.index(like)]
    rows = rng.choice(spells.index, count, p=length / length.sum())
    resolution = records.resolution
    tick = resolution[like] if isinstance(resolution, dict) else resolution
    time = (start[rows] + length[rows] * rng.random(count)).dt.floor(tick)
    doses = spells.loc[rows, ["sequence"]].assign(type="placebo", time=time, known=time)
    return replace(
        records,
        table=pd.concat([records.table, doses.drop_duplicates()], ignore_index=True),
        exogenous=[*records.exogenous, "placebo"],
        resolution=resolution | {"placebo": tick} if isinstance(resolution, dict) else tick,
    )


def rivals(model):
    """The model, the classical Hawkes process with the same priors, and the baseline alone."""
    kept = {name: law for name, law in model.priors.items() if not name.startswith("lag")}
    lag_free = replace(model, lags="none", priors=kept)
    no_inclusion = {name: law for name, law in kept.items() if name != "inclusion"}
    return {
        "delayed": model,
        "lag-free": lag_free,
        "no edges": replace(lag_free, graph=[], forbid=(), priors=no_inclusion),
    }


def cross_validate(study, name, model, events, units, outcome, horizon, folds=5, **options):
    """Score each of the `rivals` on every sequence, in a fit that left out its whole unit.

    ``units`` gives each sequence's patient or country. The RMSE is that of the wait for the outcome
    after each event at which it is at risk, where it came within the horizon.
    """
    labels = np.random.default_rng(0).permutation(units.unique())
    fold_of = units.map(dict(zip(labels, np.arange(len(labels)) % folds, strict=True)))
    rows = []
    for fold in range(folds):
        train, test = (events.select(units.index[(fold_of == fold) == held]) for held in (0, 1))
        for rival, rival_model in rivals(model).items():
            fit = study.fit(f"{name}, {rival}, fold {fold}", rival_model, train, **options)
            scores = fit.score_next(test, type=outcome, horizon=horizon)
            held_out = fit.log_likelihood(test)["log_likelihood"].sum()
            rows.append((rival, fold, int(scores["events"]), scores["rmse"], held_out))
    table = pd.DataFrame(rows, columns=["model", "fold", "forecasts", "rmse", "log_likelihood"])
    squares = table.assign(rmse=table["forecasts"] * table["rmse"] ** 2)
    total = squares.groupby("model", sort=False, as_index=False).sum()
    total = total.assign(fold="all", rmse=np.sqrt(total["rmse"] / total["forecasts"]))
    return pd.concat([total, table], ignore_index=True)
