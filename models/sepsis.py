"""How long after a treatment does low urine output return to normal?

python models/sepsis.py MIMIC --out DIR

MIMIC is MIMIC-IV or its demo: the folder that holds hosp/ and icu/. Times are in hours.
"""

import math

import pyro.distributions as dist
from controls import cross_validate, with_placebo
from study import run

import bayestpp as bt

OUTCOME = "normal urine"
COHORTS = ("sepsis", "all")
PLACEBOS = 10


def model(treatments, lags="sequence"):
    """The Pyro program: each stay has its own lag for each treatment, from a population law."""
    priors = {
        # Few of the treatments are expected to act on urine within hours: about one in four.
        "inclusion": dist.Beta(1.0, 3.0),
        # The hazard that a dose adds in all. 90% of the prior lies between 0.07 and 1.3.
        "branching": dist.LogNormal(math.log(0.3), 0.9),
        # Flat, so that nothing favours the published lags of 0.3 to 0.7 hours.
        "lag": dist.Uniform(0.0, 6.0),
        # An effect fades over about an hour: anything from 5 minutes to 12 hours.
        "decay": dist.LogNormal(0.0, 1.5),
    }
    if lags == "sequence":
        # Patients differ by some 20 minutes, and the heavy tail allows hours.
        priors["lag_sd"] = dist.HalfCauchy(0.3)
    return bt.DelayedHawkes(
        max_lag=6,
        lags=lags,
        onset="sharp",  # Hourly charts cannot show an onset's width beside the patients' spread.
        exogenous=treatments,  # Clinicians choose them, so they act but are not modelled.
        forbid=[(OUTCOME, OUTCOME)],  # Each stay's own level stands for its tendency to recover.
        priors=priors,
    )


def placebo_control(study, records, seeds, **options):
    """Give inert doses during low urine, and fit with and without the at-risk spells."""
    edges = {}
    for seed in seeds:
        dosed = with_placebo(records, "furosemide", seed)
        for name, at_risk in {"spells": {}, "no spells": {"at_risk": None}}.items():
            name, events = f"{name}, placebo {seed}", dosed.events(**at_risk)
            fit = study.fit(name, model(dosed.exogenous, "shared"), events, **options)
            edges[name] = fit.edges()
    return edges


def main(data, study):
    edges, lags, scores = {}, {}, {}
    cohorts = {cohort: bt.mimic_sepsis_records(data, cohort=cohort) for cohort in COHORTS}
    for cohort, records in cohorts.items():
        program = model(records.exogenous)
        fit = study.fit(cohort, program, records.events())
        edges[cohort], lags[cohort] = fit.edges(), fit.lags()
        with study.figure(f"{cohort}_kernels") as figure:
            fit.plot_kernels([(drug, OUTCOME) for drug in records.exogenous], ax=figure)
        with study.figure(f"{cohort}_patients") as figure:
            fit.plot_sequence_lags(ax=figure)
        known, patients = records.events("known"), records.windows["subject_id"]
        scores[cohort] = cross_validate(study, cohort, program, known, patients, OUTCOME, 24)
    study.table("edges", edges)
    study.table("patient_lags", lags)
    study.table("forecasts", scores)
    study.table("placebo", placebo_control(study, cohorts[COHORTS[-1]], range(PLACEBOS)))


if __name__ == "__main__":
    run(main, __doc__)
