"""What each of two ranks runs under torchrun. It leaves its findings in the given folder."""

import itertools
import pickle
import signal
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from doc_blocks import UNDER_TORCHRUN, blocks
from scaling_problems import EVENTS, LARGER, fit, hawkes_gradient, mocha_gradient

import bayestpp as bt
from bayestpp.inference import shares
from bayestpp.inference.ranks import Ranks
from bayestpp.inference.run import Run

warnings.simplefilter("ignore", bt.ConvergenceWarning)
torch.set_num_threads(1)
folder, ranks = Path(sys.argv[1]), Ranks(distributed=True)


def share(events):
    """Unequal shares, which a mean of the ranks' means would weigh wrongly."""
    count = len(events.sequences)
    return events.take(np.split(np.arange(count), [count // 3])[ranks.rank])


def interrupted(name, **options):
    """Rank 1 alone gets Ctrl-C, after its sixth step."""
    count, pause = itertools.count(1), Run.pause

    def counted(self):
        if next(count) == 6 and ranks.rank:
            signal.raise_signal(signal.SIGINT)
        pause(self)

    Run.pause = counted
    try:
        return fit(name, **options)
    finally:
        Run.pause = pause


found = {
    "hawkes gradient": hawkes_gradient(share(EVENTS), ranks, None),
    "amortized gradient": hawkes_gradient(share(EVENTS), ranks, "gaps"),
    "mocha gradient": mocha_gradient(share(EVENTS), ranks),
}
for name in ("amortized", "mocha"):
    options = {"events": share(LARGER), "distributed": True, "steps": 40, "draws": 50}
    options["batch_size"] = 400 if name == "mocha" else 20
    whole = fit(name, **options)
    part = interrupted(name, checkpoint=folder / name, **options)
    resumed = fit(name, checkpoint=folder / name, **options)
    found[name] = {
        "edges": whole.edges(),
        "posteriors": [whole._draws.posterior, resumed._draws.posterior],
        "levels": whole._draws.by_sequence["level"].shape,
        "steps": len(part.losses),
        "score": whole.log_likelihood(EVENTS)["log_likelihood"].sum(),
    }
own = np.array([True, False]) if ranks.rank else np.array([False, False])
risky = replace(share(EVENTS), risk=share(EVENTS).intervals, at_ends=own, ends_spell=own)
common = shares.with_common_spells(ranks, risky)
found["spells"] = [common.at_ends.tolist(), common.ends_spell.tolist()]
try:
    fit("svi", replace(EVENTS, types=("a", "b")) if ranks.rank else EVENTS, distributed=True)
except ValueError as error:
    found["refusal"] = str(error)
(example,) = (code for _, code in blocks("docs/scaling.md") if UNDER_TORCHRUN in code)
exec(example, {})
(folder / str(ranks.rank)).write_bytes(pickle.dumps(found))
