"""An ensemble's large float32 products, by the faster of torch's two CPU libraries.

torch gives them to MKL, which leaves an AMD core's AVX-512 unused. oneDNN uses it: on a Zen 5 that
is twice as fast, and on a Zen 4 as fast.
"""

from typing import Any

import torch
from torch import Tensor

_CPU = torch.cpu.get_capabilities()
HAS_ONEDNN = bool(_CPU.get("avx512_f") and torch.backends.mkldnn.is_available())
_PREFERS_ONEDNN = HAS_ONEDNN and "AMD" in _CPU["cpu_name"]
_LARGE = 2**23  # multiplications for each member; fewer do not repay oneDNN's start


def affine(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """inputs @ weight + bias, with the members on the first axis of each."""
    if (
        _PREFERS_ONEDNN
        and not torch.compiler.is_compiling()
        and inputs.is_cpu
        and inputs.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and inputs.shape[1] * weight.shape[1] * weight.shape[2] >= _LARGE
    ):
        return OneDnnAffine.apply(inputs, weight, bias)
    return torch.baddbmm(bias, inputs, weight)


class OneDnnAffine(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return onednn_product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        to_inputs, to_weight, to_bias = context.needs_input_grad
        product: Any = torch.bmm if torch.is_grad_enabled() else onednn_product  # to differentiate
        return (
            product(upstream, weight.mT) if to_inputs else None,
            product(inputs.mT, upstream) if to_weight else None,
            upstream.sum(1, keepdim=True) if to_bias else None,
        )


def onednn_product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    linear = torch.ops.mkldnn._linear_pointwise
    return torch.stack(
        [
            linear(left[k], right[k].T, None if bias is None else bias[k, 0], "none", [], "")
            for k in range(len(left))
        ]
    )
