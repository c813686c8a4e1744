"""Running a stage of an update as a CUDA graph, which launches all its kernels at once."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from pgo2_lightning.cpu_graphs import tensors_in

T = TypeVar("T")


class CudaGraph:
    def __init__(self) -> None:
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def warm_up(self, work: Callable[[], T]) -> T:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            result = work()
        torch.cuda.synchronize()
        return result

    def capture(self, work: Callable[[], T]) -> T:
        """Records the work and does none of it. The result's tensors are filled by `replay`."""
        with torch.cuda.graph(self.graph, stream=self.stream):
            return work()

    def replay(self) -> None:
        self.graph.replay()


class CudaGraphed(Generic[T]):
    """What `CpuGraphed` is on a CPU."""

    def __init__(self, work: Callable[..., T]) -> None:
        self.work, self.graph, self.calls = work, CudaGraph(), 0

    def __call__(self, *arguments: Any) -> T:
        self.calls += 1
        if self.calls == 1:  # which makes an optimizer's state
            return self.graph.warm_up(lambda: self.work(*arguments))
        if self.calls == 2:
            kept = tree_map_only(Tensor, torch.clone, arguments)
            self.inputs = tensors_in(kept)
            self.outputs = self.graph.capture(lambda: self.work(*kept))
        for own, given in zip(self.inputs, tensors_in(arguments), strict=True):
            own.copy_(given)
        self.graph.replay()
        return tree_map_only(Tensor, lambda output: output.detach().clone(), self.outputs)
