"""Which of a user's priors a file can hold."""

from collections.abc import Mapping

import pyro.distributions as dist
import torch

from bayestpp.inference.storage.classes import UnstoredPrior
from bayestpp.inference.storage.codec import Encoding, decode
from bayestpp.models.priors import Distribution, scalar_law


def storable_priors(priors: Mapping[str, Distribution]) -> dict[str, Distribution]:
    """The priors, with an `UnstoredPrior` for each that would not come back the same."""
    result = dict(priors)
    for name, law in priors.items():
        if isinstance(law, UnstoredPrior) or _comes_back(law):
            continue
        if name == "edge":  # A Bernoulli of any class is no more than its probabilities.
            result[name] = dist.Bernoulli(scalar_law(law).probs)
        else:
            result[name] = UnstoredPrior(type(law).__name__)
    return result


def _comes_back(law: Distribution) -> bool:
    """Whether storing and rebuilding ``law`` keeps its density, wherever either has its mass."""
    encoding = Encoding()
    try:
        rebuilt = decode(encoding.encode(law), encoding.arrays.__getitem__)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            points = torch.cat([law.sample((64,)), rebuilt.sample((64,))])
        return torch.allclose(law.log_prob(points), rebuilt.log_prob(points), equal_nan=True)
    except Exception:  # A user's own class can fail in any way, and the fit must still be saved.
        return False
