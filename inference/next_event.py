"""Next-event RMSE and accuracy: the delayed Hawkes paper's Table 2, and Mocha on the benchmarks.

python inference/next_event.py [--seed 0] [--peers THP RMTPP] [--budget 60]
python inference/next_event.py --data DATA [--sets taxi taobao]

Every model predicts the mean wait given an event within the same horizon, and is scored on the
events that came within it. DATA is as for benchmarks.py.
"""

import argparse
import warnings

import neural_peers
import torch
from reference import MAX_LAG, new_patients, reference_problem, show
from truths import true_fit

import bayestpp as bt

HORIZON = 15.0


def delayed(arguments):
    truth, events = reference_problem("large", arguments.seed, lag_spread=0.15)
    del truth["sequence_lag"]
    test, dev = (new_patients(truth, arguments.seed + offset, 200)[0] for offset in (0, 1000))
    options = {"seed": 0, "progress": False}
    models = {
        "true model": true_fit(truth, events, max_lag=MAX_LAG),
        "DelayedHawkes": bt.DelayedHawkes(MAX_LAG, lags="sequence").fit(events, "svi", **options),
        "lag-free Hawkes": bt.DelayedHawkes(MAX_LAG, lags="none").fit(events, "map", **options),
    }
    for peer in arguments.peers:
        models[peer] = neural_peers.train(peer, events, dev, arguments.budget)
    # As in the paper, two types are also predicted on their own: those that are most often effects.
    chosen = (events.counts @ truth["branching"] / events.counts).argsort()[-2:].tolist()
    rows = []
    for name, model in models.items():
        scores = model.score_next(test, horizon=HORIZON)
        row = {"model": name, "rmse": scores["rmse"], "accuracy": scores["accuracy"]}
        for kind in chosen:
            row[f"type {kind}"] = model.score_next(test, horizon=HORIZON, type=kind)["rmse"]
        rows.append(row)
    show(rows)


def benchmark(name, arguments):
    train, dev, test = neural_peers.read_splits(arguments.data, name)
    horizon = train.to_frame().groupby("sequence")["time"].diff().max()
    models = {"Mocha": bt.Mocha().fit(train, seed=0, progress=False)}
    for peer in arguments.peers:
        models[peer] = neural_peers.train(peer, train, dev, arguments.budget)
    show(
        {"set": name, "model": label, **model.score_next(test, horizon=horizon)}
        for label, model in models.items()
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data")
    parser.add_argument("--sets", nargs="+", default=list(neural_peers.SETS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", nargs="*", default=["THP", "RMTPP"])
    parser.add_argument("--budget", type=float, default=60, help="CPU seconds for each peer")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bt.DataWarning)  # The benchmarks' windows end at an event.
    torch.set_num_threads(1)
    for name in arguments.sets if arguments.data else ():
        benchmark(name, arguments)
    if not arguments.data:
        delayed(arguments)
