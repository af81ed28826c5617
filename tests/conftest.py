import os
import tempfile

import matplotlib
import torch
from hypothesis import settings

# Each worker compiles afresh: numba's cache misses edits to a function that another file calls.
CACHE = tempfile.TemporaryDirectory()
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["NUMBA_CACHE_DIR"] = CACHE.name

matplotlib.use("Agg")
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
