"""How well `Mocha` recovers simulated DAGs whose edges switch on and off.

python inference/graph_recovery.py [--seeds 0 1 2] [--sequences 300] [--method svi] [--lags]

The defaults were chosen on seeds from 100 up.
"""

import argparse
import time

import numpy as np
import switching_graphs as graphs
from graph_scores import auroc, edge_matrices, precision_and_f1

import bayestpp as bt


def fitted(truth, rng, arguments):
    events = graphs.simulate(rng, truth, arguments.sequences)
    model = bt.Mocha(
        arguments.max_order, lags=arguments.lags, scorer=arguments.scorer, kernel=arguments.kernel
    )
    return model.fit(events, arguments.method, seed=0, progress=False)


def over_time(fit, truth, rng):
    """AUROC on new sequences: over all pairs, and among the true edges that switch."""
    times = np.arange(1.5, graphs.END, 3.0)
    probability = fit.graph(graphs.simulate(rng, truth, 30), at=times)["probability"].values
    is_open = np.broadcast_to(truth.open_at(times), probability.shape)
    pairs = ~np.eye(len(truth.edges), dtype=bool), truth.closed[..., 1] > 0
    return [auroc(probability[..., which].ravel(), is_open[..., which].ravel()) for which in pairs]


def delays(fit, truth):
    """The true edges' relative errors in delay, and whether each interval covers the truth."""
    table = (
        fit.edges()
        .set_index(["source", "target"])
        .loc[list(zip(*np.nonzero(truth.edges), strict=True))]
    )
    true = truth.delay[truth.edges]
    return abs(table["delay"] / true - 1), (table["delay_low"] <= true) & (
        true <= table["delay_high"]
    )


def recovery(arguments):
    print("seed  events     F1  AUROC over time (switching)  over 0.9: true/all  shortcuts  CPU s")
    for seed in arguments.seeds:
        rng, start = np.random.default_rng(seed), time.process_time()
        truth = graphs.draw_truth(rng, peaked=arguments.lags)
        fit = fitted(truth, rng, arguments)
        seconds, (probability, _), edges = (
            time.process_time() - start,
            edge_matrices(fit),
            truth.edges,
        )
        shortcuts = (edges @ edges) & ~edges
        sure, (every, switching) = probability > 0.9, over_time(fit, truth, rng)
        row = (
            f"{seed:4}  {len(fit.events):6}  {precision_and_f1(probability > 0.5, edges)[1]:.3f}  "
            f"{every:15.3f} ({switching:.3f})  {(sure & edges).sum():18}/{sure.sum()}  "
            f"{(probability[shortcuts] > 0.5).sum():6}/{shortcuts.sum()}  {seconds:5.0f}"
        )
        if arguments.lags:
            error, covered = delays(fit, truth)
            row += f"  delay error {error.mean():.1%}, covered {covered.sum()}/{len(covered)}"
        print(row, fit.convergence or "", flush=True)


def controls(arguments):
    """A bare chain with a strong second-order effect, and ten types with no edges at all."""
    print("seed  chain: A -> B, B -> C, A -> C  independent types: highest probability")
    for seed in arguments.seeds:
        rng = np.random.default_rng(seed)
        chain, none = graphs.draw_truth(rng, 3, 0), graphs.draw_truth(rng, 10, 0)
        chain.branching[:, 0, 1], chain.branching[:, 1, 2] = 0.7, [0.3, 0.9, 0.9]
        found, invented = (
            next(edge_matrices(fitted(truth, rng, arguments))) for truth in (chain, none)
        )
        print(
            f"{seed:4}  {found[0, 1]:13.2f} {found[1, 2]:7.2f} {found[0, 2]:7.2f}  "
            f"{invented.max():20.2f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--sequences", type=int, default=300)
    parser.add_argument("--method", default="svi")
    parser.add_argument("--max-order", type=int, default=2)
    parser.add_argument("--scorer", default="pairwise")
    parser.add_argument("--kernel", default="mixture")
    parser.add_argument("--lags", action="store_true")
    parser.add_argument(
        "--controls", action="store_true", help="run the chain and the null instead"
    )
    arguments = parser.parse_args()
    (controls if arguments.controls else recovery)(arguments)
