"""The MOCHA paper's Table I on the sets at hand, beside easy-tpp, and the speed of both.

python inference/benchmarks.py DATA [--sets taxi taobao] [--peers NHP THP] [--budget 200]

DATA has a folder for each set, with train, dev and test.csv.gz in the columns sequence, time, type.
Scores are negative log-likelihoods in nats an event. Everything runs on one thread.
"""

import argparse
import time
import warnings

import neural_peers
import torch

import bayestpp as bt
from bayestpp.inference.mocha.schedule import BATCH_SIZE


def nll(fit, events):
    total = fit.log_likelihood(events).sum()
    return -total["log_likelihood"] / total["events"]


def timed_fit(model, events, **options):
    """A fit, and the CPU seconds of the whole call."""
    start = time.process_time()
    fit = model.fit(events, seed=0, progress=False, **options)
    return fit, time.process_time() - start


def time_to_reach(goal, train, dev, most_steps):
    """The CPU seconds of the shortest fit, doubling from 50 steps, whose dev score is as good."""
    steps = 50
    while steps < most_steps:
        fit, seconds = timed_fit(bt.Mocha(), train, steps=steps, draws=50)
        if nll(fit, dev) <= goal:
            return seconds
        steps *= 2
    return float("inf")


def row(name, model, dev, test, events_per_second, seconds, remark=""):
    print(
        f"{name:14}{model:15}{dev:7.3f}{test:8.3f}{events_per_second:10,.0f}{seconds:7.0f}  "
        f"{remark}",
        flush=True,
    )


def compare(name, arguments):

    train, dev, test = neural_peers.read_splits(arguments.data, name)
    if not arguments.peers_only:
        fit, seconds = timed_fit(bt.Mocha(acyclicity=arguments.acyclicity), train)
        own, batches = nll(fit, dev), round(len(train) / BATCH_SIZE)
        row(
            name,
            "Mocha",
            own,
            nll(fit, test),
            len(fit.losses) / batches * train.counts.sum() / seconds,
            seconds,
        )
    for peer in arguments.peers:
        trained = neural_peers.train(peer, train, dev, arguments.budget)
        score, remark = trained.nll(dev), "" if trained.stopped else "cut off by the budget. "
        if peer == "NHP" and not arguments.peers_only:
            reached = (
                time_to_reach(score, train, dev, len(fit.losses)) if own <= score else float("inf")
            )
            reached = min(reached, seconds) if own <= score else reached
            remark += f"Mocha reaches this dev score in {reached:.0f} s."
        row(
            name, peer, score, trained.nll(test), trained.events_per_second, trained.seconds, remark
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument(
        "--sets", nargs="+", choices=neural_peers.SETS, default=list(neural_peers.SETS)
    )
    parser.add_argument("--peers", nargs="*", default=["NHP", "RMTPP", "THP", "IntensityFree"])
    parser.add_argument("--budget", type=float, default=200, help="CPU seconds for each peer")
    parser.add_argument("--acyclicity", type=float, default=bt.Mocha().acyclicity)
    parser.add_argument("--peers-only", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bt.DataWarning)  # The benchmarks' windows end at an event.
    torch.set_num_threads(1)
    warm = bt.Mocha().simulate(
        {"baseline": 1, "branching": 0.3, "decay": 1}, sequences=3, end=20, seed=0
    )
    nll(timed_fit(bt.Mocha(), warm, steps=10)[0], warm)  # Compiles, and imports what torch defers.
    print("set           model              dev    test  events/s  CPU s")
    for name in arguments.sets:
        compare(name, arguments)
