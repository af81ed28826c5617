"""`Mocha`'s scored integral against a far finer one, on fitted models. See benchmarks.py for DATA.

python inference/integral_error.py DATA
"""

import sys
import warnings

import neural_peers
import numpy as np
import torch
from benchmarks import timed_fit

import bayestpp as bt
from bayestpp.models.mocha.specified import specified_process
from bayestpp.numerics.mocha import passes

if __name__ == "__main__":
    warnings.simplefilter("ignore", bt.DataWarning)
    torch.set_num_threads(1)
    print("set     events  largest error of five seeds, in nats an event")
    for name in ("taxi", "taobao"):
        train, dev, _ = neural_peers.read_splits(sys.argv[1], name)
        fit, _ = timed_fit(bt.Mocha(baseline="constant"), train, steps=400, draws=1)
        draw = {
            key: fit.idata.posterior[key].values[0, 0] for key in ("baseline", "branching", "edge")
        }
        process = specified_process(fit.model, draw, dev, np.random.default_rng(0))
        timeline, memory, _, _, sampling = process.batch[:5]
        fine, *scored = (
            passes.linearise(process.dynamics, timeline, memory, own).integral.sum()
            for own in (sampling._replace(points=512), *[sampling] * 5)
        )
        print(
            f"{name:6}  {len(dev):6}  {abs(np.array(scored) - fine).max() / len(dev):.5f}",
            flush=True,
        )
