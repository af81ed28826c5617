"""The processes of a data-parallel fit, on ``torch.distributed``. Rank 0 leads.

Every rank must make the same calls in the same order. A lone process needs no group.
"""

import atexit
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor


class Ranks:
    """This process's place among the others."""

    def __init__(self, distributed: bool = False) -> None:
        self.rank, self.size = 0, 1
        if not distributed:
            return
        if not dist.is_initialized():
            if "RANK" not in os.environ:
                raise ValueError(
                    "distributed=True needs a process group. Start the script with torchrun, or "
                    "call torch.distributed.init_process_group first."
                )
            dist.init_process_group("gloo")
            atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        # All that is exchanged is on the CPU.
        self._group: Any = None if dist.get_backend() == "gloo" else dist.new_group(backend="gloo")

    def lead[Result](self, task: Callable[[], Result]) -> Result:
        """Run a task on the leader alone. Every rank gets its result, or its error."""
        if self.size == 1:
            return task()
        outcome: list[Any] = [None, None]
        if not self.rank:
            try:
                outcome[0] = task()
            except Exception as error:
                outcome[1] = error
        dist.broadcast_object_list(sent := list(outcome), 0, self._group)
        result, failure = sent if self.rank else outcome
        if failure is not None:
            raise failure
        return result

    def gather[Result](self, value: Result) -> list[Result]:
        """On the leader, every rank's value; elsewhere, none."""
        if self.size == 1:
            return [value]
        values: list[Any] = [] if self.rank else [None] * self.size
        dist.gather_object(value, values or None, 0, self._group)
        return values

    def deal[Result](self, values: Sequence[Result]) -> Result:
        """This rank's element of the leader's ``values``."""
        if self.size == 1:
            return values[0]
        own: list[Any] = [None]
        dist.scatter_object_list(own, None if self.rank else list(values), 0, self._group)
        return own[0]

    def total(self, value: Any) -> Any:
        """The sum of a number or an array over the ranks."""
        if self.size == 1:
            return value
        summed = np.array(value, order="C")
        dist.all_reduce(torch.from_numpy(summed), group=self._group)
        return summed[()]

    def mean(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The mean of each tensor over the ranks, in one exchange."""
        if self.size == 1:
            return list(tensors)
        flat = torch.cat([part.detach().flatten().cpu().double() for part in tensors])
        dist.all_reduce(flat, group=self._group)
        means = (flat / self.size).split([part.numel() for part in tensors])
        return [mean.view(part.shape).to(part) for mean, part in zip(means, tensors, strict=True)]
