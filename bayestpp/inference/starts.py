"""Where a chain starts: random values, then edges grown at the peaks of their scans."""

import numpy as np
from scipy import stats

from bayestpp.inference.births import MOST_ATTEMPT, BirthPlanner
from bayestpp.inference.chain import Chain
from bayestpp.inference.climb import climb
from bayestpp.numerics import density_table, lag_law
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.density_table import QUANTILE, Tables, look_up
from bayestpp.numerics.profile import lag_profile
from bayestpp.numerics.sampler import edge_moves
from bayestpp.numerics.sampler.proposals import RIDGE
from bayestpp.numerics.sampler.state import (
    BASELINE,
    BRANCHING,
    DECAY,
    EDGE_VARIABLES,
    LAG,
    LAG_SD,
    NOTHING,
    ONSET,
    free_variables,
    onset_width,
    prior_range,
    rate_without,
)

_SWEEPS_PER_ROUND, _REGROWTHS, _SETTLING = 2, 3, 4
_CLEAR_EVIDENCE = 5.0  # Nats.
_STAND_IN_SWEEPS = 12


def start(chain: Chain) -> None:
    """Give a new chain its edges, near a mode, and its first proposals."""
    if chain.varying:
        _start_from_shared_lags(chain)
        return
    _grow_graph(chain, wide=False)
    _try_wide_onsets(chain)
    climb(chain, smooth=False, evaluations=8)
    for source, target in () if chain.shifts else np.argwhere(chain.state.edge).tolist():
        _sharpen(chain, source, target)
    _size_steps(chain, chain.state.mass)


def start_like(chain: Chain, other: Chain) -> None:
    """Start a chain where another one has started."""
    _copy_values(chain, other)
    chain.tuning.log_step[:] = other.tuning.log_step
    chain.place_all()


def scatter(chain: Chain) -> None:
    """Move the edges' strengths and decays by a few deviations, to disperse the chains."""
    state = chain.state
    for variable, size in ((BRANCHING, 2.0), (DECAY, 3.0)):
        values = state.values[..., variable]
        spread = np.minimum(size / np.sqrt(1 + state.mass * state.values[..., BRANCHING]), 0.3)
        values *= np.exp(spread * chain.rng.standard_normal(spread.shape))
        np.clip(values, *prior_range(chain.priors, chain.priors.row[variable]), out=values)
    chain.place_all()


def _copy_values(chain: Chain, other: Chain) -> None:
    chain.copy_from(other)
    chain.births = other.births


def _widen(chain: Chain, pairs: np.ndarray) -> None:
    """Give the marked edges' onsets half of their delay's variance, and keep its mean."""
    priors, values = chain.priors, chain.state.values[pairs].T[:EDGE_VARIABLES]
    time = np.sqrt(0.5) / values[DECAY]
    values[LAG], values[DECAY] = values[LAG] + 1 / values[DECAY] - time, 1 / time
    width = np.minimum(np.sqrt(12) * time, 1.8 * values[LAG])
    values[ONSET] = width / (2 * values[LAG]) if priors.relative_onset else width
    chain.state.values[pairs, :EDGE_VARIABLES] = np.clip(
        values, *prior_range(priors, priors.row[:EDGE_VARIABLES, pairs])
    ).T
    chain.place_all()


def _try_wide_onsets(chain: Chain) -> None:
    """A sharp and a wide onset are separate modes, so each target takes the better of the two."""
    state, pairs = chain.state, chain.state.edge & free_variables(chain.priors)[ONSET]
    if not pairs.any():
        return
    climb(chain, smooth=False, evaluations=8)
    narrow, narrow_fit = state.values.copy(), _fit_by_target(chain)
    _widen(chain, pairs)
    climb(chain, smooth=True, evaluations=18)
    worse = _fit_by_target(chain) < narrow_fit
    state.values[:, worse] = narrow[:, worse]
    chain.place_all()


def _sharpen(chain: Chain, source: int, target: int) -> None:
    """Zoom in on a narrow onset, which many effects fix more finely than steps would soon find."""
    streams, priors, state = chain.streams, chain.priors, chain.state
    values = state.values[source, target]
    low, high = prior_range(priors, priors.row[:, source, target])
    scale = 0.01 / values[DECAY]
    finest = 2 / (1 + values[BRANCHING] * state.mass[source, target]) / values[DECAY]
    exact = streams.tick[source] + streams.tick[target] == 0
    if not (exact and low[LAG] < high[LAG] and max(onset_width(priors, values), finest) < scale):
        return
    rest, trial, most = rate_without(streams, state, source, target), values.copy(), -np.inf
    while scale > finest:
        onset = scale / (2 * trial[LAG]) if priors.relative_onset else scale
        trial[ONSET] = np.clip(onset, low[ONSET], high[ONSET])
        ends = np.clip(trial[LAG] + np.array([-1.5, 1.5]) * scale, low[LAG], high[LAG])
        lags, width = np.linspace(ends[0], ends[1], 24), onset_width(priors, trial)
        kernel = trial[BRANCHING], trial[DECAY], width
        gains = lag_profile(streams, source, target, *kernel, rest, lags, by_sequence=False)[0]
        trial[LAG], scale = lags[gains.argmax()], scale / 4
        if gains.max() > most:
            values[:], most = trial, gains.max()
    edge_moves.place_edge(streams, priors, state, chain.work, source, target)


def _fit_by_target(chain: Chain) -> Floats:
    streams, state = chain.streams, chain.state
    fit = -(state.values[..., BRANCHING] * state.mass * state.edge).sum(axis=0)
    for target, rows in enumerate(streams.effect_offsets[:, [0, -1]]):
        logs = np.log(rate_without(streams, state, NOTHING, target))
        fit[target] += (streams.effect_weight[slice(*rows)] * logs).sum()
    return fit - state.values[0, :, BASELINE] * state.exposure


def _size_steps(chain: Chain, mass: Floats) -> None:
    """Start the edges' random steps at about the size of their posteriors."""
    effects = 1 + mass * chain.state.values[..., BRANCHING] * chain.state.edge
    log_step = np.log(np.minimum(3 / np.sqrt(effects), 0.4))[..., None]
    chain.tuning.log_step[..., [LAG_SD, DECAY, BRANCHING, RIDGE]] = log_step
    chain.tuning.log_step[..., [LAG]] = log_step * (1 if chain.varying else 2)


def _grow_graph(chain: Chain, wide: bool) -> None:
    """Add each target's likeliest missing edge in rounds, so that no chain starts crowded."""
    streams, priors, state = chain.streams, chain.priors, chain.state
    planner = BirthPlanner(streams, priors)
    chain.births = planner.births
    _settle_background(chain)
    waiting = priors.edge != 0
    for _ in range(_REGROWTHS):
        _add_edges(chain, planner, waiting, wide)
        moved = np.zeros(len(state.edge), bool)
        for source, target in np.argwhere(state.edge & waiting.any(axis=0)).tolist():
            if not chain.shifts and planner.move_to_better_mode(chain.rng, state, source, target):
                edge_moves.place_edge(streams, priors, state, chain.work, source, target)
                moved[target] = True
        if not moved.any():
            break
        climb(chain, wide, evaluations=10)
        waiting = (priors.edge != 0) & moved
    chain.tuning.visits[:] = 1.0
    planner.schedule(state)


def _add_edges(chain: Chain, planner: BirthPlanner, pairs: np.ndarray, wide: bool) -> None:
    streams, priors, state = chain.streams, chain.priors, chain.state
    waiting, known = pairs & ~state.edge, priors.edge == 1
    while waiting.any():
        planner.rescan(state, waiting)
        waiting &= known | (planner.log_bayes_factor > _CLEAR_EVIDENCE)
        chain.tuning.visits[:] = waiting.any(axis=0)
        before = state.edge.copy()
        for target in np.flatnonzero(waiting.any(axis=0)).tolist():
            source = int(np.where(waiting, planner.log_bayes_factor, -np.inf)[:, target].argmax())
            planner.start_edge(chain.rng, state, source, target)
            if chain.shifts:
                chain.shifts.reset((source, target))
            edge_moves.place_edge(streams, priors, state, chain.work, source, target)
            waiting[source, target] = False
        if wide:
            _widen(chain, state.edge & ~before)
        climb(chain, wide, evaluations=10)
        _settle_background(chain)
        chain.births.attempt[state.edge] = MOST_ATTEMPT  # Only then can a false one die.
        for _ in range(_SWEEPS_PER_ROUND):
            chain.sweep()


def _settle_background(chain: Chain) -> None:
    """Levels that still vary too much, or a trend that lags behind, would call for false edges."""
    for _ in range(_SETTLING):
        edge_moves.update_strengths(chain.rng, chain.streams, chain.priors, chain.state, chain.work)
        for _ in range(_SETTLING):
            chain.update_background()


def _start_from_shared_lags(chain: Chain) -> None:
    """Pooled over sequences, lags that vary look like a smooth onset, which is far cheaper to fit.

    Its width then says how much they vary.
    """
    priors, state = chain.priors, chain.state
    share = density_table.tabulate(
        stats.beta(1, 2).logpdf, np.zeros(1), np.ones(1), np.full(1, 0.5)
    )
    row = priors.row.copy()
    row[ONSET], row[LAG_SD] = len(priors.tables.frame), 0
    tables = Tables._make(map(np.concatenate, zip(priors.tables, share, strict=True)))
    shared = priors._replace(tables=tables, row=row, relative_onset=True, lag_family=lag_law.SHARED)
    stand_in = Chain(chain.streams, shared, chain.twins, chain.rng)
    _grow_graph(stand_in, wide=True)
    climb(stand_in, smooth=True, evaluations=20)
    for _ in range(_STAND_IN_SWEEPS):
        stand_in.sweep()
    climb(stand_in, smooth=True, evaluations=40)
    _copy_values(chain, stand_in)
    values = np.moveaxis(state.values, -1, 0)
    spread = onset_width(shared, values) / np.sqrt(12)
    values[LAG_SD] = np.clip(spread, *prior_range(priors, priors.row[LAG_SD]))
    narrow = chain.rng.uniform(0.05, 0.2, state.edge.shape)
    values[ONSET] = look_up(priors.tables, QUANTILE, priors.row[ONSET], narrow)
    _size_steps(chain, stand_in.state.mass)
    chain.place_all()
