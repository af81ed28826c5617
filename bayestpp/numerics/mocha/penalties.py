"""The thresholded graph (Eq. 16), acyclicity (Eq. 17) and sparsity (Eq. 19)."""

import math

import torch
from torch import Tensor

SHARPNESS = 5.0  # Eq. 16's β.
THRESHOLD = 0.25  # Eq. 16's θ.
LEAST_WEIGHT = -math.log1p(-THRESHOLD) / SHARPNESS  # The weight that just reaches it: 0.058.


def activation(weight: Tensor) -> Tensor:
    """Eq. 16's sigma."""
    return -torch.expm1(-SHARPNESS * weight)


def soft_adjacency(weight: Tensor) -> Tensor:
    """Eq. 17's squared matrix for ``[..., source, target]`` weights, without self-excitation."""
    return activation(weight).square() * (1 - torch.eye(weight.shape[-1]).to(weight))


def cyclicity(weight: Tensor) -> Tensor:
    """Eq. 17 for each ``[source, target]`` matrix: 0 only if it has no cycle."""
    adjacency = soft_adjacency(weight.double())
    walks = torch.matrix_exp(adjacency.detach())
    # The slope of tr exp(A) is exp(A) transposed, which autograd would take far longer to find.
    slope = (walks.mT * (adjacency - adjacency.detach())).sum((-2, -1))
    return (walks.diagonal(dim1=-2, dim2=-1) - 1).sum(-1) + slope
