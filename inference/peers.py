"""Calls to other Hawkes tools, and timing. They come with `pip install ".[bench]"`."""

import resource
import time

import numpy as np
from reference import MAX_LAG

import bayestpp as bt


def cpu_seconds(job, repeats=1):
    """The least CPU time of a job, over all threads, and its result."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = job()
        times.append(time.process_time() - start)
    return min(times), result


def peak_gigabytes():
    """The most memory that this process has held so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def tick_em(events):
    """tick's 120-bin EM: its CPU time, and ``[source, target]`` branching and lag."""
    from tick.hawkes import HawkesEM

    lists, learner = bt.to_tick(events)[0], HawkesEM(MAX_LAG, kernel_size=120, max_iter=100)
    seconds, _ = cpu_seconds(lambda: learner.fit(lists, end_times=events.duration))
    # The lag is where the kernel rises most.
    lag = np.diff(learner.kernel, prepend=0).argmax(axis=-1) * MAX_LAG / 120
    return seconds, learner.get_kernel_norms().T, lag.T
