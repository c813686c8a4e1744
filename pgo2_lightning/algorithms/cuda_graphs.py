"""Running the stages of an update as CUDA graphs, which launch all their kernels at once."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor

from pgo2_lightning.policies.batch import Batch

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


class GraphCache:
    """A stage runs as usual once, which makes its optimizer's state, and from then on as a graph.

    A graph reads its arguments' tensors anew. All else that Python decided stays as captured,
    so calls that would decide differently must give different variants.
    """

    def __init__(self, new_graph: Callable[[], CudaGraph]) -> None:
        self.new_graph = new_graph
        self.graphs: dict[Hashable, CudaGraph] = {}
        self.captured: dict[Hashable, tuple[list[Any], Any]] = {}

    def __call__(self, stage: Callable[..., T], arguments: tuple, variant: Hashable) -> T:
        key = stage.__name__, variant
        if key not in self.graphs:
            self.graphs[key] = self.new_graph()
            return self.graphs[key].warm_up(lambda: stage(*arguments))
        if key not in self.captured:
            kept = _mapped(torch.clone, arguments)
            outputs = self.graphs[key].capture(lambda: stage(*kept))
            self.captured[key] = _tensors(kept), outputs
        inputs, outputs = self.captured[key]
        for own, given in zip(inputs, _tensors(arguments), strict=True):
            own.copy_(given)
        self.graphs[key].replay()
        return _mapped(lambda output: output.detach().clone(), outputs)


def _mapped(change: Callable[[Tensor], Any], tree: Any) -> Any:
    if isinstance(tree, Batch):
        return Batch(**_mapped(change, vars(tree)))
    if isinstance(tree, dict):
        return {name: _mapped(change, part) for name, part in tree.items()}
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))(_mapped(change, part) for part in tree)
    return change(tree) if isinstance(tree, Tensor) else tree


def _tensors(tree: Any) -> list[Tensor]:
    found: list[Tensor] = []
    _mapped(found.append, tree)
    return found
