"""Simulation-based calibration of the exact sampler with sequence lags, on problems from the prior.

python inference/calibration.py [PROBLEMS] [FIGURE]
"""

import sys
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pyro
import pyro.distributions as dist
import torch
from scipy import stats

import bayestpp as bt

SEQUENCES, WINDOW, MAX_LAG, RANKS, BINS = 12, 15.0, 3.0, 40, 8
PRIORS = {
    "baseline": dist.Gamma(4.0, 12.0),
    "branching": dist.Uniform(0.2, 0.8),
    "decay": dist.LogNormal(1.0, 0.5),
    "lag": dist.Uniform(0.0, MAX_LAG),
    "lag_sd": dist.LogNormal(-1.5, 0.8),
}


def ranks(problem):
    """Where the true values fall among nearly independent posterior draws."""
    family = ("normal", "lognormal", "exponential")[problem % 3]
    priors = {
        name: law for name, law in PRIORS.items() if (name, family) != ("lag_sd", "exponential")
    }
    settings = {"lags": "sequence", "lag_family": family, "onset": ("sharp", "smooth")[problem % 2]}
    model = bt.DelayedHawkes(
        MAX_LAG, **settings, baseline="constant", graph=[(0, 1), (1, 1)], priors=priors
    )
    quiet = {"baseline": 0.0, "branching": 0.0, "decay": 1.0, "lag": 0.0}
    pyro.set_rng_seed(problem)
    nodes = (
        pyro.poutine.trace(model)
        .get_trace(model.simulate(quiet, types=2, sequences=SEQUENCES, end=WINDOW))
        .nodes
    )
    truth = {
        name: site["value"].numpy()
        for name, site in nodes.items()
        if isinstance(site.get("value"), torch.Tensor)
    }
    own = np.zeros((SEQUENCES, 2, 2))
    own[:, :, 1] = truth["sequence_lag"]
    values = {
        name: truth[name]
        for name in ("edge", "baseline", "branching", "decay", "onset_width")
        if name in truth
    }
    events = model.simulate(
        values | {"sequence_lag": own}, sequences=SEQUENCES, end=WINDOW, seed=problem
    )
    with warnings.catch_warnings(action="ignore", category=bt.BayestppWarning):
        idata = model.fit(
            events, seed=problem, progress=False, chains=1, warmup=150, draws=20 * (RANKS - 1)
        ).idata
    sites = {
        "branching": "branching",
        "decay": "decay",
        "lag": "untruncated_lag",
        "lag_sd": "untruncated_lag_sd",
        "onset_width": "onset_width",
    }
    below = {
        name: idata.posterior[stored].values[0, ::20, 0, 1] < truth[name][0, 1]
        for name, stored in sites.items()
        if name in truth
    }
    below["baseline"] = idata.posterior["baseline"].values[0, ::20, 1] < truth["baseline"][1]
    below["sequence_lag"] = (
        idata.sequence_posterior["sequence_lag"].values[0, ::5, 0, 0][: RANKS - 1] < own[0, 0, 1]
    )
    return {name: int(flags.sum()) for name, flags in below.items()}


if __name__ == "__main__":
    results = [ranks(problem) for problem in range(int(sys.argv[1]) if len(sys.argv) > 1 else 300)]
    names = list(results[1])
    figure, axes = plt.subplots(1, len(names), figsize=(2 * len(names), 2.2), layout="constrained")
    for name, ax in zip(names, axes, strict=True):
        counts = np.bincount(
            [row[name] * BINS // RANKS for row in results if name in row], minlength=BINS
        )
        print(
            f"{name:13} {counts.sum()} problems, counts {counts}, chi-square p = "
            f"{stats.chisquare(counts).pvalue:.2f}"
        )
        ax.axhspan(*stats.binom(counts.sum(), 1 / BINS).interval(0.99), color="0.88")
        ax.stairs(counts, np.linspace(0, RANKS, BINS + 1), baseline=None, linewidth=2)
        ax.set(title=name, xlabel="rank of the truth", ylim=(0, None))
    axes[0].set_ylabel("problems")
    if len(sys.argv) > 2:
        figure.savefig(sys.argv[2], dpi=90)
