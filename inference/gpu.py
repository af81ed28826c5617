"""`Mocha` and the encoder on a GPU, beside the CPU: wall time, and whether the answers agree.

python inference/gpu.py [mocha] [encoder] [--devices cpu cuda] [--batch-sizes 1536 16384]
"""

import argparse
import itertools
import time
import warnings

import numpy as np
import reference
import switching_graphs as graphs
import torch
from graph_scores import edge_matrices

import bayestpp as bt

QUIET = {"seed": 0, "progress": False}


def timed(job, *arguments, **options):
    start = time.perf_counter()
    result = job(*arguments, **options)
    return time.perf_counter() - start, result


def mocha(device, given):
    """The score is in nats an event, on new sequences."""
    rng = np.random.default_rng(given.seed)
    tiny = graphs.simulate(rng, graphs.draw_truth(rng), 10)
    bt.Mocha().fit(tiny, steps=10, draws=10, device=device, **QUIET)
    for types, sequences in ((10, 2000), (40, 500)):
        truth = graphs.draw_truth(rng, types, 3 * types // 2)
        events, new = (graphs.simulate(rng, truth, count) for count in (sequences, 200))
        for size in given.batch_sizes:
            seconds, fit = timed(bt.Mocha().fit, events, batch_size=size, device=device, **QUIET)
            score = fit.log_likelihood(new)["log_likelihood"].sum() / len(new)
            f1 = reference.f1_score(next(edge_matrices(fit)) > 0.5, truth.edges)
            print(
                f"{device}, Mocha, {types} types, {len(events):,} events, batches of {size}: "
                f"{seconds:.1f} s, {len(fit.losses)} steps, F1 {f1:.3f}, score {score:.4f}",
                flush=True,
            )


def encoder(device, given):
    options = {"device": device, **QUIET}
    truth, tiny = reference.reference_problem(5, given.seed, 0.15)
    model = reference.paper_model(truth)
    model.fit(tiny, "amortized", steps=3, draws=5, **options).lags(tiny, exact=False)
    events = reference.reference_problem("large", given.seed, 0.15)[1]
    new, lags = reference.new_patients(truth, given.seed, 4000)
    for refine in (True, False):
        seconds, fit = timed(model.fit, events, "amortized", refine=refine, steps=150, **options)
        reading, table = timed(fit.lags, new, exact=False)
        print(
            f"{device}, encoder, refine={refine}, {len(events):,} events: {seconds:.1f} s; "
            f"the lags of {len(new):,} new events: {reading:.1f} s, "
            f"RMSE {reference.lag_scores(table, lags)[0]:.4f}",
            flush=True,
        )


if __name__ == "__main__":
    jobs = {"mocha": mocha, "encoder": encoder}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", choices=jobs)
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda"])
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[1536, 16384])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    warnings.simplefilter("ignore", bt.ConvergenceWarning)
    torch.set_num_threads(given.threads)
    if "cuda" in given.devices:
        print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for name, device in itertools.product(given.jobs or jobs, given.devices):
        jobs[name](device, given)
