"""The best of the discrete actions that a second network finds likely enough."""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.networks.ensemble import Network
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.policies.units import Units


class FilteredPolicy(Policy):
    """`threshold` is relative to the likeliest action. Both heads read the critic's encoder."""

    def __init__(self, units: Units, model: ModelConfig, critics: int, threshold: float) -> None:
        super().__init__(units, model, critics=critics, threshold=threshold)
        self.threshold = threshold
        self.critic = Network(units.state_shape, model, units.action_size, critics)
        self.filter = self.critic.another_head(units.action_size)

    def best(self, features: Tensor) -> Tensor:
        logits = self.filter(features)[0]
        likely = logits - logits.amax(-1, keepdim=True) >= math.log(self.threshold)
        return torch.where(likely, self.critic.head(features).mean(0), -math.inf).argmax(-1)

    def scores(self, states: Tensor) -> Tensor:
        """Its choice, and then the others by how likely they are."""
        return self.choose(states) + self.filter(self.critic.encoder(states))[0].softmax(-1) / 2

    def choose(self, states: Tensor) -> Tensor:
        return one_hot(self.best(self.critic.encoder(states)), self.units.action_size).float()
