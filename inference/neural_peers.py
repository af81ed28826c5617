"""easy-tpp's models, trained as shipped and scored at random points. From ".[bench]"."""

import copy
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

import bayestpp as bt
from bayestpp.numerics.gap_points import first_hazard, gap_points

SETS = {
    "taxi": "taxi",
    "stackoverflow": "stackoverflow",
    "taobao": "taobao",
    "retweet": "retweet_seismic",
}
BATCH_EVENTS, PATIENCE, LONGEST = 2048, 8, 1024


def read_splits(folder, name):
    """Train, dev and test events under the benchmarks' convention: exact times, no windows."""
    frames = [
        pd.read_csv(Path(folder, SETS[name], f"{split}.csv.gz"))
        for split in ("train", "dev", "test")
    ]
    if name == "retweet":  # In whole seconds, on which a rate in exact time could pile up for free.
        rng = np.random.default_rng(0)
        frames = [frame.assign(time=frame["time"] + rng.random(len(frame))) for frame in frames]
    types = sorted(frames[0]["type"].unique())
    return [bt.Events.from_frame(frame, types=types, resolution=0) for frame in frames]


def batches(events, unit=1.0):
    """Padded batches of sequences of like length, so that the peers waste no time on padding.

    Attention is quadratic, so a sequence over `LONGEST` is cut into runs that overlap by an event.
    """
    frame, pad = events.to_frame(), len(events.types)
    frame["type"] = pd.Index(events.types).get_indexer(frame["type"])
    runs = [
        rows.iloc[start : start + LONGEST]
        for _, rows in frame.groupby("sequence")
        for start in range(0, len(rows) - 1, LONGEST - 1)
    ]
    runs.sort(key=len, reverse=True)
    result = []
    while runs:
        length = len(runs[0])
        count = max(BATCH_EVENTS // length, 8)
        group, runs = runs[:count], runs[count:]
        gaps, types = np.zeros((len(group), length)), np.full((len(group), length), pad)
        for row, run in enumerate(group):
            gaps[row, 1 : len(run)] = np.diff(run["time"]) / unit
            types[row, : len(run)] = run["type"]
        real = torch.from_numpy(types != pad)
        later = torch.ones(length, length, dtype=torch.bool).triu(1)
        result.append(
            {
                "time_seqs": torch.from_numpy(gaps.cumsum(axis=1)).float(),
                "time_delta_seqs": torch.from_numpy(gaps).float(),
                "type_seqs": torch.from_numpy(types),
                "seq_non_pad_mask": real,
                "attention_mask": later | ~real[:, None, :],
            }
        )
    return result


@torch.no_grad()
def score(model, data, points, seed=0):
    """Nats an event. The shipped fixed grid is swapped for the points that score `Mocha`."""
    rng, total, count = np.random.default_rng(seed), 0.0, 0
    weights = []

    def random_times(gaps):
        lengths = np.maximum(gaps.double().numpy().ravel(), 1e-30)
        times, weight = gap_points(
            rng,
            lengths,
            first_hazard(lengths, np.quantile(lengths[lengths > 1e-30], 0.02) / 2),
            points,
        )
        weights.append(torch.from_numpy(points * weight / lengths[:, None]).float())
        return torch.from_numpy(times).float().reshape(*gaps.shape, points)

    def weighted(lambdas_loss_samples, **others):
        weight = weights.pop().reshape(*lambdas_loss_samples.shape[:-1], 1)
        return type(model).compute_loglikelihood(
            model, lambdas_loss_samples=lambdas_loss_samples * weight, **others
        )

    model.make_dtime_loss_samples, model.compute_loglikelihood = random_times, weighted
    model.eval()
    for batch in data:
        total += float(model.loglike_loss(**batch)[0])
        count += int(batch["seq_non_pad_mask"][:, 1:].sum())
    del model.make_dtime_loss_samples, model.compute_loglikelihood
    return total / count


@torch.no_grad()
def next_event_scores(model, data, horizon, kind=None):
    """RMSE of the mean wait, and accuracy, by quadrature of the model's rate up to a horizon.

    The wait for one ``kind`` follows that type's own rate, as if no other event came first.
    """
    ends = torch.from_numpy(np.append(0, np.geomspace(1e-6 * horizon, horizon, 200))).float()
    middles, errors, hits = (ends[1:] + ends[:-1]) / 2, [], []
    model.eval()
    for batch in data:
        time, gaps, types = (batch[f"{name}_seqs"] for name in ("time", "time_delta", "type"))
        rates = model.compute_intensities_at_sample_times(
            time, gaps, types, middles.expand(*time.shape, -1)
        ).double()
        mass = (rates if kind is None else rates[..., [kind]]) * ends.diff()[:, None]
        total = mass.sum(-1)
        chance = (total - total.cumsum(-1)).exp() * -(-total).expm1()
        mean = (chance @ middles.double()) / chance.sum(-1)
        guess = ((chance / total.clamp(min=1e-300))[..., None] * mass).sum(-2).argmax(-1)
        wanted = batch["seq_non_pad_mask"] if kind is None else types == kind
        later = torch.where(wanted, time, torch.inf).flip(1).cummin(1).values.flip(1)
        wait = later[:, 1:] - time[:, :-1]
        errors.append((mean[:, :-1] - wait)[wait <= horizon])
        hits.append((guess[:, :-1] == types[:, 1:])[wait <= horizon])
    return float(torch.cat(errors).square().mean().sqrt()), float(torch.cat(hits).double().mean())


class Trained(NamedTuple):
    model: torch.nn.Module
    unit: float
    """The model's unit of time, in the data's."""
    dev: float
    seconds: float
    """Training's CPU time up to the best dev score. Scoring is not counted."""
    events_per_second: float
    stopped: bool
    """Whether the dev score had stopped improving within the budget."""

    def nll(self, events, points=64):
        return score(self.model, batches(events, self.unit), points) + np.log(self.unit)

    def score_next(self, events, horizon, type=None):
        data = batches(events, self.unit)
        rmse, accuracy = next_event_scores(self.model, data, horizon / self.unit, type)
        return {"rmse": rmse * self.unit, "accuracy": accuracy}


def train(name, events, dev, budget, seed=0):
    """Adam at 0.003 with 64 hidden units, until the dev score stalls or ``budget`` CPU seconds."""
    from easy_tpp import model as models
    from easy_tpp.config_factory import ModelConfig

    types, gap = len(events.types), events.exposure / events.counts.sum()
    unit = gap if gap > 10 else 1.0  # The peers expect gaps of about 1, and Retweet is in seconds.
    data, held_out = batches(events, unit), batches(dev, unit)
    gaps = torch.cat([b["time_delta_seqs"][:, 1:][b["seq_non_pad_mask"][:, 1:]] for b in data])
    config = ModelConfig(
        hidden_size=64,
        num_event_types=types,
        num_event_types_pad=types + 1,
        event_pad_index=types,
        model_specs={"num_mix_components": 16},
    )
    logs = gaps.clamp(min=1e-5).log()
    config.mean_log_inter_time, config.std_log_inter_time = float(logs.mean()), float(logs.std())
    torch.manual_seed(seed)
    model = getattr(models, name)(config)
    optimiser, rng = torch.optim.Adam(model.parameters(), 3e-3), np.random.default_rng(seed)
    best, seconds, epochs, stale = (np.inf, 0.0, None), 0.0, 0, 0
    while stale < PATIENCE and seconds < budget:
        start = time.process_time()
        model.train()
        for index in rng.permutation(len(data)):
            optimiser.zero_grad()
            loss, count = model.loglike_loss(**data[index])
            (loss / count).backward()
            optimiser.step()
        seconds, epochs, stale = seconds + time.process_time() - start, epochs + 1, stale + 1
        nll = score(model, held_out, 12) + np.log(unit)
        if nll < best[0]:
            best, stale = (nll, seconds, copy.deepcopy(model.state_dict())), 0
    model.load_state_dict(best[2])
    return Trained(model, unit, *best[:2], epochs * len(gaps) / seconds, stale == PATIENCE)
