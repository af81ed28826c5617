"""Fits that are interrupted or killed, and resumed."""

import itertools
import os
import signal
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
from scaling_problems import ENVIRONMENT, EVENTS, FITS, assert_same, fit, reference

import bayestpp as bt
from bayestpp import cli
from bayestpp.inference import crew, interrupts, mcmc, run, starts
from bayestpp.inference.checkpoint import Checkpoint
from bayestpp.inference.storage import checksum

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A test run that a shell starts in the background ignores the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def press_at(monkeypatch):
    """Sets Ctrl-C to be pressed at a fit's nth pause. There is one after every sweep or step."""
    monkeypatch.setattr(crew, "_TURN", 0.0)
    monkeypatch.setattr(os, "cpu_count", lambda: 1)
    monkeypatch.setattr(interrupts, "_GRACE", 600.0)
    pause = run.Run.pause

    def press(nth):
        count = itertools.count(1)

        def counted(self):
            if next(count) == nth:
                signal.raise_signal(signal.SIGINT)
            pause(self)

        monkeypatch.setattr(run.Run, "pause", counted)

    return press


@pytest.mark.parametrize(
    ("name", "early", "later", "draws"),
    [
        ("mcmc", 25, 49, 7),
        ("mcmc by sequence", 41, 33, 7),
        ("nuts", 40 + 12, 40 + 12, 3),
        ("mocha mcmc", 4, 6 + 60 + 15, 7),
    ],
)
def test_chains_stop_at_ctrl_c_and_resume_to_the_same_draws(
    name, early, later, draws, press_at, tmp_path
):
    whole, path = reference(name), tmp_path / "fit"
    press_at(early)
    with pytest.raises(KeyboardInterrupt):
        fit(name, checkpoint=path)
    press_at(later)
    with pytest.warns(bt.InterruptWarning, match=f"{draws} draws from each"):
        part = fit(name, checkpoint=path)
    for variable, values in part._draws.posterior.items():
        np.testing.assert_array_equal(values, whole._draws.posterior[variable][:, :draws])
    assert len(part.edges())
    press_at(0)
    assert_same(fit(name, checkpoint=path), whole)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("name", ["svi", "amortized", "mocha"])
def test_training_stops_at_ctrl_c_and_resumes_to_the_same_result(name, press_at, tmp_path):
    whole, path = reference(name), tmp_path / "fit"
    for steps in (7, 14):
        press_at(7)
        with pytest.warns(bt.InterruptWarning, match=f"after {steps} steps"):
            part = fit(name, checkpoint=path)
        np.testing.assert_array_equal(part.losses, whole.losses[:steps])
    assert len(part.edges()) == 4
    assert part._draws.posterior["baseline"].std(axis=1).min() > 0
    part.save(tmp_path / "part.nc", log_likelihood=False)
    press_at(0)
    assert_same(fit(name, checkpoint=path), whole)


def test_a_run_to_convergence_resumes_after_it_was_retuned(press_at, tmp_path, monkeypatch):
    for name, value in {"_TRIAL_DRAWS": 10, "MOST_DRAWS": 50, "_POOR_EFFICIENCY": 9}.items():
        monkeypatch.setattr(mcmc, name, value)
    options = {"draws": None, "checkpoint": tmp_path / "fit"}
    whole = fit("mcmc", draws=None)
    press_at(2 * (30 + 10) + 1)
    with pytest.warns(bt.InterruptWarning, match="10 draws"):  # Those from before the retuning.
        fit("mcmc", **options)
    press_at(0)
    assert_same(fit("mcmc", **options), whole)


def test_a_fit_that_is_killed_in_mid_write_resumes(tmp_path):
    script = """
import itertools, os, signal, sys
from scaling_problems import fit
from bayestpp.inference import crew, run
from bayestpp.inference.storage import checksum
crew._TURN = run._LEAST_SECONDS = run._WORK_PER_WRITE = 0
count, seal = itertools.count(), checksum.seal
checksum.seal = lambda path: seal(path) if next(count) < 35 else os.kill(os.getpid(), 9)
fit("mcmc", checkpoint=sys.argv[1], threads=1, seed=None)
"""
    reference("mcmc")  # Compiles for the child.
    path = tmp_path / "fit"
    child = subprocess.run([sys.executable, "-c", script, path], env=ENVIRONMENT, timeout=300)
    assert child.returncode == -signal.SIGKILL
    entropy = int(path.read_bytes().split(b'"tree": ["tuple", ')[1].split(b",")[0])
    assert_same(fit("mcmc", checkpoint=path, seed=None), fit("mcmc", seed=entropy))


def test_ctrl_c_does_not_wait_for_a_step_that_goes_on(monkeypatch):
    released, ended = threading.Event(), threading.Event()

    def endless(*_):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(60)
        ended.set()

    monkeypatch.setattr(interrupts, "_GRACE", 0.05)
    for owner, name in ((starts, "start"), (mcmc.Recorder, "run"), (mcmc, "tune")):
        with monkeypatch.context() as patch:
            patch.setattr(
                owner, name, endless if name != "tune" else lambda *_, **__: _spin(endless)
            )
            with pytest.raises(KeyboardInterrupt):
                fit("mcmc", chains=1)
        assert not ended.is_set()
    released.set()


def _spin(task):
    """Keep the main thread busy for as long as a task runs."""
    thread = threading.Thread(target=task)
    thread.start()
    while thread.is_alive():
        thread.join(0.01)


def test_a_checkpoint_from_another_fit_is_refused_with_the_reason(tmp_path, monkeypatch):
    path, (model, options) = tmp_path / "fit", FITS["mcmc"]
    fit("mcmc", checkpoint=path)
    for change, reason in [
        ({"seed": 1}, "seed=0, not 1"),
        ({"draws": 21}, "draws=20, not 21"),
        ({"events": replace(EVENTS, time=EVENTS.time * 0.999)}, "other data"),
    ]:
        with pytest.raises(ValueError, match=f"another fit, with {reason}\\."):
            fit("mcmc", checkpoint=path, **change)
    with pytest.raises(ValueError, match="with other forbid"):
        replace(model, forbid=[(1, 0)]).fit(EVENTS, seed=0, checkpoint=path, **options)
    with pytest.raises(ValueError, match="with method='mcmc', not 'svi'\\."):
        fit("svi", checkpoint=path)
    fit("mcmc", checkpoint=path, threads=1, chains=np.int64(2))
    written = path.read_bytes()
    monkeypatch.setitem(vars(bt), "__version__", "99")
    with pytest.raises(ValueError, match=r"bayestpp version='.*', not '99'"):
        fit("mcmc", checkpoint=path)
    assert path.read_bytes() == written


def test_other_files_are_left_alone_and_none_is_run(tmp_path):
    path = tmp_path / "fit"
    for contents in (b"", b"sequence,time\n"):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="is not a checkpoint"):
            fit("mcmc", checkpoint=path)
        with pytest.raises(ValueError, match="is not a checkpoint"):
            Checkpoint(path, {}).write(1)
        assert path.read_bytes() == contents
    path.unlink()
    Checkpoint(path, {}).write(np.zeros(9))
    whole = path.read_bytes()
    path.write_bytes(whole[:-90])
    with pytest.raises(ValueError, match="damaged or truncated"):
        Checkpoint(path, {}).read()
    with path.open("wb") as file:
        file.write(whole[: whole.index(b"\x93NUMPY")])
        np.save(file, np.array([{}], dtype=object))
    checksum.seal(path)
    with pytest.raises(ValueError, match="allow_pickle=False"):
        Checkpoint(path, {}).read()


@pytest.mark.parametrize(
    ("method", "options", "error", "message"),
    [
        ("map", {"checkpoint": "fit"}, ValueError, "For checkpoint=, use method='mcmc' or"),
        ("mcmc", {"checkpoint": 3}, ValueError, "checkpoint must be a path"),
        ("mcmc", {"checkpoint": "no/such/fit"}, FileNotFoundError, "no folder"),
        ("mcmc", {"executor": 4}, ValueError, "executor must be a concurrent"),
        ("mcmc", {"distributed": True}, ValueError, "use method='svi' or 'amortized'"),
        ("svi", {"distributed": True}, ValueError, "Start the script with torchrun"),
    ],
)
def test_bad_options_are_refused(method, options, error, message, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RANK", raising=False)
    with pytest.raises(error, match=message):
        bt.DelayedHawkes(4).fit(EVENTS, method, **options)


def test_the_command_passes_its_checkpoint_on(tmp_path, capsys):
    table = tmp_path / "events.csv"
    EVENTS.to_frame().to_csv(table, index=False)
    assert cli.main(["fit", str(table), "--out", str(tmp_path), "--checkpoint", str(table)]) == 2
    assert "is not a checkpoint" in capsys.readouterr().err
