"""Chains on other workers give the draws of one process."""

import multiprocessing
import os
import pickle
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scaling_problems import EVENTS, FITS, assert_same, fit, reference

import bayestpp as bt
from bayestpp.inference import crew, mcmc

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("name", ["mcmc", "mcmc by sequence", "nuts", "mocha mcmc"])
def test_the_draws_do_not_depend_on_the_executor(name):
    with ThreadPoolExecutor(2) as pool:
        assert_same(fit(name, executor=pool), reference(name))


def test_shifted_lags_survive_a_transfer_after_every_sweep(monkeypatch):
    monkeypatch.setattr(crew, "_TASK", 0.0)
    monkeypatch.setattr(crew, "_WORK_PER_TRANSFER", 0)
    events = replace(EVENTS, covariates=pd.DataFrame({"arm": ["a", "b"] * 6}))
    model, options = bt.DelayedHawkes(4, lag_by="arm"), FITS["mcmc"][1] | {"progress": False}
    with ThreadPoolExecutor(1) as pool:
        there = model.fit(events, seed=0, executor=pool, **options)
    assert_same(there, model.fit(events, seed=0, **options))


@pytest.mark.parametrize("lags", ["shared", "sequence"])
@pytest.mark.parametrize("resolution", [0, 0.25])
def test_a_chain_travels_without_its_buffers_and_rebuilds_them_exactly(lags, resolution):
    truth = {"baseline": 0.3, "branching": 0.3, "decay": 2.0, "lag": [[0.1, 1.0], [2.0, 0.4]]}
    events = bt.DelayedHawkes().simulate(truth, sequences=20, end=30, seed=0, resolution=resolution)
    model = bt.DelayedHawkes(3, lags=lags).resolve(events)
    (recorder,) = mcmc.start_chains(model, events, np.random.SeedSequence(0), 1)
    mcmc.warm_up([recorder], 40)
    recorder.run(10)
    here, there = recorder.chain, pickle.loads(pickle.dumps(recorder.chain))
    assert here.state.edge.any()
    assert not there.state.excitation.any()
    there.rebuild()
    np.testing.assert_array_equal(there.state.background, here.state.background)
    for source, target in np.argwhere(here.state.edge):
        rows = source, slice(*here.streams.effect_offsets[target, [0, -1]])
        np.testing.assert_array_equal(there.state.excitation[rows], here.state.excitation[rows])


def test_a_process_pool_gives_the_same_draws():
    expected = reference("mocha mcmc")  # Compiles for the worker.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same(fit("mocha mcmc", executor=pool), expected)


def test_dask_gives_the_same_draws_though_a_worker_is_killed_in_mid_task(tmp_path):
    expected, mark = reference("mcmc"), tmp_path / "killed"

    def fatal(function, task):
        result = function(task)
        if not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        executor, tasks = client.get_executor(), []
        submit = executor.submit

        def sabotaged(*call):
            tasks.append(call)
            return submit(fatal, *call) if len(tasks) == 5 else submit(*call)

        executor.submit = sabotaged
        assert_same(fit("mcmc", executor=executor), expected)
    assert mark.exists()


def test_chains_keep_no_history_once_they_will_not_be_tuned(monkeypatch):
    lengths, finish = [], mcmc.finish

    def spy(model, events, recorders, *rest):
        lengths.extend(len(recorder.chain.history) for recorder in recorders)
        return finish(model, events, recorders, *rest)

    monkeypatch.setattr(mcmc, "finish", spy)
    fit("mcmc")
    assert lengths == [0, 0]
