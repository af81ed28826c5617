"""The guide's part for the population: a Gaussian on the real line, and a gate for each edge."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import ComposeTransform, Transform, biject_to, constraints

from bayestpp.inference import sites
from bayestpp.inference.variational.elbo import log_slopes
from bayestpp.inference.variational.start import Start
from bayestpp.numerics.shifts import Design, centred

_POINTS = 16
_LEAST_SHARE = 0.1  # An edge that the starting chain held less often than this is left out.
_CORRELATION_STEP = 0.3  # Slows the many entries below the diagonal, whose noise adds up.
# A target's variables share one covariance. Lags come last, so each has a normal conditional.
_JOINT = (
    "baseline",
    "branching",
    "decay",
    "onset_share",
    "onset_width",
    "lag_sd",
    "lag_shift_sd",
    "lag_shift",
    "lag",
)


class _Uncentre(Transform):
    """To shifts from centred ones, with each covariate's offset in place of its largest group's.

    The data fix the centred shifts and say nothing of the offset, so these are nearly independent.
    """

    bijective, domain, codomain = True, constraints.real, constraints.real

    def __init__(self, design: Design) -> None:
        super().__init__()
        matrix = centred(design, np.eye(len(design.covariate)))
        for weights in design.centring.T[design.centring.any(axis=0)]:
            matrix[:, weights.argmax()] = weights
        self._matrix = torch.from_numpy(matrix)

    def _call(self, x: Tensor) -> Tensor:
        return x @ self._matrix.inverse()

    def _inverse(self, y: Tensor) -> Tensor:
        return y @ self._matrix

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (-self._matrix.slogdet()[1] / len(self._matrix)).expand(x.shape)


class Sample(NamedTuple):
    """One draw of the population's sites."""

    values: dict[str, Tensor]
    log_density: dict[str, Tensor]
    """Of each latent element, on the site's own scale."""
    noise: Tensor
    real: Tensor


class Population(nn.Module):
    """Independent Gaussians by target, since given the events the targets are independent too.

    Parameters count from the start, in units of its spread, so one step size suits them all.
    """

    def __init__(self, start: Start) -> None:
        super().__init__()
        self.pairs = np.nonzero(start.share >= _LEAST_SHARE)
        self._held = {name: torch.from_numpy(value) for name, value in start.values.items()}
        self._transforms = {name: biject_to(law.support) for name, law in start.priors.items()}
        if "lag_shift" in self._transforms:
            uncentre = _Uncentre(start.chain.streams.design)
            self._transforms["lag_shift"] = ComposeTransform(
                [uncentre, self._transforms["lag_shift"]]
            )
        for name in ("trend", "rhythm"):
            if name in start.values and start.values[name].shape[1] > 1:
                self._transforms[name] = torch.distributions.transforms.identity_transform
        types = len(start.share)
        self._index = {
            name: self.pairs if sites.is_by_pair(name) else ... for name in self._transforms
        }
        self._held_reals = {
            name: link.inv(self._held[name]) for name, link in self._transforms.items()
        }
        self._slots, self._block = self._assign_slots(types)
        size = max(
            (int(slots.max()) + 1 for slots in self._slots.values() if slots.numel()), default=0
        )
        size = max(size, types * self._block)
        self._origin = torch.zeros(size, dtype=torch.float64)
        self._unit = torch.ones(size, dtype=torch.float64)
        scores = torch.zeros(len(start.draws["trend"]), size, dtype=torch.float64)
        for name, slots in self._slots.items():
            self._origin[slots], self._unit[slots], scores[:, slots] = self._place(start, name)
        self._basis = self._correlate(scores, types)
        is_lag = torch.zeros(types * self._block, dtype=torch.bool)
        is_lag[self._slots.get("lag", [])] = True
        self._linked = (~is_lag.view(types, 1, self._block)).expand(-1, self._block, -1).tril(-1)
        if start.chain.varying:  # Then the population's lag is an ordinary smooth variable.
            self._linked = torch.ones_like(self._linked).tril(-1)
        self.used = torch.zeros(size, dtype=torch.bool)
        for slots in self._slots.values():
            self.used[slots] = True
        self._linked = self._linked & self.used[: types * self._block].view(types, 1, self._block)
        self.loc, self.log_scale = (
            nn.Parameter(torch.zeros(size, dtype=torch.float64)) for _ in range(2)
        )
        self.links = nn.Parameter(torch.zeros(self._linked.shape, dtype=torch.float64))
        self.learned = start.chain.priors.edge[self.pairs] != 1
        self.logits = nn.Parameter(
            torch.from_numpy(start.share[self.pairs]).clamp(0.2, 0.95).logit()
        )
        # With an edge off, the baseline rises by this much in logs, to take up most of its events.
        background = start.values["baseline"] * start.exposure
        movable = "baseline" in start.priors and not hasattr(
            start.priors["baseline"].support, "upper_bound"
        )
        self.shift = movable * np.log1p(
            0.8 * start.effects[self.pairs] / (1 + background[self.pairs[1]])
        )
        self._usual = np.where(start.share[self.pairs] > 0.5, 1.0, 0.0)

    def gate_probability(self) -> Tensor:
        """Each edge's probability."""
        return torch.where(torch.from_numpy(self.learned), self.logits.detach().sigmoid(), 1.0)

    def forward(self, gates: Tensor, noise: Tensor | None = None) -> Sample:
        """Draw the sites, given which edges are on."""
        noise = torch.randn(len(self.loc), dtype=torch.float64) if noise is None else noise
        mixed = self._apply_blocks(
            self._basis, self.loc + self.log_scale.exp() * self._apply_blocks(self._mixing(), noise)
        )
        real = self._origin + self._unit * mixed
        if "baseline" in self._slots:
            rise = torch.from_numpy(self.shift * (self._usual - gates.numpy()))
            real = real.index_add(0, self._slots["baseline"][self.pairs[1]], rise)
        logs = -(noise**2 + math.log(2 * math.pi)) / 2 - self._conditional_scale().log()
        values, log_density = dict(self._held), {}
        for name, slots in self._slots.items():
            whole = self._on_real_line(name, real[slots])
            values[name] = self._transforms[name](whole)
            density = -self._transforms[name].log_abs_det_jacobian(whole, values[name])
            density[self._index[name]] += logs[slots]
            log_density[name] = density
        return Sample(values, log_density, noise, real)

    def lag_quadrature(self, sample: Sample) -> tuple[Tensor, Tensor, Tensor | None]:
        """``[point, edge]`` shared lags and weights, given the rest; see `LagLaw.quadrature`.

        With shifts to learn, also the `log_slopes` there.
        """
        slots = self._slots["lag"]
        scale = self._conditional_scale()[slots]
        law = torch.distributions.Normal(sample.real[slots] - scale * sample.noise[slots], scale)
        shares = (
            torch.arange(_POINTS)[:, None] + torch.rand(len(slots), dtype=torch.float64)
        ) / _POINTS
        points = law.icdf(shares.clamp(1e-15, 1 - 1e-15)).detach()
        logs = law.log_prob(points)
        lags = self._transforms["lag"](self._on_real_line("lag", points, (_POINTS,)))

        def log_density(lags: Tensor) -> Tensor:
            link = self._transforms["lag"]
            real = link.inv(lags)
            density = -link.log_abs_det_jacobian(real, lags)
            density[:, self.pairs[0], self.pairs[1]] += law.log_prob(real[:, *self.pairs])
            return density

        slopes = None
        if "lag_shift" in self._slots:
            slopes = log_slopes(log_density, lags)[:, self.pairs[0], self.pairs[1]]
        return lags[:, *self.pairs], (logs - logs.detach()).exp() / _POINTS, slopes

    def offset_log_density(self, sample: Sample, name: str, steps: slice) -> Tensor:
        """The log density of the common level of a walk's log heights, given their differences."""
        slots = self._slots[name][:, steps]
        precision = self._conditional_scale()[slots] ** -2
        total = precision.sum(1, keepdim=True)
        score = (sample.noise[slots] * precision.sqrt()).sum(1, keepdim=True) / total.sqrt()
        return (total.log() - math.log(2 * math.pi) - score.detach() ** 2) / 2

    def standardised(self) -> tuple[Tensor, Tensor]:
        """Each variable's mean and deviation in the parameters' units, for those surely in use."""
        joint = len(self._basis) * self._block
        factor = self._basis @ (
            self.log_scale[:joint].exp().view(-1, self._block, 1) * self._mixing()
        )
        spread = torch.cat([factor.norm(dim=-1).flatten(), self.log_scale[joint:].exp()])
        sure = torch.zeros_like(self.used)
        for name in set(_JOINT) & set(self._slots):
            likely = self.gate_probability() > 0.9 if sites.is_by_pair(name) else True
            sure[self._slots[name].t()] = likely
        return torch.where(
            sure, self._apply_blocks(self._basis, self.loc), torch.nan
        ).detach(), spread.detach()

    def _mixing(self) -> Tensor:
        return torch.eye(self._block) + _CORRELATION_STEP * self.links * self._linked

    def _apply_blocks(self, blocks: Tensor, vector: Tensor) -> Tensor:
        joint = len(blocks) * self._block
        return torch.cat(
            [(blocks @ vector[:joint].view(len(blocks), self._block, 1)).flatten(), vector[joint:]]
        )

    def _conditional_scale(self) -> Tensor:
        """Each variable's deviation on the real line, given the earlier ones."""
        return self._unit * self._apply_blocks(
            self._basis * torch.eye(self._block), self.log_scale.exp()
        )

    def _correlate(self, scores: Tensor, types: int) -> Tensor:
        """Cholesky factors of the start's correlations within each edge, along which steps go."""
        edge = torch.arange(scores.shape[1]) + len(self.pairs[0])
        for name in filter(sites.is_by_pair, self._slots):
            edge[self._slots[name].t()] = torch.arange(len(self.pairs[0]))
        scores = scores[:, : types * self._block]
        edge = edge[: types * self._block].view(types, self._block)
        blocks = scores.T.reshape(types, self._block, len(scores))
        correlation = (
            0.93 * (blocks @ blocks.mT) / len(scores) * (edge[:, :, None] == edge[:, None])
        )
        return torch.linalg.cholesky(
            torch.where(torch.eye(self._block, dtype=torch.bool), 1.0, correlation)
        )

    def _on_real_line(self, name: str, free: Tensor, leading: tuple[int, ...] = ()) -> Tensor:
        if self._index[name] is ...:
            return free
        held = self._held_reals[name]
        whole = held.expand(*leading, *held.shape).clone()
        whole[*[slice(None)] * len(leading), *self.pairs] = free
        return whole

    def _assign_slots(self, types: int) -> tuple[dict[str, Tensor], int]:
        """Each variable's place in the vector: first a padded block per target, then the rest."""
        names = [name for name in _JOINT if name in self._transforms]
        shapes = {name: self._held[name][self._index[name]].shape for name in names}
        targets = {
            name: self.pairs[1].repeat(shapes[name][1:].numel())
            if sites.is_by_pair(name)
            else np.arange(types)
            for name in names
        }
        block = int(
            np.bincount(
                np.concatenate([np.zeros(0, int), *targets.values()]), minlength=types
            ).max()
        )
        block = max(block, 1)
        filled, slots = block * np.arange(types), {}
        for name, owners in targets.items():
            slots[name] = torch.empty(len(owners), dtype=torch.int64)
            for row, target in enumerate(owners):
                slots[name][row], filled[target] = int(filled[target]), filled[target] + 1
            slots[name] = slots[name].view(shapes[name])
        end = types * block
        for name in [name for name in self._transforms if name not in names]:
            slots[name] = end + torch.arange(self._held[name].numel()).view(self._held[name].shape)
            end += slots[name].numel()
        return slots, block

    def _place(self, start: Start, name: str) -> tuple[Tensor, Tensor, Tensor]:
        """A site's origin and unit on the real line, and its draws' standard scores."""
        inverse, index = self._transforms[name].inv, self._index[name]
        origin = self._held_reals[name]
        draws = inverse(torch.from_numpy(start.draws[name]))
        draws = draws - draws.nanmean(0)
        spread = draws.square().nanmean(0).sqrt()
        floor = torch.tensor(1e-3, dtype=torch.float64)
        if name.startswith("lag_shift"):  # Their moves need no tuning, so their draws suffice.
            floor = torch.where(spread > 0, 1e-6, 0.1)
        elif sites.is_by_pair(name):  # So short a chain may barely have moved.
            floor = torch.from_numpy(1 / np.sqrt(1 + start.effects))
            if name == "lag":
                step = floor**2 / self._held["decay"] + self._held.get("lag_sd", 0.0) * floor
                floor = (step * inverse.log_abs_det_jacobian(self._held[name], origin).exp()).clamp(
                    max=1.0
                )
        unit = torch.maximum(spread, floor)
        scores = (draws / unit).nan_to_num()
        return origin[index], unit[index], scores if index is ... else scores[:, *self.pairs]
