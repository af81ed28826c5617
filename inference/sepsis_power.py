"""How many patients would confirm lags of 0.3 and 0.7 hours, from urine that is charted hourly?

python inference/sepsis_power.py [--patients 17 70 280] [--branching 0.8 0.2] [--repeats 10]

Cohorts have the shape of the MIMIC-IV demo's sepsis stays, and are fitted by models/sepsis.py.
One confirms the lags if, for vasopressors and antibiotics, both edges have probability over 0.95
and the lags' 90% intervals lie apart, in the right order.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayestpp as bt

sys.path.append(str(Path(__file__).parents[1] / "models"))
from sepsis import OUTCOME, model

# Doses an hour in the demo, and about the lags that the paper reports.
DRUGS = {
    "vasopressor": (0.018, 0.3),
    "antibiotic": (0.121, 0.7),
    "auxiliary": (0.023, 0.6),
    "furosemide": (0.012, 0.3),
}
STAYS_EACH, MEDIAN_STAY, STAY_SPREAD = 26 / 17, 95.0, 0.9
NORMAL_HOURS, RECOVERY_RATE = 15.5, 0.2  # The mean wait for a spell, and its hourly rate of ending.
CHAINS = {"chains": 2, "warmup": 150, "draws": 300}  # Short, for the sake of many cohorts.


def simulate(patients, branching, seed):
    """Doses by the minute, and spells of low urine that end at the charting after a recovery."""
    rng, stays = np.random.default_rng(seed), round(patients * STAYS_EACH)
    end = np.ceil(rng.lognormal(np.log(MEDIAN_STAY), STAY_SPREAD, stays))
    rates, lags = np.transpose(list(DRUGS.values()))
    into_outcome = np.outer([1, 1, 1, 1, 0], [0, 0, 0, 0, 1])
    truth = {
        "baseline": [*rates, RECOVERY_RATE - branching * rates.sum()],
        "branching": branching * into_outcome,
        "lag": np.append(lags, 0)[:, None] * into_outcome,
        "lag_sd": 0.1,
        "decay": 2.0,
    }
    types, ticks = [*DRUGS, OUTCOME], dict.fromkeys(DRUGS, 1 / 60) | {OUTCOME: 1.0}
    process = bt.DelayedHawkes(6, lags="sequence")
    rows = process.simulate(truth, types=types, sequences=stays, end=end, seed=rng).to_frame()
    # These are chances to recover. The first within each spell is the one that counts.
    chances, spells = rows[rows["type"] == OUTCOME], []
    for stay in range(stays):
        times, now = np.append(chances["time"][chances["sequence"] == stay], np.inf), 0
        while (start := now + rng.geometric(1 / NORMAL_HOURS)) < end[stay]:
            now = np.ceil(times[np.searchsorted(times, start)])
            spells.append((stay, OUTCOME, start, min(now, end[stay]), now))
    spells = pd.DataFrame(spells, columns=["sequence", "type", "start", "end", "time"])
    doses = rows[rows["type"] != OUTCOME].assign(time=lambda x: np.floor(x["time"] * 60) / 60)
    return bt.Events.from_frame(
        pd.concat([doses, spells.loc[np.isfinite(spells["time"]), list(doses)]]),
        start=0,
        end=pd.Series(end),
        types=types,
        resolution=ticks,
        align={OUTCOME: "end"},
        at_risk=spells,
        unit="h",
    )


def trial(patients, branching, seed):
    """What one cohort shows of the two lags."""
    events = simulate(patients, branching, seed)
    fit = model(list(DRUGS), "shared").fit(events, seed=seed, progress=False, **CHAINS)
    fast, slow = (fit.edges().set_index("source").loc[drug] for drug in list(DRUGS)[:2])
    found = min(fast["probability"], slow["probability"]) > 0.95
    return {
        "recoveries": events.counts[-1],
        "found": found,
        "confirmed": found and fast["lag_high"] < slow["lag_low"],
        "lag 0.3": fast["lag"],
        "its width": fast["lag_high"] - fast["lag_low"],
        "lag 0.7": slow["lag"],
        "width": slow["lag_high"] - slow["lag_low"],
        "covered": np.mean([x["lag_low"] < DRUGS[x.name][1] < x["lag_high"] for x in (fast, slow)]),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", nargs="+", type=int, default=[17, 70, 280])
    parser.add_argument("--branching", nargs="+", type=float, default=[0.8, 0.2])
    parser.add_argument("--repeats", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bt.BayestppWarning)
    for branching in arguments.branching:
        for patients in arguments.patients:
            start, seeds = time.process_time(), range(arguments.repeats)
            trials = pd.DataFrame([trial(patients, branching, seed) for seed in seeds])
            shares = ["found", "confirmed", "covered"]
            row = pd.concat([trials[shares].mean(), trials.drop(columns=shares).median()])
            print(
                f"branching {branching}, {patients} patients:",
                *(f"{name} {value:.3g}," for name, value in row.items()),
                f"{time.process_time() - start:.0f} CPU s",
                flush=True,
            )
