"""Along which paths do abnormal lab results lead to stage 3 of acute kidney injury?

python models/aki.py MIMIC --out DIR

MIMIC is MIMIC-IV or its demo: the folder that holds hosp/ and icu/. Times are in hours.
"""

import math

import pyro.distributions as dist
from study import run

import bayestpp as bt

STAGES = ("AKI stage 1", "AKI stage 2", "AKI stage 3")
FEWEST_EVENTS = 10
# Those that the MOCHA paper names in its text, but for one that starts at a test we do not read.
PUBLISHED = [
    ("anion gap high", STAGES[2]),
    ("BUN high", STAGES[2]),
    ("sodium low", "anion gap high", STAGES[2]),
    ("sodium low", "anion gap high", "lactate high", "pH low", STAGES[2]),
]


def model():
    """The Pyro program: a graph that changes over the admission, with paths of up to 3 edges."""
    priors = {
        # One pair in ten is expected to have an edge, and the data can overrule that.
        "inclusion": dist.Beta(1.0, 9.0),
        # Results that follow one abnormal result. 90% lies between 0.02 and 0.5.
        "branching": dist.LogNormal(math.log(0.1), 1.0),
    }
    return bt.Mocha(
        max_order=3,
        max_lag=48,  # KDIGO's own window for a rise in creatinine.
        periodic="day",  # Blood is drawn on morning rounds, which would pass for edges of 24 hours.
        priors=priors,
    )


def main(data, study):
    records = bt.mimic_lab_records(data, cohort="aki")
    counts = records.table["type"].value_counts().sort_index()
    events = records.events(types=list(counts.index[counts >= FEWEST_EVENTS]))
    fit = study.fit("aki", model(), events)
    study.table("edges", fit.edges())
    study.table("paths", {stage: fit.paths(stage, probability=0.01) for stage in STAGES})
    match = fit.match_paths([path for path in PUBLISHED if set(path) <= set(events.types)])
    study.table("published_paths", match.paths)
    print(f"Published paths: matching rate {match.rate:.3f}, precision {match.precision:.3f}")
    with study.figure("edges") as figure:
        fit.plot_matrix(ax=figure)
    with study.figure("paths") as figure:
        fit.plot_paths(STAGES[2], ax=figure, probability=0.01)


if __name__ == "__main__":
    run(main, __doc__)
