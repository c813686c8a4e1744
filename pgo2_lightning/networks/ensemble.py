"""The baselines' one network: several perceptrons side by side, as batched products."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.networks.encoders import make_encoder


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
        The result is (members, B, n, outputs), and the features' product is computed once.
        """
        (first, *weights), (bias, *biases) = (
            [part[:1] for part in parts] if only_first else parts
            for parts in (self.weights, self.biases)
        )
        hidden = features @ first[:, : self.features] + bias
        if actions is not None and actions.ndim == 2:
            hidden = hidden + actions @ first[:, self.features :]
        elif actions is not None:
            own = actions.flatten(-3, -2) @ first[:, self.features :]
            hidden = hidden[:, :, None] + own.unflatten(1, actions.shape[-3:-1])
        rows = hidden.shape[1:-1]
        for weight, bias in zip(weights, biases, strict=True):
            hidden = torch.baddbmm(bias, hidden.relu_().flatten(1, -2), weight)
        return hidden.unflatten(1, rows)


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
