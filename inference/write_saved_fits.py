"""Write the small saved fits that the tests load, and the answers that they must give.

Run it when the format's number rises. The files of earlier formats stay, and must still load.
"""

import json
import sys
import warnings
from pathlib import Path

import pyro.distributions as dist

import bayestpp as bt
from bayestpp.results.storage.files import FORMAT

TESTS = Path(__file__).parent.parent / "tests"
sys.path.insert(0, str(TESTS))
from saved_answers import answers  # noqa: E402

TRUTH = {"baseline": 0.2, "branching": [[0, 0.8], [0, 0]], "decay": 3, "lag": 1.5, "lag_sd": 0.3}


def main() -> None:
    hawkes = bt.DelayedHawkes(4, lags="sequence", knots=2, priors={"decay": dist.Gamma(3.0, 1.0)})
    events = hawkes.simulate(TRUTH, types=["dose", "relief"], sequences=6, end=40, seed=0, unit="h")
    options = {"seed": 0, "steps": 30, "draws": 8, "progress": False}
    with warnings.catch_warnings(action="ignore", category=bt.ConvergenceWarning):
        fits = {
            "hawkes": hawkes.fit(events, "amortized", **options),
            "mocha": bt.Mocha(lags=True, max_lag=4, knots=2, graph=[("dose", "relief")]).fit(
                events, **options
            ),
        }
    for name, fit in fits.items():
        path = TESTS / "results" / "saved" / f"format{FORMAT}_{name}.nc"
        fit.save(path)
        path.with_suffix(".json").write_text(json.dumps(answers(fit)) + "\n")
        print(f"{path.name}: {path.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
