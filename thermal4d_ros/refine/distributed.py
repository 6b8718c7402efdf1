"""The processes that `torchrun` started to share a refinement. Outside it, a team of one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

Item = TypeVar("Item")

# The others wait through the leader's whole online pass. torchrun ends them if it dies.
_PATIENCE = timedelta(days=7)


@dataclass(frozen=True)
class ProcessGroup:
    """Every member must call the methods that talk, in the same order."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the member that keeps the result."""
        return self.rank == 0

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        """This member's run of some items."""
        start, end = (len(items) * rank // self.size for rank in (self.rank, self.rank + 1))
        return items[start:end]

    def broadcast(self, value: Any = None) -> Any:
        """The leader's value."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def all_gather(self, value: Item) -> list[Item]:
        """Each member's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def follow(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite tensors with the leader's."""
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(dense := tensor.contiguous(), 0)
            tensor.copy_(dense)

    def sum_gradients(self, leaves: Sequence[Tensor]) -> None:
        """In one message. A leaf that no member has a gradient for stays without."""
        if self.size == 1:
            return
        leaves = [leaf for leaf in leaves if leaf.requires_grad]
        parts = [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]
        reached = parts[0].new_tensor([leaf.grad is not None for leaf in leaves])
        flat = torch.cat([*(part.flatten() for part in parts), reached])
        dist.all_reduce(flat)
        *sums, reached = flat.split([*(leaf.numel() for leaf in leaves), len(leaves)])
        for leaf, total, count in zip(leaves, sums, reached.tolist(), strict=True):
            leaf.grad = total.view(leaf.shape) if count else None


_group = ProcessGroup()


def current_group() -> ProcessGroup:
    """A process group that the caller's own program started is no team."""
    return _group


@contextmanager
def joined(device: torch.device) -> Iterator[ProcessGroup]:
    """Join the processes that torchrun's environment describes."""
    global _group
    if os.environ["LOCAL_WORLD_SIZE"] == os.environ["WORLD_SIZE"]:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    _group = ProcessGroup(dist.get_rank(), dist.get_world_size())
    try:
        yield _group
    finally:
        _group = ProcessGroup()
        dist.destroy_process_group()
