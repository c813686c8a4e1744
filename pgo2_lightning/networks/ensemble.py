"""The baselines' one network: several perceptrons side by side, as batched products."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.networks.encoders import make_encoder
from pgo2_lightning.networks.precision import mixed_precision
from pgo2_lightning.networks.products import affine

_FEW_FEATURES = 32  # for so few, one product with the actions is faster than two and a sum


class Ensemble(nn.Module):
    """`members` independent ReLU perceptrons of some features and, if asked, an action."""

    def __init__(
        self,
        features: int,
        outputs: int,
        width: int,
        depth: int,
        members: int = 1,
        action_size: int = 0,
    ) -> None:
        super().__init__()
        self.features, self.members = features, members
        sizes = [features + action_size, *[width] * depth, outputs]
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for fan_in, fan_out in pairwise(sizes):
            bound = fan_in**-0.5  # as in nn.Linear
            self.weights.append(torch.empty(members, fan_in, fan_out).uniform_(-bound, bound))
            self.biases.append(torch.empty(members, 1, fan_out).uniform_(-bound, bound))

    def forward(
        self, features: Tensor, actions: Tensor | None = None, only_first: bool = False
    ) -> Tensor:
        """(members, B, outputs) from features (B, F), and actions (B, A) if it takes any.

        For n actions a state, give (B, n, A), or (members, B, n, A) if each member has its own.
        The result is (members, B, n, outputs), and many features' product is computed once.
        """
        layers = [*zip(self.weights, self.biases, strict=True)]
        if only_first:
            layers = [(weight[:1], bias[:1]) for weight, bias in layers]
        hidden = self._first_layer(features, actions, *layers[0]).relu_().flatten(1, -2)
        for weight, bias in layers[1:-1]:
            hidden = affine(hidden, weight, bias).relu_()
        outputs = Readout.apply(hidden, *layers[-1])
        many = actions is not None and actions.ndim > 2
        return outputs.unflatten(1, (features.shape[0], -1)) if many else outputs

    def _first_layer(
        self, features: Tensor, actions: Tensor | None, weight: Tensor, bias: Tensor
    ) -> Tensor:
        if actions is not None and actions.ndim > 2:
            if self.features > _FEW_FEATURES:
                # Added afterwards, the bias would lift all that follows out of bfloat16.
                copies = features.expand(len(weight), -1, -1)
                shared = torch.baddbmm(bias, copies, weight[:, : self.features])
                own = actions.flatten(-3, -2) @ weight[:, self.features :]
                return shared[:, :, None] + own.unflatten(1, actions.shape[-3:-1])
            features = features[:, None].expand(*actions.shape[:-1], -1).flatten(-3, -2)
            actions = actions.flatten(-3, -2)
        inputs = features if actions is None else torch.cat([features, actions], -1)
        return torch.baddbmm(bias, inputs.expand(len(weight), -1, -1), weight)


class Readout(torch.autograd.Function):
    """The last layer, in full precision even under autocast: a value near 100 would lose its units.

    Its products are laid out with the few outputs as rows, which a BLAS does several times faster.
    """

    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(hidden, weight)
        with mixed_precision(hidden.device, False):
            # Intel's BLAS is ten times slower if both factors are transposed views.
            return (weight.mT.contiguous() @ hidden.to(weight.dtype).mT).mT + bias

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight = context.saved_tensors
        rounded = upstream.to(hidden.dtype)
        to_hidden = rounded @ weight.to(hidden.dtype).mT
        if not context.needs_input_grad[1]:
            return to_hidden, None, None
        return to_hidden, (rounded.mT @ hidden).mT, upstream.sum(1, keepdim=True)


class Network(nn.Module):
    """An encoder, and an `Ensemble` of the configured size that reads it."""

    def __init__(
        self,
        state_shape: tuple[int, ...],
        config: ModelConfig,
        outputs: int,
        members: int = 1,
        action_size: int = 0,
    ) -> None:
        super().__init__()
        self.encoder, features = make_encoder(state_shape, config)
        self.head = Ensemble(features, outputs, config.width, config.depth, members, action_size)
        self.config = config

    def another_head(self, outputs: int) -> Ensemble:
        """A new perceptron for the same encoder's features, so that images are read once."""
        return Ensemble(self.head.features, outputs, self.config.width, self.config.depth)

    def forward(
        self, states: Tensor, actions: Tensor | None = None, only_first: bool = False
    ) -> Tensor:
        return self.head(self.encoder(states), actions, only_first)
