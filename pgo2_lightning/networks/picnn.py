"""The partially input-convex network of Amos et al. (2017), negated to be concave."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from pgo2_lightning.networks.concave import ConcaveMap, Layer


class PICNN(nn.Module):
    """A bundle of `outputs` functions of (state, action), each concave in the action.

    `make_path(n)` builds the state path, which yields every layer's gates and bias at once.
    """

    def __init__(
        self,
        make_path: Callable[[int], nn.Sequential],
        action_size: int,
        outputs: int,
        width: int,
        depth: int,
    ) -> None:
        super().__init__()
        units = [width] * depth + [outputs]
        self.sizes = [action_size] * len(units) + [width] * depth + units
        self.path = make_path(sum(self.sizes))
        self.action_weights = nn.ParameterList(
            [2 * torch.randn(width, action_size) / action_size**0.5 for _ in range(depth)]
            + [torch.randn(outputs, action_size).sign()]
        )
        self.hidden_weights = nn.ParameterList(torch.randn(size, width) for size in units[1:])
        head = self.path[-1]
        assert isinstance(head, nn.Linear)
        with torch.no_grad():
            head.bias.zero_()
            # The hidden layers start by passing the action on; the linear term starts near zero.
            head.bias[: action_size * depth] = 1
            head.weight[action_size * depth : action_size * len(units)] *= 0.1
            head.weight[-outputs:] *= 0.1

    def forward(self, features: Tensor, centre: Tensor | None = None) -> ConcaveMap:
        parts, count = self.path(features).T[None].split(self.sizes, 1), len(self.action_weights)
        # Non-negative weights cannot cancel, so they scale by fan-in rather than by its root.
        hidden = [softplus(weight) / weight.shape[1] for weight in self.hidden_weights]
        layers = zip(
            self.action_weights,
            parts[:count],
            parts[-count:],
            [None, *hidden],
            [None, *(softplus(gate) for gate in parts[count:-count])],
            strict=True,
        )
        return ConcaveMap(tuple(Layer(*layer) for layer in layers), centre)
