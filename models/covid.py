"""How long after a policy is tightened do COVID-19 cases start to fall?

python models/covid.py OXCGRT --out DIR

OXCGRT is the tracker's folder of wide files, or one long file. Times are in days.
"""

import math

import arviz as az
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from controls import cross_validate, with_placebo
from pyro.infer import MCMC
from study import run

import bayestpp as bt

OUTCOME = "cases falling"
FALLS = ("peak", "sustained", "weekly")
YEAR = {"first_day": "2021-01-01", "last_day": "2021-12-31"}
COUNTRIES = ["AUS", "CHN", "FRA", "GBR", "ITA", "KOR", "USA"]  # The paper's. The rest are a group.
LAG_BY = {"country": "group", "period": ["2021-07-01"]}
CLOSURES = [f"C{number}" for number in range(1, 9)]
PLACEBOS = 2
# The controls need only means, so their chains are short. An empty dict runs them to convergence.
CONTROLS = {"chains": 2, "warmup": 150, "draws": 400}

# Infection to report takes one to two weeks. 90% of this prior lies between 2 and 28 days.
LAG = dist.Gamma(2.0, 2 / 12)


def model(policies, lag=LAG, **settings):
    """The Pyro program: while cases rise, each tightening adds to the hazard of a fall."""
    priors = {
        # The hazard that a tightening adds in all. 90% lies between 0.03 and 0.7.
        "branching": dist.LogNormal(math.log(0.15), 0.9),
        "lag": lag,
        # An effect fades over about two weeks: from 4 to 44 days.
        "decay": dist.LogNormal(-math.log(14), 0.7),
        # A country's level is gamma. With one outcome, a second factor for all types repeats it.
        "activity_sd": dist.Delta(torch.tensor(0.0)),
    }
    return bt.DelayedHawkes(
        max_lag=42,
        onset="sharp",
        exogenous=policies,
        forbid=[(OUTCOME, OUTCOME)],  # Each country's own level stands for its noisy counts.
        knots=26,  # A worldwide trend in fortnights, for seasons and variants.
        priors=priors,
        **settings,
    )


def pooled(events, policies):
    """The same with a site of our own: related policies' lags scatter around a typical one.

    No single closure is frequent enough to fix its lag, so all are taken to act, and share that.
    """
    typical = pyro.sample("typical_lag", LAG)
    # Priors are [source, target], so this one goes to the outcome's column. The other columns
    # have no edges, and their idle draws would only slow the site down.
    into_outcome = torch.tensor([label == OUTCOME for label in events.types])
    lag = dist.LogNormal(torch.where(into_outcome, typical.log(), 0.0), 0.5)
    return all_acting(policies, lag)(events)


def all_acting(policies, lag=LAG):
    return model(policies, lag, graph=[(policy, OUTCOME) for policy in policies])


def fit_pooled(records, chains=4, draws=1000, warmup=150):
    """Sample `pooled` with Pyro's MCMC. Returns the fit, and our own site by chain and draw."""
    events, samples = records.events(), []
    for seed in range(chains):
        pyro.set_rng_seed(seed)
        mcmc = MCMC(bt.HawkesKernel(pooled), draws, warmup, disable_progbar=True)
        mcmc.run(events, records.exogenous)
        samples.append(mcmc.get_samples())
    fit = all_acting(records.exogenous).from_samples(events, samples)
    return fit, np.stack([chain["typical_lag"] for chain in samples])


def main(data, study):
    tables = {name: {} for name in ("edges", "contrasts", "placebo", "forecasts")}
    for fall in FALLS:
        records = bt.oxcgrt_records(data, by="group", fall=fall, **YEAR)
        policies, places = records.exogenous, records.windows.index.to_series()
        groups = places.where(places.isin(COUNTRIES), "other").to_frame("country")
        events = records.events(covariates=groups)
        fit = study.fit(fall, model(policies), events, draws=2500)
        tables["edges"][fall] = fit.edges()
        with study.figure(f"{fall}_kernels") as figure:
            fit.plot_kernels([(policy, OUTCOME) for policy in policies], ax=figure)
        name = f"{fall}, by country and period"
        fit = study.fit(name, model(policies, lag_by=LAG_BY), events, draws=2500)
        tables["contrasts"][fall] = fit.contrasts(reference={"country": "other"})
        for seed in range(PLACEBOS):
            name, dosed = f"{fall}, placebo {seed}", with_placebo(records, "containment", seed)
            fit = study.fit(name, model(dosed.exogenous), dosed.events(), **CONTROLS)
            tables["placebo"][name] = fit.edges()
        tables["forecasts"][fall] = cross_validate(
            study,
            fall,
            model(policies),
            records.events("known"),
            places,
            OUTCOME,
            56,
            3,
            **CONTROLS,
        )
        for name, table in tables.items():
            study.table(name, table)

    fit, typical = fit_pooled(bt.oxcgrt_records(data, indicators=CLOSURES, **YEAR))
    study.record("closures", fit.convergence.rhat, fit.convergence.ess)
    study.record("closures, typical lag", float(az.rhat(typical)), float(az.ess(typical)))
    study.table("closures", fit.edges())
    study.table("typical_lag", pd.Series(typical.ravel()).describe([0.05, 0.5, 0.95]).to_frame().T)
    with study.figure("closures") as figure:
        fit.plot_lags(ax=figure)


if __name__ == "__main__":
    run(main, __doc__)
