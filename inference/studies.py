"""The figures of docs/studies.md: each study in models/, and the alarms under default priors.

python inference/studies.py DATA --out DIR [--studies sepsis covid aki alarms]

DATA holds mimic_iv_demo, oxcgrt/timeseries and alarms/18V_55N_Wireless. Each study has a process of
its own, so the CPU time and the peak memory that it prints are its own.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from alarm_sets import SETS, as_events, probability_and_rank, read_set, score

import bayestpp as bt

FOLDERS = {
    "sepsis": "mimic_iv_demo",
    "covid": "oxcgrt/timeseries",
    "aki": "mimic_iv_demo",
    "alarms": f"alarms/{SETS['18V']}",
}


def alarms_by_default(folder):
    """The study's model with the default priors, ``max_lag`` and ``acyclicity``."""
    frame, reference = read_set(folder)
    model = bt.Mocha(max_order=1, dynamic=False)
    fit = model.fit(as_events(frame), "mcmc", seed=0, draws=250, progress=False)
    scores = score(*probability_and_rank(fit), reference)
    print("By default:", ", ".join(f"{name} {value:.3g}" for name, value in scores.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="gets a folder for each study")
    parser.add_argument("--studies", nargs="+", choices=FOLDERS, default=list(FOLDERS))
    arguments = parser.parse_args()
    for name in arguments.studies:
        script, data = (
            Path(__file__).parents[1] / f"models/{name}.py",
            arguments.data / FOLDERS[name],
        )
        subprocess.run([sys.executable, script, data, "--out", arguments.out / name], check=True)
        if name == "alarms":
            alarms_by_default(data)
