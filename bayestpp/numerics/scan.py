"""A quick look at every lag and decay for a pair, from one weighted histogram of its gaps.

It only guides proposals and warnings, so its approximations never reach the posterior.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayestpp.numerics.clock import shortest_gap
from bayestpp.numerics.compiled import (
    Floats,
    at,
    bare,
    compiled,
    dot,
    find,
    inlined,
    signed,
    to_bits,
    total,
)
from bayestpp.numerics.streams import Streams, first_from

_CROWD = 64  # With more causes than this in reach, they are counted a bin at a time.
_DROPPED_BITS = 44  # Of a gap's float, which leaves 256 slots for each doubling.


class Bins(NamedTuple):
    """Bins of gaps, with a table that finds a gap's bin several times faster than a search."""

    bounds: Floats
    first_slot: int
    cells: NDArray[np.int32]
    """For each slot, a bin that is not beyond any of its gaps."""


def make_bins(bounds: Floats) -> Bins:
    """Index rising ``bounds`` by their distance from the first."""
    ends = bounds[1:] - bounds[0]
    first, last = ends[[0, -1]].view(np.int64) >> _DROPPED_BITS
    starts = (np.arange(first - 1, last + 1) << _DROPPED_BITS).view(np.float64)
    return Bins(bounds, int(first - 1), np.searchsorted(ends, starts).astype(np.int32))


@inlined
def _bin_of(bins: Bins, gap: float) -> int:
    """The bin of a gap that is within the bounds. It includes its upper end."""
    slot = max((to_bits(gap - bins.bounds[0]) >> _DROPPED_BITS) - bins.first_slot, 0)
    cell = signed(bins.cells[np.uint64(slot)])
    cell += at(bins.bounds, cell + 1) < gap
    while at(bins.bounds, cell + 1) < gap:
        cell += 1
    return cell


class Scan(NamedTuple):
    """For each ``[decay, lag]``, the log-likelihood that an edge of branching ``b`` would add is
    about ``events * log(1 + b * strength) - b * mass``.
    """

    events: Floats
    strength: Floats
    mass: Floats


@bare
def _add_gaps(
    streams: Streams, source: int, target: int, rate: Floats, bins: Bins, out: Floats
) -> None:
    """Add each effect's weight over its ``rate``, and over its square, to the bins of its gaps."""
    causes, counts, bounds = streams.cause_time, streams.cause_count, bins.bounds
    offsets, floor = streams.effect_offsets[target], 1e-9 * total(rate) / max(len(rate), 1)
    for sequence in range(len(offsets) - 1):
        first = last = streams.cause_offsets[source, sequence]
        stop = streams.cause_offsets[source, sequence + 1]
        for i in range(offsets[sequence], offsets[sequence + 1] if stop > first else 0):
            time, inverse = at(streams.effect_time, i), 1 / (at(rate, i - offsets[0]) + floor)
            pull = at(streams.effect_weight, i) * inverse
            last = first_from(causes, last, stop, time - bounds[0])
            first = first_from(causes, first, last, time - bounds[-1])
            k = first
            while k < last:
                cell, end = _bin_of(bins, min(time - at(causes, k), bounds[-1])), k + 1
                if last - k > _CROWD:
                    end += find(causes[k:last], time - bounds[cell])
                weight = pull * (at(counts, end) - at(counts, k))
                out[np.uint64(cell), 0] += weight
                out[np.uint64(cell), 1] += weight * inverse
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
                cell = len(out) if gap > bounds[-1] else find(bounds, gap)
                weight = streams.cause_weight[k] * streams.bound_weight[bound]
                covering[cell] += weight
                if cell < len(out):
                    out[cell] += weight * (gap - bounds[cell])
    running = 0.0
    for cell in range(len(out) - 1, -1, -1):
        running += covering[cell + 1]
        out[cell] += running * (bounds[cell + 1] - bounds[cell])


@compiled
def _weigh(kernels: Floats, by_bin: Floats) -> Floats:
    """``kernels @ by_bin``, without the threads that a matrix product would start."""
    out = np.empty(kernels.shape[:2])
    for decay in range(len(out)):
        for lag in range(kernels.shape[1]):
            out[decay, lag] = dot(by_bin, kernels[decay, lag])
    return out


class _IndependentScanner:
    """Scans pairs as if causes came independently. It keeps what no rate affects."""

    def __init__(self, streams: Streams, gap_bounds: Floats, lags: Floats, decays: Floats) -> None:
        self._streams = streams
        self._gap_bounds = gap_bounds
        self._lags = lags
        self._decays = decays
        self._kernels: dict[tuple[float, float, float], tuple[Bins, Floats, Floats]] = {}
        self._masses: dict[tuple[int, int], Floats] = {}

    def __call__(self, source: int, target: int, rate: Floats) -> Scan:
        """Scan one pair, given the ``rate`` at the target's effects without its edge."""
        streams = self._streams
        bins, density, squared = self._binned_kernels(
            streams.tick[source], streams.tick[target], shortest_gap(streams, source, target)
        )
        if (source, target) not in self._masses:
            waiting = np.zeros(len(bins.bounds) - 1)
            waiting_time(streams, source, target, bins.bounds, waiting)
            self._masses[source, target] = np.maximum(waiting, 0.0)
        sums = np.zeros((len(bins.bounds) - 1, 2))
        _add_gaps(streams, source, target, rate, bins, sums)
        first, second = _weigh(density, sums[:, 0].copy()), _weigh(squared, sums[:, 1].copy())
        strength = np.divide(second, first, out=np.zeros_like(first), where=first > 0)
        events = np.divide(first, strength, out=np.zeros_like(first), where=strength > 0)
        return Scan(events, strength, _weigh(density, self._masses[source, target]))

    def _binned_kernels(
        self, cause_tick: float, effect_tick: float, shortest: float
    ) -> tuple[Bins, Floats, Floats]:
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
            self._kernels[key] = make_bins(bounds), density, density**2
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
