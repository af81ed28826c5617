"""The guide for a `DelayedHawkes`."""

import math
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from bayestpp.data import Events
from bayestpp.inference import sites
from bayestpp.inference.draws import Arrays
from bayestpp.inference.local import LocalChain
from bayestpp.inference.scores import model_streams
from bayestpp.inference.variational.elbo import Gates, LagGuide
from bayestpp.inference.variational.encoders import ENCODERS, EdgeSketch, Encoder
from bayestpp.inference.variational.population import Population, Sample
from bayestpp.inference.variational.sequence_guides import Conditional, FreeLags
from bayestpp.inference.variational.start import Start, find_start
from bayestpp.inference.variational.transformer import EMBEDDINGS
from bayestpp.models import layout, program
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.lag_laws import FAMILY_LAWS, FamilyLaw, population_law
from bayestpp.models.shared_sites import Sites
from bayestpp.numerics.rhythm import period_steps
from bayestpp.numerics.sampler import edge_moves, lag_grid
from bayestpp.numerics.shifts import centred

FAMILIES = ("grid", *FAMILY_LAWS)
_BATCH_EVENTS, _ENCODER_EVENTS = 30_000, 6_000


class HawkesGuide(nn.Module):
    """A Pyro guide for one model on one set of events, to be trained with `ProfileELBO`.

    The population gets a Gaussian with a full covariance for each target, and each learned edge a
    gate. Sequences' levels, and by default their lags, get one exact Gibbs sweep at each visit.

    Parameters
    ----------
    model : DelayedHawkes
    events : Events
    family : {"grid", "normal", "lognormal", "exponential"}
        The law of each sequence's lags. Without an encoder, the grid-valued one is the exact
        conditional, and the others have free parameters for each sequence.
    encoder : {None, "gaps", "paper"}
        The network that gives that law from a sequence's events.
    refine : bool
        If true, the population learns from exact draws of the lags, and the encoder is fitted to
        their conditional. If false, both follow the ELBO of the encoder's own law, as in the paper.
    embeddings : sequence of {"time", "type"}
        What the encoder's Transformer sees of each event.
    batch_size : int, optional
        Sequences per step. By default, as many as hold about 30,000 events.
    device : str or torch.device
        Where the encoder runs.
    seed : int or numpy.random.SeedSequence, optional
        For the start, the minibatches and the exact draws. By default drawn from torch's generator.

    Attributes
    ----------
    model : DelayedHawkes
        With its ``max_lag`` and ``knots`` settled, which makes it the faster one to pass to SVI.
    """

    CARRIED = ("_name", "_queue", "_chain", "_encoder_law")

    def __init__(
        self,
        model: DelayedHawkes,
        events: Events,
        *,
        family: str = "grid",
        encoder: str | None = None,
        refine: bool = True,
        embeddings: Sequence[str] = EMBEDDINGS,
        batch_size: int | None = None,
        device: str | torch.device = "cpu",
        seed: int | np.random.SeedSequence | None = None,
    ) -> None:
        super().__init__()
        _check(model, family, encoder, embeddings, device)
        events = model.prepare(events)
        self.model, self._events = model.resolve(events), events
        seed = int(torch.randint(2**62, ())) if seed is None else seed
        start = self._find_start(
            seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)
        )
        self.population, self._chain, self._rng = Population(start), start.chain, start.chain.rng
        self._name = f"hawkes_guide_{uuid.uuid4().hex}"
        self._power: float | None = None
        self._candidates, pairs = np.nonzero(start.chain.priors.candidates), self.population.pairs
        covered = np.zeros(start.share.shape, dtype=bool)
        covered[pairs] = True
        self._columns = np.flatnonzero(covered[self._candidates])
        sequences = self._plate_size = len(events.sequences)
        self.batch_size = min(
            batch_size or math.ceil(sequences / max(round(len(events) / _BATCH_EVENTS), 1)),
            sequences,
        )
        self._queue = np.empty(0, np.int64)
        self._exact = refine if encoder else family == "grid"
        self.lags: Encoder | FreeLags | None = None
        if encoder and len(pairs[0]):
            self.lags = ENCODERS[encoder](
                self._sketch(start), len(events.types), family, tuple(embeddings)
            ).to(device)
        elif model.lags == "sequence" and not self._exact and len(pairs[0]):
            lags = start.chain.state.sequence_lag[pairs].T
            self.lags = FreeLags(family, self._population_law(start.values), lags.copy())

    def program(self, events: Events) -> Tensor:
        """Run the model that this guide is for."""
        return program.run(self.model, self.model.prepare(events), self._sites, self._plate_size)

    def temper(self, beta: float) -> None:
        """Tell the exact conditionals the ELBO's ``beta``. The guide cannot run before it knows."""
        self._power = 1 / beta

    def forward(self, events: Events) -> None:
        """Run the guide on one minibatch of the events that it was made for."""
        events = self.model.prepare(events)
        if events is not self._events:
            raise ValueError("A guide serves only the events that it was made for.")
        if self._power is None:
            raise ValueError(
                "Train a HawkesGuide with ProfileELBO. Another ELBO would miss its lags' gradient."
            )
        pyro.module(self._name, self)
        gates = torch.bernoulli(self.population.gate_probability())
        sample = self.population(gates)
        self._population_sites(sample, gates)
        batch = self._next_batch()
        with pyro.plate("sequence", self._plate_size, subsample=torch.from_numpy(batch), dim=-1):
            if self._chain.varying or self._chain.priors.levels:
                self._sequence_sites(sample, self._draw(sample, gates), batch)

    @torch.no_grad()
    def sample_population(self, count: int | None = None) -> list[Arrays]:
        """Draws of the population's sites as arrays; without ``count``, just the guide's centre."""
        chain, probability, draws = self._chain, self.population.gate_probability(), []
        chain.state.edge[:] = False
        for _ in range(count or 1):
            gates = torch.bernoulli(probability) if count else probability.round()
            draw = self._draw(
                self.population(gates, None if count else torch.zeros_like(self.population.loc)),
                gates,
            )
            edge_moves.update_inclusion(
                self._rng, chain.priors, chain.state
            )  # Draws from the priors.
            absent = sites.posterior_values(
                chain, [*draw, *["onset_share"] * chain.priors.relative_onset]
            )
            draws.append(
                draw
                | {
                    name: np.where(sites.over(draw["edge"], draw[name]), draw[name], absent[name])
                    for name in draw
                    if sites.is_by_pair(name)
                }
            )
        return draws

    def settle_encoder(self) -> None:
        """Tell the encoder the population's current law, which its grid-valued law tilts."""
        if isinstance(self.lags, Encoder):
            self.lags.population = self._population_law(
                self.sample_population()[0], self.lags.population
            )

    def _find_start(self, seed: np.random.SeedSequence) -> Start:
        self._sites = Sites(self.model.priors_for(self._events), self._events)
        return find_start(self.model, self._events, seed)

    @property
    def _encoder_law(self) -> FamilyLaw | None:
        return self.lags.population if isinstance(self.lags, Encoder) else None

    @_encoder_law.setter
    def _encoder_law(self, law: FamilyLaw) -> None:
        if isinstance(self.lags, Encoder):
            self.lags.population = law

    def _draw(self, sample: Sample, gates: Tensor) -> Arrays:
        """A sample in the form of the sampler's draws."""
        draw = {name: value.detach().numpy() for name, value in sample.values.items()}
        draw["edge"] = np.zeros(self._chain.state.edge.shape, np.int8)
        draw["edge"][self.population.pairs] = gates.numpy()
        if "onset_share" in draw:
            draw["onset_width"] = 2 * draw["lag"] * draw.pop("onset_share")
        logs = draw.pop("trend")
        if logs.shape[1] > 1:
            draw["trend"] = _heights(logs, self._chain.priors.time_shares)
        if "rhythm" in draw:
            parts = [draw["rhythm"][:, own] for own in period_steps(self._chain.streams.rhythm)]
            draw["rhythm"] = np.hstack([_heights(part, 1 / part.shape[1]) for part in parts])
        return draw

    def _walk_steps(self, sample: Sample, name: str) -> tuple[Tensor, Tensor]:
        """The standard steps of the trend's or the rhythm's walks, and their log density."""
        walks = period_steps(self._chain.streams.rhythm) if name == "rhythm" else [slice(None)]
        roughness, steps, densities = torch.atleast_2d(sample.values[f"{name}_roughness"]), [], []
        for walk, own in zip(walks, roughness, strict=True):
            logs = sample.values[name][:, walk]
            size = own[:, None] / math.sqrt(logs.shape[1])
            steps.append(logs.diff() / size)
            # The heights' common level is an auxiliary variable, whose entropy is taken back.
            total = sample.log_density[name][:, walk].sum(1, keepdim=True)
            total = total - self.population.offset_log_density(sample, name, walk)
            densities.append((total / steps[-1].shape[1] + size.log()).expand(steps[-1].shape))
        return torch.cat(steps, 1), torch.cat(densities, 1)

    def _population_sites(self, sample: Sample, gates: Tensor) -> None:
        population = self.population
        for name, density in sample.log_density.items():
            value = sample.values[name]
            infer: dict[str, Any] = {"gated": sites.is_by_pair(name)}
            if name in ("trend", "rhythm"):
                name, (value, density) = f"{name}_steps", self._walk_steps(sample, name)
            if name == "lag" and not self._chain.varying and len(self._columns):
                points, weights, slopes = population.lag_quadrature(sample)
                infer["lags"] = LagGuide(self._columns, points, weights, slopes=slopes)
            pyro.sample(name, dist.Delta(value, density).to_event(value.dim()), infer=infer)  # type: ignore[arg-type]
        if self.model.graph is None:
            edge = torch.zeros(self._chain.state.edge.shape, dtype=torch.float64)
            edge[population.pairs], learned = gates, population.learned
            density = (
                dist.Bernoulli(logits=population.logits.detach()[learned])
                .log_prob(gates[learned])
                .sum()
            )
            infer = {
                "gates": Gates(
                    self._columns[learned], population.logits[learned], population.shift[learned]
                )
            }
            pyro.sample("edge", dist.Delta(edge, density, event_dim=2), infer=infer)  # type: ignore[arg-type]

    def _sequence_sites(self, sample: Sample, draw: Arrays, batch: np.ndarray) -> None:
        """Move the batch's own variables by exact steps, from where they were last left."""
        events = layout.minibatch(self._events, batch)
        kept = self._chain.state
        pairs = self.population.pairs
        priors, family = self._chain.priors, self.model.lag_family if self._chain.varying else None
        chain = LocalChain(
            model_streams(self.model, events), family, priors.max_lag, priors.levels, self._rng
        )
        state = chain.state
        state.activity[:], state.own_level[:] = kept.activity[batch], kept.own_level[:, batch]
        law = (
            None if self.lags is None or self._exact else self.lags(events, torch.from_numpy(batch))
        )
        if chain.varying:
            own = kept.sequence_lag[pairs[0][:, None], pairs[1][:, None], batch]
            state.sequence_lag[pairs] = own if law is None else law.sample().numpy().T
        grids = {}
        if self._exact or priors.levels:
            if self.model.lag_by:
                draw = draw | {"lag_shift": centred(chain.streams.design, draw["lag_shift"])}
            chain.hold(draw, settle=self._exact)
            grids = chain.sweep(self._power or 1.0, lags=self._exact)
        if chain.varying:
            kept.sequence_lag[pairs[0][:, None], pairs[1][:, None], batch] = state.sequence_lag[
                pairs
            ]
            value = np.repeat(draw["lag"][self._candidates][None], len(batch), axis=0)
            value[:, self._columns] = np.where(
                state.sequence_lag[pairs] > 0,
                state.sequence_lag[pairs],
                draw["lag"][pairs][:, None],
            ).T
            if law is None:
                lags = self._conditional(grids, len(batch))
                self._teach_encoder(events, lags)
            else:
                lags = LagGuide(self._columns, *law.quadrature())._replace(law=law)
            infer: Any = {"lags": lags}
            pyro.sample(
                "sequence_lag", dist.Delta(torch.from_numpy(value), event_dim=1), infer=infer
            )
        if priors.levels:
            kept.activity[batch], kept.own_level[:, batch] = state.activity, state.own_level
            _level_sites(state.activity, state.own_level.T, sample.values["level_sd"])

    def _conditional(self, grids: dict, sequences: int) -> LagGuide:
        """The exact conditionals of the edges that are on."""
        pairs = list(zip(*(index.tolist() for index in self.population.pairs), strict=True))
        points, chances, log_cells = np.ones(
            (3, lag_grid.POINTS, sequences, len(pairs))
        ) * np.reshape([1e-9, 0, 0], (3, 1, 1, 1))
        for column, pair in enumerate(pairs):
            if pair in grids:
                points[..., column], chances[..., column], log_cells[..., column] = (
                    x.T for x in grids[pair]
                )
        log_density = np.log(chances + 1e-300) - np.maximum(log_cells, -700)
        law = Conditional(torch.from_numpy(log_density))
        return LagGuide(self._columns, torch.from_numpy(points), torch.from_numpy(chances), law)

    def _teach_encoder(self, events: Events, lags: LagGuide) -> None:
        """Fit the encoder to the exact conditionals of some of the batch, as it costs far more."""
        if self.lags is None:
            return
        sequences = len(events.sequences)
        some = self._rng.permutation(sequences)[
            : math.ceil(sequences * _ENCODER_EVENTS / (1 + len(events)))
        ]
        law = self.lags(events.take(some))
        mismatch = -(lags.weights[:, some] * law.log_prob(lags.points[:, some])).sum() / len(some)
        pyro.factor("encoder", mismatch - mismatch.detach(), has_rsample=True)

    def _next_batch(self) -> np.ndarray:
        """Sequences in random order, so that each has one turn before any has two."""
        if len(self._queue) < self.batch_size:
            fresh = self._rng.permutation(len(self._events.sequences))
            waiting = np.isin(fresh, self._queue)
            self._queue = np.concatenate([self._queue, fresh[~waiting], fresh[waiting]])
        batch, self._queue = np.split(self._queue, [self.batch_size])
        return np.sort(batch)

    def _population_law(self, values: Arrays, otherwise: FamilyLaw | None = None) -> FamilyLaw:
        pairs = self.population.pairs
        lag, sd = values["lag"][pairs], values.get("lag_sd", values["lag"])[pairs]
        if otherwise is not None:  # For the edges that are off.
            lag, sd = (
                np.where(values["edge"][pairs], new, old.numpy())
                for new, old in ((lag, otherwise.lag), (sd, otherwise.lag_sd))
            )
        return population_law(self.model.lag_family, lag, sd, self._chain.priors.max_lag)

    def _sketch(self, start: Start) -> EdgeSketch:
        pairs, values, streams = self.population.pairs, start.values, start.chain.streams
        usual = (values["baseline"] + start.rate) / 2
        height = values["branching"] * values["decay"] / usual
        return EdgeSketch(
            pairs[0],
            pairs[1],
            self._population_law(values),
            values["decay"][pairs],
            height[pairs],
            streams.knots,
        )


def _level_sites(activity: np.ndarray, own_level: np.ndarray, level_sd: Tensor) -> None:
    """Holding each level's distance from 1 in units of ``level_sd`` keeps the population's gradient
    quiet when that spread is small.
    """
    logs = torch.from_numpy(np.log(own_level)) * (level_sd / level_sd.detach())
    log_slope = (logs + level_sd.log()).sum(-1)
    infer: Any = {"untempered": True}
    pyro.sample("activity", dist.Delta(torch.from_numpy(activity)), infer=infer)
    pyro.sample("own_level", dist.Delta(logs.exp(), -log_slope, event_dim=1), infer=infer)


def _heights(logs: np.ndarray, shares: np.ndarray | float) -> np.ndarray:
    heights = np.exp(logs - logs.max(axis=1, keepdims=True))
    return heights / (heights * shares).sum(axis=1, keepdims=True)


def _check(
    model: DelayedHawkes, family: str, encoder: str | None, embeddings: Sequence[str], device: Any
) -> None:
    for name, values, choices in (
        ("guide", [family], FAMILIES),
        ("encoder", [encoder or "gaps"], ENCODERS),
        ("embeddings", embeddings, EMBEDDINGS),
    ):
        for value in values:
            if value not in choices:
                raise ValueError(f"{name} takes {', '.join(map(repr, choices))}; got {value!r}.")
    if model.lag_by and (encoder or family != "grid"):
        raise ValueError(
            "An encoder, or a family for the guide, does not see the covariates in lag_by. Use "
            "method='mcmc', or 'svi' with its default guide."
        )
    if any(entry.kind == "period" for entry in model.lag_by):
        raise ValueError(
            "The variational guides do not cover periods in lag_by. Use method='mcmc', 'map' or "
            "'nuts'."
        )
    if model.lags != "sequence" and (encoder or family != "grid"):
        raise ValueError(
            "An encoder, or a family for the guide, serves each sequence's own lags and so needs "
            "lags='sequence'."
        )
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"device={device!r} is not available: {error}") from error
