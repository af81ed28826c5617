"""MOCHA and the amortized encoder on a GPU, beside the CPU in the same run.

python inference/gpu.py [--types 10 25] [--batches 1536 12288] [--steps 100]
"""

import argparse
import itertools
import time
import warnings

import numpy as np
import torch
from calls import MODELS, problem
from reference import show

import bayestpp as bt


def compare(name, method, events, **options):
    """Wall seconds on each device, and how far their losses and edges differ."""
    row, fits = {}, []
    for device in ("cpu", "cuda"):
        start = time.perf_counter()
        fits.append(
            MODELS[name].fit(events, method, seed=0, progress=False, device=device, **options)
        )
        row[f"{device} s"] = time.perf_counter() - start
    first, second = (fit.losses[:5] for fit in fits)
    found = [
        set(map(tuple, fit.edges().query("probability > 0.5")[["source", "target"]].values))
        for fit in fits
    ]
    differences = {"first losses differ": np.abs(second / first - 1).max()}
    return row | differences | {"edges": len(found[0]), "edges differ": len(found[0] ^ found[1])}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--types", nargs="+", type=int, default=[10, 25])
    parser.add_argument("--batches", nargs="+", type=int, default=[1536, 12288])
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bt.ConvergenceWarning)
    torch.set_num_threads(2)
    print(torch.cuda.get_device_name(), "beside two CPU threads")
    for name, method in (("mocha", "svi"), ("sequence", "amortized")):  # Compiles both.
        compare(name, method, problem(name, 4, 3, 0), steps=10)
    for types, batch in itertools.product(arguments.types, arguments.batches):
        events = problem("mocha", 4000 // types, types, 0)
        row = compare("mocha", "svi", events, steps=arguments.steps, batch_size=batch, draws=50)
        show([{"model": "Mocha", "events": len(events), "types": types, "batch": batch, **row}])
    events = problem("sequence", 400, 10, 0)
    row = compare("sequence", "amortized", events, steps=arguments.steps, draws=50)
    show([{"model": "encoder", "events": len(events), **row}])
