"""The time and peak memory of every public call, on freshly drawn problems. Linux only.

python inference/calls.py [--cases shared:mcmc ...] [--events 1e3 1e5 1e6] [--types 3 25 100]
                          [--calls fit edges ...] [--limit SECONDS] [--seed N] [--out FILE.csv]
python inference/calls.py --startup

A case is a model and an engine. The problems follow the reference one, with 3 edges for 3 types,
2 for each type up to 99, and 3 for each from 100. Every call first runs on a tiny problem, so that
it is compiled; --startup times that, the import and `bayestpp --help`. The call "command" is the
whole of `bayestpp fit` in a new process. The full grid takes days on two cores.
"""

import argparse
import gc
import itertools
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from reference import MAX_LAG, WINDOW, draw_truth, f1_score

import bayestpp as bt

MODELS = {
    "shared": (bt.DelayedHawkes(MAX_LAG), f"--max-lag {MAX_LAG}"),
    "sequence": (
        bt.DelayedHawkes(MAX_LAG, lags="sequence"),
        f"--max-lag {MAX_LAG} --lags sequence",
    ),
    "mocha": (bt.Mocha(), "--model mocha"),
}
CASES = [
    *(f"shared:{method}" for method in ("mcmc", "svi", "map", "nuts")),
    *(f"sequence:{method}" for method in ("mcmc", "svi", "amortized", "map")),
    *(f"mocha:{method}" for method in ("svi", "mcmc", "map")),
]


class Problem:
    """Simulated events in a file, and the calls that start from them."""

    def __init__(self, case, events, types, seed, folder):
        (self.name, self.method), self.folder = case.split(":"), folder
        rng, edges = np.random.default_rng(seed), 3 if types == 3 else (2 + (types >= 100)) * types
        self.graph = (rng.permutation(types * types) < edges).reshape(types, types)
        self.truth = truth = draw_truth(rng, types, 1, self.graph)
        if self.name != "shared":
            truth |= {"lag": 0.0} if self.name == "mocha" else {"lag_sd": 0.15 * truth["lag"]}
        self.source = MODELS["sequence" if self.name == "sequence" else "shared"][0]
        windows = events * 20 / len(self.source.simulate(truth, sequences=20, end=WINDOW, seed=rng))
        sequences = max(round(windows), 2)
        self.shape = {"sequences": sequences, "end": WINDOW * min(windows / sequences, 1)}
        self.events = self.simulate()
        self.model, self.flags = MODELS[self.name][0], MODELS[self.name][1].split()
        if self.method == "nuts":
            self.model = replace(self.model, graph=np.argwhere(self.graph).tolist())
            self.flags += [
                word for pair in self.model.graph for word in ("--edge", *map(str, pair))
            ]

    def simulate(self):
        return self.source.simulate(self.truth, **self.shape, seed=1)

    def write(self):
        self.events.to_frame().to_csv(self.folder / "events.csv", index=False)

    def read_events(self):
        return bt.read_events(self.folder / "events.csv", start=0, end=self.shape["end"])

    def fit(self, **options):
        return self.model.fit(self.events, self.method, seed=0, progress=False, **options)

    def command(self):
        return [
            *("-m", "bayestpp", "fit", self.folder / "events.csv", "--out", self.folder / "out"),
            *("--start", "0", "--end", str(self.shape["end"]), "--method", self.method, "--quiet"),
            *self.flags,
        ]


def drawn(plot):
    def call(fit, _folder):
        np.ravel(plot(fit))[0].figure.canvas.draw()
        plt.close("all")

    return call


def commonest(fit):
    return int(fit.events.counts.argmax())


def added(fit):
    return {"time": 0.9 * fit.events.duration.min(), "type": 0}


def some(fit):
    """A graph has a value for each pair, sequence and time, so it is read for a few sequences."""
    return fit.events.take(range(min(len(fit.events.sequences), 20)))


CALLS = {
    "repr": lambda fit, _: repr(fit),
    "edges": lambda fit, _: fit.edges(),
    "total_effects": lambda fit, _: fit.total_effects(),
    "kernels": lambda fit, _: fit.kernels(),
    "idata": lambda fit, _: fit.idata,
    "lags": lambda fit, _: fit.lags(),
    "lags, new": lambda fit, _: fit.lags(fit.events),
    "lag_densities": lambda fit, _: fit.lag_densities(some(fit)),
    "graph": lambda fit, _: fit.graph(some(fit)),
    "paths": lambda fit, _: fit.paths(commonest(fit)),
    "match_paths": lambda fit, _: fit.match_paths([[(commonest(fit) + 1) % 3, commonest(fit)]]),
    "intensity": lambda fit, _: fit.intensity(),
    "fit.simulate": lambda fit, _: fit.simulate(len(fit.events.sequences), end=WINDOW, seed=0),
    "log_likelihood": lambda fit, _: fit.log_likelihood(fit.events),
    "predict_next": lambda fit, _: fit.predict_next(),
    "predict_next, end": lambda fit, _: fit.predict_next(after="end"),
    "predict_next, type": lambda fit, _: fit.predict_next(type=commonest(fit)),
    "forecast": lambda fit, _: fit.forecast(None, 10),
    "futures": lambda fit, _: fit.futures(None, 10, paths=10),
    "what_if": lambda fit, _: fit.what_if(None, 10, add=added(fit)),
    "attribute": lambda fit, _: fit.attribute(),
    "root_causes": lambda fit, _: fit.root_causes(),
    "rates": lambda fit, _: fit.rates(),
    "residual_tests": lambda fit, _: fit.residual_tests(),
    "predictive_check": lambda fit, _: fit.predictive_check(),
    "plot_graph": drawn(lambda fit: fit.plot_graph()),
    "plot_matrix": drawn(lambda fit: fit.plot_matrix()),
    "plot_kernels": drawn(lambda fit: fit.plot_kernels()),
    "plot_rates": drawn(lambda fit: fit.plot_rates()),
    "plot_forecast": drawn(lambda fit: fit.plot_forecast(None, 10)),
    "report": lambda fit, folder: fit.report(folder / "report.html"),
    "save": lambda fit, folder: fit.save(folder / "fit.nc"),
    "load": lambda _, folder: bt.load(folder / "fit.nc"),
}
NOT_FOR = {"mocha": ("lags", "lags, new", "lag_densities"), "shared": ("lag_densities",)}
MOCHA_ONLY = ("intensity", "fit.simulate")


def _give_up(*_):
    raise TimeoutError("over the limit")


def measured(job, limit):
    """A job's result; and its wall time, CPU time and the process's peak memory meanwhile."""
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")
    wall, cpu, result, note = time.perf_counter(), time.process_time(), None, ""
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(limit)
    try:
        result = job()
    except (OSError, ValueError) as error:  # Out of time, or refused.
        note = str(error)
    signal.alarm(0)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return result, {"wall s": wall, "CPU s": cpu, "GB": peak_of("self"), "note": note}


def peak_of(process):
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) / 2**20 if found else 0.0


def measured_python(arguments, limit=0, **environment):
    """The same for a new process. Its rusage would count this one's memory, so that is polled."""
    wall, peak, quiet = time.perf_counter(), 0.0, subprocess.DEVNULL
    process = subprocess.Popen(
        [sys.executable, *arguments], stdout=quiet, stderr=quiet, env=os.environ | environment
    )
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak = max(peak, peak_of(process.pid))
        if limit and time.perf_counter() - wall > limit:
            process.kill()
        time.sleep(0.01)
    _, status, usage = ended
    process.returncode = status
    return {
        "wall s": time.perf_counter() - wall,
        "CPU s": usage.ru_utime + usage.ru_stime,
        "GB": peak,
        "note": "" if not status else "over the limit" if status == signal.SIGKILL else "failed",
    }


def time_calls(problem, calls, limit, **options):
    if {"read_events", "command"} & set(calls):
        problem.write()
    for call in ("simulate", "read_events"):
        if call in calls:
            yield call, measured(getattr(problem, call), limit)[1]
    fit, cost = measured(lambda: problem.fit(**options), limit)
    if fit:
        found = np.zeros_like(problem.graph)
        found[*fit.edges().query("probability > 0.5")[["source", "target"]].to_numpy(int).T] = True
        cost["note"] = f"F1 {f1_score(found, problem.graph):.3f}; {fit.convergence or ''}"
    yield "fit", cost
    skipped = NOT_FOR.get(problem.name, ()) + MOCHA_ONLY * (problem.name != "mocha")
    for call in [call for call in calls if fit and call in CALLS and call not in skipped]:
        yield call, measured(lambda call=call: CALLS[call](fit, problem.folder), limit)[1]
    if "command" in calls and not options:
        yield "command", measured_python(problem.command(), limit)


def time_startup(folder):
    problem = Problem("shared:mcmc", 1000, 3, 0, folder)
    problem.write()
    reading = f"bt.read_events({str(folder / 'events.csv')!r}, start=0, end={WINDOW})"
    fit = ["-c", f"import bayestpp as bt; bt.DelayedHawkes({MAX_LAG}).fit({reading}, seed=0)"]
    cache = {"NUMBA_CACHE_DIR": str(folder / "cache")}
    yield "bayestpp --help", measured_python(["-m", "bayestpp", "--help"])
    yield "import bayestpp", measured_python(["-c", "import bayestpp"])
    yield "import, with a model", measured_python(["-c", "from bayestpp import DelayedHawkes"])
    for name, job in (("a script that fits", fit), ("then the command", problem.command())):
        yield f"{name}, compiling", measured_python(job, **cache)
        yield f"{name}, compiled", measured_python(job, **cache)


def show(call, cost):
    figures = f"{cost['wall s']:8.2f} s{cost['CPU s']:9.2f} CPU s{cost['GB']:6.2f} GB"
    print(f"  {call:30}{figures}  {cost['note']}", flush=True)


def time_case(case, arguments, folder):
    warnings.simplefilter("ignore", bt.BayestppWarning)
    plt.switch_backend("Agg")
    brief = {"draws": 20, "warmup": 20} if case.endswith(("mcmc", "nuts")) else {}
    brief |= {"steps": 10} if case.startswith("mocha") or not brief else {}
    list(time_calls(Problem(case, 300, 3, 0, folder), arguments.calls, 0, **brief))
    for size, types in itertools.product(arguments.events, arguments.types):
        problem = Problem(case, size, types, arguments.seed, folder)
        print(f"{case}, {types} types, {len(problem.events):,} events", flush=True)
        cell = {"case": case, "types": types, "events": len(problem.events)}
        for call, cost in time_calls(problem, arguments.calls, arguments.limit):
            show(call, cost)
            if out := arguments.out:
                row = pd.DataFrame([cell | {"call": call} | cost])
                row.to_csv(out, mode="a", header=not out.exists(), index=False)


if __name__ == "__main__":
    every = ["simulate", "read_events", "fit", *CALLS, "command"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--events", nargs="+", type=float, default=[1e3, 1e5, 1e6])
    parser.add_argument("--types", nargs="+", type=int, default=[3, 25, 100])
    parser.add_argument("--calls", nargs="+", choices=every, default=every)
    parser.add_argument("--limit", type=int, default=0, help="seconds after which a call is left")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a CSV file to which the rows are added")
    parser.add_argument("--startup", action="store_true")
    given = parser.parse_args()
    # Each case has a process of its own, so that its memory is its own.
    with (
        tempfile.TemporaryDirectory() as place,
        ProcessPoolExecutor(1, max_tasks_per_child=1) as pool,
    ):
        for name, spent in time_startup(Path(place)) if given.startup else ():
            show(name, spent)
        for name in () if given.startup else given.cases:
            pool.submit(time_case, name, given, Path(place)).result()
