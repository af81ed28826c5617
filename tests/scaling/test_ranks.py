"""Data-parallel SVI, on two gloo ranks."""

import pickle
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scaling_problems import ENVIRONMENT, EVENTS, hawkes_gradient, mocha_gradient, reference

import bayestpp as bt
from bayestpp.inference import shares
from bayestpp.inference.ranks import Ranks

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")


def test_two_ranks_agree_with_one_process_and_with_each_other(tmp_path):
    """One test, since each of pytest's workers would start the ranks again."""
    gradients = {
        "hawkes gradient": hawkes_gradient(EVENTS, Ranks(), None),
        "amortized gradient": hawkes_gradient(EVENTS, Ranks(), "gaps"),
        "mocha gradient": mocha_gradient(EVENTS, Ranks()),
    }
    for name in ("amortized", "mocha"):  # Compiles for the ranks.
        reference(name).log_likelihood(EVENTS)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    place = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    script = Path(__file__).with_name("rank_script.py")
    subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *place, script, tmp_path],
        env=ENVIRONMENT | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        check=True,
        timeout=500,
    )
    ranks = [pickle.loads((tmp_path / rank).read_bytes()) for rank in "01"]
    for found, sequences in zip(ranks, (20, 40), strict=True):
        for name, parts in gradients.items():
            for part, expected in zip(found[name], parts, strict=True):
                size = np.abs(expected).max()
                assert size > 0
                np.testing.assert_allclose(part, expected, atol=1e-4 * size, err_msg=name)
        for name in ("amortized", "mocha"):
            own, leader = found[name], ranks[0][name]
            likely = own["edges"].query("probability > 0.5")
            assert likely[["source", "target"]].to_numpy().tolist() == [[0, 1]]
            assert likely["branching"].item() == pytest.approx(0.7, abs=0.25)
            for posterior in own["posteriors"]:  # The second was interrupted and resumed.
                np.testing.assert_equal(posterior, leader["posteriors"][0])
            assert (own["steps"], own["levels"][2], own["score"]) == (6, sequences, leader["score"])
        assert found["spells"] == [[True, False]] * 2
        assert "Rank 1 differs from rank 0, with other types" in found["refusal"]


def test_joined_shares_are_the_events_that_were_divided():
    frame = EVENTS.to_frame()
    risk = pd.DataFrame({"sequence": range(12), "type": 1, "start": 0.0, "end": np.arange(25, 37)})
    events = bt.Events.from_frame(frame, start=0, end=40, at_risk=risk)
    joined = shares._joined([events.take(part) for part in np.split(np.arange(12), [1, 7])])
    pd.testing.assert_frame_equal(joined.to_frame(), events.to_frame())
    np.testing.assert_equal(tuple(joined.intervals), tuple(events.intervals))
