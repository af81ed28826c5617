"""What the studies share: their command line, and the folder of tables and figures."""

import argparse
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from bayestpp.results.export import write_table


class Study:
    """Writes to one folder, and keeps a row of diagnostics for every fit."""

    def __init__(self, folder):
        self.folder, self.fits = Path(folder), []
        self.folder.mkdir(parents=True, exist_ok=True)

    def fit(self, name, model, events, **options):
        """Run the exact sampler, by default until it has converged."""
        fit = model.fit(events, "mcmc", **{"seed": 0, "progress": False} | options)
        self.record(name, fit.convergence.rhat, fit.convergence.ess)
        return fit

    def record(self, name, rhat, ess):
        """Add a fit's worst R-hat and bulk ESS to fits.csv."""
        converged = rhat <= 1.01 and ess >= 400
        print(f"{name}: R-hat {rhat:.3f}, ESS {ess:.0f}{', NOT converged' * (not converged)}")
        self.fits.append({"fit": name, "rhat": rhat, "ess": ess, "converged": converged})
        self.table("fits", pd.DataFrame(self.fits))

    def table(self, name, table):
        """Write a table, or several in a dict, whose keys go in a first column."""
        if isinstance(table, dict):
            table = pd.concat(table, names=["fit", None]).reset_index("fit")
        write_table(table, self.folder / f"{name}.csv")

    @contextmanager
    def figure(self, name, **options):
        """An empty figure, which is saved once it is drawn."""
        figure = Figure(layout="constrained", **options)
        yield figure
        figure.savefig(self.folder / f"{name}.png", dpi=110)


def run(main, description):
    """Call ``main(data, study)`` with the command line's folders, and print what that cost."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    arguments = parser.parse_args()
    if not arguments.data.exists():
        parser.error(f"{arguments.data} does not exist")
    main(arguments.data, Study(arguments.out))
    print(f"Wrote {arguments.out} in {time.process_time():.0f} CPU s")
    if sys.platform == "linux":
        import resource

        print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")
