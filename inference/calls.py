"""The time and peak memory of every call on a fit, on freshly drawn problems. Linux only.

python inference/calls.py [--cases shared:mcmc sequence:svi mocha:svi] [--sequences 200 2000]

The problems are the reference one, with about 12 events for each type and sequence. Each call first
runs on a tiny fit, so that it is compiled.
"""

import argparse
import gc
import itertools
import re
import tempfile
import time
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from reference import MAX_LAG, WINDOW, draw_truth

import bayestpp as bt

MODELS = {
    "shared": bt.DelayedHawkes(MAX_LAG),
    "sequence": bt.DelayedHawkes(MAX_LAG, lags="sequence"),
    "mocha": bt.Mocha(),
}
ADDED = {"time": WINDOW - 2, "type": 0}


def plot_all(fit, _folder):
    for plot in (fit.plot_graph, fit.plot_matrix, fit.plot_kernels, fit.plot_rates):
        plot()
    plt.close("all")


CALLS = {
    "edges": lambda fit, _: fit.edges(),
    "log_likelihood": lambda fit, _: fit.log_likelihood(fit.events),
    "predict_next": lambda fit, _: fit.predict_next(),
    "predict_next, end": lambda fit, _: fit.predict_next(after="end"),
    "predict_next, type": lambda fit, _: fit.predict_next(type=int(fit.events.counts.argmax())),
    "forecast": lambda fit, _: fit.forecast(None, 10),
    "what_if": lambda fit, _: fit.what_if(None, 10, add=ADDED),
    "attribute": lambda fit, _: fit.attribute(),
    "root_causes": lambda fit, _: fit.root_causes(),
    "rates": lambda fit, _: fit.rates(),
    "residual_tests": lambda fit, _: fit.residual_tests(),
    "predictive_check": lambda fit, _: fit.predictive_check(),
    "four plots": plot_all,
    "report": lambda fit, folder: fit.report(folder / "report.html"),
    "save": lambda fit, folder: fit.save(folder / "fit.nc"),
    "load": lambda _, folder: bt.load(folder / "fit.nc"),
}


def problem(name, sequences, types, seed):
    rng = np.random.default_rng(seed)
    truth = draw_truth(rng, types, 2 * types if types > 3 else 3)
    truth |= {"sequence": {"lag_sd": 0.15 * truth["lag"]}, "mocha": {"lag": 0.0}}.get(name, {})
    source = MODELS["sequence" if name == "sequence" else "shared"]
    return source.simulate(truth, sequences=sequences, end=WINDOW, seed=rng)


def measured(job, *arguments, **keywords):
    """A job's result; and its wall time, CPU time and the process's peak memory meanwhile."""
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")
    wall, cpu = time.perf_counter(), time.process_time()
    result = job(*arguments, **keywords)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20
    return result, {"wall s": wall, "CPU s": cpu, "GB": peak}


def time_calls(name, method, events, calls, folder, **options):
    fit, cost = measured(MODELS[name].fit, events, method, seed=0, progress=False, **options)
    yield "fit", cost
    for call in calls:
        yield call, measured(CALLS[call], fit, folder)[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=["shared:mcmc", "sequence:svi", "mocha:svi"])
    parser.add_argument("--sequences", nargs="+", type=int, default=[200, 2000])
    parser.add_argument("--types", nargs="+", type=int, default=[10])
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=list(CALLS))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bt.ConvergenceWarning)
    plt.switch_backend("Agg")
    with tempfile.TemporaryDirectory() as place:
        for case in arguments.cases:
            (name, method), given = case.split(":"), (arguments.calls, Path(place))
            brief = {"draws": 20, "warmup": 20} if method in ("mcmc", "nuts") else {"steps": 10}
            list(time_calls(name, method, problem(name, 4, 3, 0), *given, **brief))
            for types, sequences in itertools.product(arguments.types, arguments.sequences):
                events = problem(name, sequences, types, arguments.seed)
                print(f"{case}, {types} types, {len(events):,} events", flush=True)
                for call, cost in time_calls(name, method, events, *given):
                    print(f"  {call:20}", pd.Series(cost).round(2).to_dict(), flush=True)
