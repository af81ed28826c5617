"""A quick look at every lag and decay for a pair, from one weighted histogram of its gaps.

It only guides proposals and warnings, so its approximations never reach the posterior.
"""

from typing import NamedTuple

import numpy as np

from bayestpp.numerics.clock import shortest_gap
from bayestpp.numerics.compiled import Floats, compiled, find
from bayestpp.numerics.streams import Streams

_CROWD = 64  # With more causes than this in reach, they are counted a bin at a time.


class Scan(NamedTuple):
    """For each ``[decay, lag]``, the log-likelihood that an edge of branching ``b`` would add is
    about ``events * log(1 + b * strength) - b * mass``.
    """

    events: Floats
    strength: Floats
    mass: Floats


@compiled
def _add_gaps(
    streams: Streams,
    source: int,
    times: Floats,
    offsets: np.ndarray,
    weights: Floats,
    bounds: Floats,
    out: Floats,
) -> None:
    """Add each time's ``weights`` to the bins of its gaps to earlier causes of its sequence."""
    causes, counts = streams.cause_time, streams.cause_count
    for sequence in range(len(offsets) - 1):
        first = last = streams.cause_offsets[source, sequence]
        stop = streams.cause_offsets[source, sequence + 1]
        for i in range(offsets[sequence], offsets[sequence + 1]):
            time = times[i]
            while last < stop and time - causes[last] > bounds[0]:
                last += 1
            while first < last and time - causes[first] > bounds[-1]:
                first += 1
            k = first
            while k < last:
                cell, end = find(bounds, time - causes[k]), k + 1
                if last - k > _CROWD:
                    end += find(causes[k:last], time - bounds[cell])
                for row in range(len(out)):
                    out[row, cell] += weights[row, i - offsets[0]] * (counts[end] - counts[k])
                k = end


@compiled
def waiting_time(streams: Streams, source: int, target: int, bounds: Floats, out: Floats) -> None:
    """Write the observed time, summed over causes, that lies within each bin after a cause."""
    covering = np.zeros(len(bounds))
    for sequence in range(streams.cause_offsets.shape[1] - 1):
        for bound in range(
            streams.bound_offsets[target, sequence], streams.bound_offsets[target, sequence + 1]
        ):
            for k in range(
                streams.cause_offsets[source, sequence], streams.cause_offsets[source, sequence + 1]
            ):
                gap = streams.bound_time[bound] - streams.cause_time[k]
                if gap <= bounds[0]:
                    break
                cell = find(bounds, gap)
                weight = streams.cause_weight[k] * streams.bound_weight[bound]
                covering[cell] += weight
                if cell < len(out):
                    out[cell] += weight * (gap - bounds[cell])
    running = 0.0
    for cell in range(len(out) - 1, -1, -1):
        running += covering[cell + 1]
        out[cell] += running * (bounds[cell + 1] - bounds[cell])


class _IndependentScanner:
    """Scans pairs as if causes came independently. It keeps what no rate affects."""

    def __init__(self, streams: Streams, gap_bounds: Floats, lags: Floats, decays: Floats) -> None:
        self._streams = streams
        self._gap_bounds = gap_bounds
        self._lags = lags
        self._decays = decays
        self._kernels: dict[tuple[float, float, float], tuple[Floats, Floats, Floats]] = {}
        self._masses: dict[tuple[int, int], Floats] = {}

    def __call__(self, source: int, target: int, rate: Floats) -> Scan:
        """Scan one pair, given the ``rate`` at the target's effects without its edge."""
        streams = self._streams
        bounds, density, squared = self._binned_kernels(
            streams.tick[source], streams.tick[target], shortest_gap(streams, source, target)
        )
        if (source, target) not in self._masses:
            waiting = np.zeros(len(bounds) - 1)
            waiting_time(streams, source, target, bounds, waiting)
            self._masses[source, target] = np.maximum(waiting, 0.0)
        offsets = streams.effect_offsets[target]
        rate = rate + 1e-9 * rate.sum() / max(len(rate), 1)
        pull = streams.effect_weight[offsets[0] : offsets[-1]] / rate
        sums = np.zeros((2, len(bounds) - 1))
        _add_gaps(
            streams,
            source,
            streams.effect_time,
            offsets,
            np.stack([pull, pull / rate]),
            bounds,
            sums,
        )
        # einsum, unlike a matrix product, starts no threads of its own.
        first = np.einsum("dlb,b->dl", density, sums[0])
        second = np.einsum("dlb,b->dl", squared, sums[1])
        strength = np.divide(second, first, out=np.zeros_like(first), where=first > 0)
        events = np.divide(first, strength, out=np.zeros_like(first), where=strength > 0)
        return Scan(events, strength, np.einsum("dlb,b->dl", density, self._masses[source, target]))

    def _binned_kernels(
        self, cause_tick: float, effect_tick: float, shortest: float
    ) -> tuple[Floats, Floats, Floats]:
        """Bins of recorded gaps, and each kernel's mean density in them, plain and squared."""
        if (key := (cause_tick, effect_tick, shortest)) not in self._kernels:
            shift, tick = (cause_tick - effect_tick) / 2, min(cause_tick, effect_tick)
            bounds = np.maximum(self._gap_bounds + shift, shortest)
            if tick > 0:  # Gaps lie on a lattice, so each bin must hold whole ticks.
                bounds = (np.floor(bounds / tick) + 0.5) * tick
            bounds = np.unique(np.append(bounds, bounds[-1] + max(cause_tick, effect_tick)))
            age = np.maximum(bounds - shift - self._lags[:, None], 0.0)
            density = -np.diff(np.exp(-self._decays[:, None, None] * age)) / np.diff(bounds)
            density[density < 1e-12 * density.max()] = 0.0
            self._kernels[key] = bounds, density, density**2
        return self._kernels[key]


class Scanner:
    """Scans pairs on fixed grids of lags and decays, with gaps binned at ``gap_bounds``."""

    def __init__(self, streams: Streams, gap_bounds: Floats, lags: Floats, decays: Floats) -> None:
        self._scan = _IndependentScanner(streams, gap_bounds, lags, decays)
        near = np.append(0.0, gap_bounds[-1] * np.geomspace(1e-6, 1, 48))
        own = _IndependentScanner(streams, near, np.zeros(1), decays)
        self._clustering = [
            _fano_factor(streams, own, source, decays) for source in range(len(streams.phase))
        ]

    def __call__(self, source: int, target: int, rate: Floats) -> Scan:
        """Scan one pair, given the ``rate`` at the target's effects without its edge."""
        events, strength, mass = self._scan(source, target, rate)
        return Scan(events / self._clustering[source], strength, mass / self._clustering[source])


def _fano_factor(
    streams: Streams, scan: _IndependentScanner, source: int, decays: Floats
) -> Floats:
    """By ``[decay, 1]``, how much more a source's excitation varies than a Poisson one's would.

    Without it, a scan would flatter slow kernels.
    """
    weight = streams.effect_weight[slice(*streams.effect_offsets[source, [0, -1]])]
    bounds = streams.bound_time[slice(*streams.bound_offsets[source, [0, -1]])]
    time = bounds[1::2].sum() - bounds[::2].sum()
    if not (len(weight) and time > 0):
        return np.ones((len(decays), 1))
    events, strength, mass = scan(source, source, np.full(len(weight), weight.sum() / time))
    return np.maximum(1 + 2 * (events * strength - mass) / (decays[:, None] * time), 1.0)


def best_branching(scan: Scan, shape: float, rate: float) -> tuple[Floats, Floats, Floats]:
    """Under a gamma prior: the mode in log branching, its spread there, and the gain in nats."""
    events, strength, mass = scan
    cost = mass + rate
    linear = strength * (events + shape) - cost
    root = np.sqrt(linear**2 + 4 * cost * strength * shape)
    with np.errstate(divide="ignore", invalid="ignore"):
        branching = np.where(
            linear > 0, (linear + root) / (2 * cost * strength), 2 * shape / (root - linear)
        )
    share = branching * strength / (1 + branching * strength)
    gain = events * np.log1p(branching * strength) - branching * mass
    return branching, 1 / np.sqrt(shape + events * share**2), gain
