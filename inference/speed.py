"""CPU time beside tick and hawkes-rs, and as the data grow. Run it on an idle machine.

python inference/speed.py [posterior] [gradient] [simulation] [scaling]
"""

import sys
import warnings

import numpy as np
import torch
from hawkes import multivariate
from peers import cpu_seconds, peak_gigabytes, tick_em
from reference import MAX_LAG, WINDOW, draw_truth, f1_score, reference_problem

import bayestpp as bt

SHAPES = {"2000 sequences": (2000, WINDOW), "one sequence": (1, 2000 * WINDOW)}


def report(job, ours, theirs, peer):
    print(
        f"{job}: {ours:.4g} s; {peer} {theirs:.4g} s; {theirs / ours:.1f} times as fast", flush=True
    )


def posterior():
    model = bt.DelayedHawkes(MAX_LAG)
    model.fit(reference_problem("small", 0)[1], "map", seed=0)  # Compiles, if need be.
    truth, events = reference_problem("large", 0)
    ours, fit = cpu_seconds(lambda: model.fit(events, seed=0, progress=False))
    print(f"{len(events)} events; {fit.convergence}; peak memory {peak_gigabytes():.2f} GB")
    theirs, branching, lag = tick_em(events)
    true = truth["branching"] > 0
    print(
        f"tick: F1 {f1_score(branching > 0.075, true):.2f}, lag error "
        f"{np.abs(lag - truth['lag'])[true].mean():.4f}"
    )
    report("Whole posterior", ours, theirs, "tick's HawkesEM")


def lag_free():
    truth = draw_truth(np.random.default_rng(0)) | {"decay": np.full((10, 10), 2.0)}
    del truth["lag"]
    model = bt.DelayedHawkes(lags="none", graph=np.argwhere(truth["branching"]).tolist())
    return (
        truth,
        model,
        multivariate.Parameters(truth["baseline"], truth["branching"].T.copy(), 2.0),
    )


def value_and_gradient(model, truth, events):
    parameters = {name: torch.tensor(value, requires_grad=True) for name, value in truth.items()}
    total = model.log_likelihood(parameters, events)
    total.backward()
    return total.item()


def gradient():
    truth, model, theirs = lag_free()
    for name, (sequences, end) in SHAPES.items():
        events = model.simulate(truth, sequences=sequences, end=end, seed=0)
        lists, peer = bt.to_tick(events)[0], multivariate.negative_log_likelihood_and_gradient
        ours, value = cpu_seconds(lambda e=events: value_and_gradient(model, truth, e), 20)
        other, results = cpu_seconds(
            lambda s=lists, t=end, f=peer: [f(theirs, x, t) for x in s], 20
        )
        assert np.isclose(value, -sum(result[0] for result in results), rtol=1e-9)
        report(f"Likelihood and gradient, {name}, {len(events)} events", ours, other, "hawkes-rs")


def simulation():
    truth, model, theirs = lag_free()
    for name, (sequences, end) in SHAPES.items():
        ours, _ = cpu_seconds(
            lambda n=sequences, t=end: model.simulate(truth, sequences=n, end=t, seed=0), 10
        )
        other, _ = cpu_seconds(
            lambda n=sequences, t=end: [multivariate.simulate(theirs, t, s) for s in range(n)], 10
        )
        report(f"Simulation, {name}", ours, other, "hawkes-rs")


def scaling():
    truth, model = draw_truth(np.random.default_rng(0)), bt.DelayedHawkes(MAX_LAG)
    smooth = truth | {"onset_width": np.full((10, 10), 0.1)}
    known = bt.DelayedHawkes(graph=np.argwhere(truth["branching"]).tolist())
    for name, (sequences, end) in SHAPES.items():
        times = []
        for shape in (
            {"sequences": max(sequences // 10, 1), "end": end if sequences > 1 else end / 10},
            {"sequences": sequences, "end": end},
        ):
            simulate, events = cpu_seconds(lambda s=shape: model.simulate(truth, **s, seed=0), 10)
            score, _ = cpu_seconds(lambda e=events: value_and_gradient(known, smooth, e), 10)
            with warnings.catch_warnings(action="ignore", category=bt.ConvergenceWarning):
                fit, _ = cpu_seconds(
                    lambda e=events: model.fit(
                        e, seed=0, progress=False, chains=1, warmup=120, draws=300
                    )
                )
            times.append([simulate, score, fit])
        simulate, score, fit = np.divide(*times[::-1])
        print(
            f"Ten times the events, up to {len(events)} in {name}: simulation x{simulate:.1f}, "
            f"gradient x{score:.1f}, a chain of equal length x{fit:.1f}"
        )


if __name__ == "__main__":
    for job in (posterior, gradient, simulation, scaling):
        if job.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            job()
