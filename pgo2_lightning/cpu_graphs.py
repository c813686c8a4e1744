"""Like a CUDA graph, for a CPU: a step's kernels, with no modules, autograd or optimizer between.

Products evict that Python from the cache, and it then takes a quarter of a small step. The kernels
and their order stay the same, and so do the results, to the bit.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

T = TypeVar("T")

# These take a kernel's arguments as they come, in half the time that the kernel's own object does.
_FUNCTIONS = """add sub mul div neg mm addmm bmm baddbmm cat stack sum mean where clamp pow abs
relu_ t transpose permute unsqueeze squeeze select gt ge lt le logical_and native_layer_norm"""
_BINDINGS = {name: getattr(torch, name) for name in _FUNCTIONS.split()}
_BINDINGS |= {"view": Tensor.view, "_unsafe_view": Tensor.view, "expand": Tensor.expand}


class CpuGraphed(Generic[T]):
    """`work`, run as usual once, recorded once, and from then on replayed.

    A replay reads its arguments' tensors anew, and any other tensor where it then lay in memory.
    A float among the arguments becomes a tensor, so that it may change. All else that Python
    decided stays as recorded: a number read from a weight, a `tolist()`, a tensor made from a list.
    Work that branches on what it has computed, as in `if loss > 0`, is never replayed, and nor are
    arguments of other shapes.
    """

    def __init__(self, work: Callable[..., T]) -> None:
        self.work, self.calls = work, 0
        self.program: Callable[..., list[Any]] | None = None
        self.shapes: list[torch.Size] = []  # of the inputs
        self.layout: Any = None  # of the outputs

    def __call__(self, *arguments: Any) -> T:
        self.calls += 1
        arguments = tuple(
            torch.tensor(x, dtype=torch.float64) if isinstance(x, float) else x for x in arguments
        )
        inputs = tensors_in(arguments)
        shapes = [tensor.shape for tensor in inputs]
        if self.program is not None and shapes == self.shapes:
            with torch.inference_mode(), torch.autocast("cpu", enabled=False):
                leaves = self.program(*inputs)
            # Copies, since what inference mode makes could not later meet autograd.
            return self.layout.unflatten([x.clone() if torch.is_tensor(x) else x for x in leaves])
        # The first call makes an optimizer's state, and a recording tells inputs by identity.
        if self.calls != 2 or len(set(inputs)) < len(inputs):
            return self.work(*arguments)
        with _Recording(inputs) as recording:
            outputs = self.work(*arguments)
        if not recording.read_values:
            leaves, self.layout = tree_flatten(outputs)
            self.program, self.shapes = recording.program(leaves), shapes
        return outputs


class _Recording(TorchDispatchMode):
    """Writes a line of Python for each kernel. A loop over a list of them is a quarter slower."""

    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self.read_values, self.lines = False, list[str]()
        self.fixed: dict[str, Any] = {}  # kernels, weights, generators, numbers
        self.inputs = [f"given{place}" for place in range(len(inputs))]
        self.names = WeakIdKeyDictionary()  # of the inputs, and of all that is computed
        self.names.update(zip(inputs, self.inputs, strict=True))
        self.last_line: dict[str, int] = {}  # that each name is on

    def __torch_dispatch__(self, kernel: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        outputs = kernel(*args, **kwargs or {})
        varies = any(tensor in self.names for tensor in tensors_in(args))
        if kernel.namespace == "profiler" or (kernel.is_view and not varies):
            return outputs
        if torch.Tag.data_dependent_output in kernel.tags or _shaped_by_values(kernel, args):
            self.read_values |= varies or bool(tensors_in(outputs))
        elif kernel is torch.ops.aten.detach.default:
            self.names[outputs] = self.names[args[0]]
        else:
            function = self._read(_BINDINGS.get(kernel.overloadpacket.__name__, kernel.op))
            named = (f"{key}={self._read(value)}" for key, value in (kwargs or {}).items())
            call = f"{function}({', '.join([*map(self._read, args), *named])})"
            self.lines.append(f"{self._assign(outputs)} = {call}")
        return outputs

    def program(self, outputs: list[Any]) -> Callable[..., list[Any]]:
        """From the inputs to those outputs. It frees each tensor after its last use."""
        ending = f"return {self._read(outputs)}"
        for name, line in self.last_line.items():
            if line < len(self.lines):
                self.lines[line] += f"; del {name}"
        exec(
            "\n ".join([f"def program({', '.join(self.inputs)}):", *self.lines, ending]), self.fixed
        )
        return self.fixed.pop("program")

    def _read(self, value: Any) -> str:
        """Only names of our own making enter the source."""
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._read, value))}]"
        if torch.is_tensor(value) and value in self.names:
            self.last_line[name := self.names[value]] = len(self.lines)
        else:
            self.fixed[name := f"fixed{len(self.fixed)}"] = value
        return name

    def _assign(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._assign, value))}]"
        if value is None:
            return "_"
        self.names[value] = f"made{len(self.last_line)}"
        return self._read(value)


def _shaped_by_values(kernel: Any, arguments: Any) -> bool:
    if kernel is torch.ops.aten.index.Tensor:
        return any(index.dtype == torch.bool for index in tensors_in(arguments[1]))
    return torch.Tag.dynamic_output_shape in kernel.tags


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]
