"""The MOCHA paper's Table II, and its literal scorer and kernel. See benchmarks.py for DATA.

python inference/ablation.py DATA [--sets taxi] [--variants dynamic] [--steps 600]
"""

import argparse
import warnings

import neural_peers
import torch
from benchmarks import nll, timed_fit

import bayestpp as bt

STATIC = {"dynamic": False, "baseline": "constant"}
VARIANTS = {
    "hawkes": lambda types: bt.Mocha(1, graph=[(own, own) for own in types], **STATIC),
    "multivariate": lambda _: bt.Mocha(1, **STATIC),
    "multi-order": lambda _: bt.Mocha(2, **STATIC),
    "dynamic": lambda _: bt.Mocha(2, baseline="constant"),
    "gat": lambda _: bt.Mocha(2, baseline="constant", scorer="gat"),
    "gat+paper-kernel": lambda _: bt.Mocha(2, baseline="constant", scorer="gat", kernel="paper"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument(
        "--sets", nargs="+", choices=neural_peers.SETS, default=list(neural_peers.SETS)
    )
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--steps", type=int, default=500, help="the same for every variant")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bt.DataWarning)
    torch.set_num_threads(1)
    print("set           variant             test  CPU s")
    for name in arguments.sets:
        train, _, test = neural_peers.read_splits(arguments.data, name)
        for variant in arguments.variants:
            fit, seconds = timed_fit(
                VARIANTS[variant](train.types), train, steps=arguments.steps, draws=50
            )
            print(f"{name:14}{variant:17}{nll(fit, test):7.3f}{seconds:7.0f}", flush=True)
