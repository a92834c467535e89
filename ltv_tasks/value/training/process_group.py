"""The processes of one data-parallel training."""

from dataclasses import dataclass
from typing import Self

from torch import distributed, nn


@dataclass(frozen=True)
class ProcessGroup:
    """A group of `size` processes, in which this one has the index `rank`."""

    rank: int
    size: int

    @classmethod
    def get_current(cls) -> Self:
        """Return the group of torch.distributed, or a group of size 1 if that is not initialized."""
        if not distributed.is_initialized():
            return cls(rank=0, size=1)
        return cls(distributed.get_rank(), distributed.get_world_size())

    def synchronize_gradients(self, network: nn.Module) -> nn.Module:
        """Wrap `network` so that its gradients are averaged over the group."""
        return nn.parallel.DistributedDataParallel(network) if self.size > 1 else network

    def broadcast_values(self, values: list[float]) -> list[float]:
        """Return the `values` of rank 0, so that all processes decide alike even if their hosts round differently."""
        if self.size > 1:
            distributed.broadcast_object_list(values)
        return values

    def wait_for_all(self) -> None:
        """Block until every process has called this method."""
        if self.size > 1:
            distributed.barrier()
