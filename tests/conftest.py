import gc
import os
import tempfile

import matplotlib
import torch
from hypothesis import settings

matplotlib.use("Agg")
torch.set_num_threads(1)
gc.set_threshold(100_000)  # Compiling makes many objects, and collections slow it.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """The workers compile afresh, into one folder: numba's cache misses edits in other files."""
    if config.option.numprocesses:
        cache = tempfile.TemporaryDirectory()
        os.environ["NUMBA_CACHE_DIR"] = cache.name
        os.environ["OMP_NUM_THREADS"] = "1"
        config.add_cleanup(cache.cleanup)
