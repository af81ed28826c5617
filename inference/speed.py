"""CPU time beside the peers, as the data grow, and wall time on threads. Use an idle machine.

python inference/speed.py [posterior] [classical] [gradient] [simulation] [scaling] [threads]
"""

import sys
import time
import warnings
from functools import partial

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
    truth, events = reference_problem("large", 33)
    ours, fit = cpu_seconds(lambda: model.fit(events, seed=0, progress=False))
    print(f"{len(events)} events; {fit.convergence}; peak memory {peak_gigabytes():.2f} GB")
    theirs, branching, lag = tick_em(events)
    true = truth["branching"] > 0
    print(
        f"tick: F1 {f1_score(branching > 0.075, true):.2f}, lag error "
        f"{np.abs(lag - truth['lag'])[true].mean():.4f}"
    )
    report("Whole posterior", ours, theirs, "tick's HawkesEM")


def classical():
    """One lag-free sequence, with a decay for each pair. Neither side is told the graph."""
    from intensify import ExponentialKernel, MultivariateHawkes

    model = bt.DelayedHawkes(lags="none", baseline="constant")
    for seed, end in ((0, 500), (21, 2000 * WINDOW), (22, 2000 * WINDOW), (23, 2000 * WINDOW)):
        truth = draw_truth(np.random.default_rng(seed))
        del truth["lag"]
        events = model.simulate(truth, sequences=1, end=end, seed=seed)
        ours, fit = cpu_seconds(partial(model.fit, events, "map", seed=0, progress=False))
        # The quickest start that we found for it.
        kernels = [[ExponentialKernel(0.09, 2.0) for _ in range(10)] for _ in range(10)]
        peer = MultivariateHawkes(10, np.full(10, 0.1), kernels)
        theirs, result = cpu_seconds(partial(peer.fit, bt.to_tick(events)[0][0], T=end))
        if seed:  # The first, small problem only warms both up.
            report(f"Classical fit, {len(events)} events", ours, theirs, "intensify")
            found = fit.idata.posterior["branching"].values[0, 0] > 0
            score = fit.log_likelihood(events)["log_likelihood"].sum()
            print(
                f"  F1 {f1_score(found, truth['branching'] > 0):.2f}; log-likelihood "
                f"{score:.0f}, intensify {result.log_likelihood:.0f}"
            )


def threads():
    model = bt.DelayedHawkes(MAX_LAG)
    model.fit(reference_problem("small", 0)[1], "map", seed=0)  # Compiles, if need be.
    for size in ("small", "large"):
        events, times = reference_problem(size, 21)[1], []
        for count in (1, 2):
            start = time.perf_counter()
            model.fit(events, seed=0, progress=False, threads=count)
            times.append(time.perf_counter() - start)
        report(f"The default fit on two threads, {len(events)} events", *times[::-1], "one thread")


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
    for job in (posterior, classical, gradient, simulation, scaling, threads):
        if job.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            job()
