"""Small fits for every engine, shared by the tests and the processes that they start."""

import os
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pyro
import pyro.distributions as dist
import torch

import bayestpp as bt
from bayestpp.inference import shares
from bayestpp.inference.mocha.training import Trainer
from bayestpp.inference.run import Run
from bayestpp.inference.variational.shared_guide import SharedGuide
from bayestpp.inference.variational.training import Training

_PATHS = Path(__file__).parent, Path(bt.__file__).parent.parent
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, _PATHS))}
TRUTH = {"baseline": 0.2, "branching": [[0, 0.7], [0, 0]], "decay": 3, "lag": 1.5, "lag_sd": 0.3}
EVENTS = bt.DelayedHawkes(4, lags="sequence").simulate(TRUTH, sequences=12, end=25, seed=0)
LARGER = bt.DelayedHawkes(4, lags="sequence").simulate(TRUTH, sequences=60, end=25, seed=1)
_CHAINS = {"chains": 2, "warmup": 30, "draws": 20}
_FIXED = {"lag": dist.Delta(torch.tensor(1.5)), "onset_share": dist.Delta(torch.tensor(0.4))}
FITS = {
    "mcmc": (bt.DelayedHawkes(4), {"method": "mcmc", **_CHAINS}),
    "mcmc by sequence": (
        bt.DelayedHawkes(4, lags="sequence", periodic={5.0: 4}),
        {"method": "mcmc", **_CHAINS},
    ),
    "nuts": (
        bt.DelayedHawkes(4, graph=[(0, 1)], baseline="constant", priors=_FIXED),
        {"method": "nuts", "chains": 1, "warmup": 21, "draws": 6},
    ),
    "svi": (bt.DelayedHawkes(4), {"method": "svi", "steps": 20, "batch_size": 5, "draws": 10}),
    "amortized": (
        bt.DelayedHawkes(4, lags="sequence"),
        {"method": "amortized", "steps": 20, "batch_size": 5, "draws": 10},
    ),
    "mocha": (
        bt.Mocha(lags=True, max_lag=4),
        {"method": "svi", "steps": 30, "batch_size": 60, "draws": 10, "valid": EVENTS.take([0])},
    ),
    "mocha mcmc": (bt.Mocha(), {"method": "mcmc", "steps": 10, **_CHAINS}),
}


def fit(name, events=EVENTS, **options):
    model, usual = FITS[name]
    return model.fit(events, **{"seed": 0, "progress": False} | usual | options)


reference = cache(fit)


def assert_same(found, expected):
    for group in ("posterior", "by_sequence", "sample_stats"):
        np.testing.assert_equal(getattr(found._draws, group), getattr(expected._draws, group))
    np.testing.assert_equal(found._draws.kept, expected._draws.kept)
    np.testing.assert_equal(found.losses, expected.losses)


def _flat(tensors):
    return np.concatenate([part.detach().numpy().ravel() for part in tensors])


def hawkes_gradient(events, ranks, encoder):
    """The gradient on all the sequences, with the noise of each one's own lags held."""
    lags = "sequence" if encoder else "shared"
    model = bt.DelayedHawkes(4, lags=lags, baseline="constant")
    options = {"encoder": encoder, "refine": False, "batch_size": 100}
    with torch.random.fork_rng(devices=[]), pyro.get_param_store().scope():
        torch.manual_seed(0)
        if ranks.size == 1:
            guide = bt.HawkesGuide(model, events, seed=0, **options)
        else:
            guide = SharedGuide(model, events, Run(0, ranks=ranks), **options)
        training = Training(guide, events, ranks, 1.0, 0, 1, None)
        with mock.patch("torch.rand", lambda *size, **kind: torch.zeros(*size, **kind) + 0.4):
            training.loss_and_grads(guide.program, guide, events)
    return [
        _flat(torch.zeros_like(x) if x.grad is None else x.grad for x in module.parameters())
        for module in filter(None, (guide.population, guide.lags))
    ]


def mocha_gradient(events, ranks):
    """The gradient on all the sequences, and the chain's terms. Static weights leave no noise."""
    pooled = shares.pool(ranks, events)
    model = ranks.lead(lambda: bt.Mocha(dynamic=False).resolve(pooled))
    trainer = Trainer(model, events, np.random.default_rng(0), False, "cpu", ranks)
    trainer.linearise(1)
    rate, mass = ranks.lead(lambda: trainer.whole.chain.given[:2])
    trainer.rng, pieces = np.random.default_rng(1), len(trainer.timeline.piece_events) - 1
    loss, gradient, slopes, _ = trainer.gradients(np.arange(pieces), 1.0)
    return [loss, _flat([gradient]), _flat(slopes), rate, mass]
