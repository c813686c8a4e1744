"""A policy that is greedy in a table, or in a weighted sum of fixed features."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pgo2_lightning.networks.basis import basis
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.policies.units import Units


class LinearPolicy(Policy):
    """At width 0 it is a table, and treats a state that it lacks as the nearest that it has."""

    centres: Tensor
    weights: Tensor  # (centres, actions)

    def __init__(self, units: Units, model: ModelConfig, width: float) -> None:
        super().__init__(units, model, width=width)
        self.width = width
        self.register_buffer("centres", torch.zeros(0, *units.state_shape))
        self.register_buffer("weights", torch.zeros(0, units.action_size, dtype=torch.float64))
        self.register_load_state_dict_pre_hook(take_saved_sizes)

    def features(self, states: Tensor) -> Tensor:
        return basis(states, self.centres, self.width).double()

    def scores(self, states: Tensor) -> Tensor:
        return self.features(states) @ self.weights

    def choose(self, states: Tensor) -> Tensor:
        return one_hot(self.scores(states).argmax(-1), self.units.action_size).float()

    def add_states(self, states: Tensor, value: float) -> None:
        """Give the table a row for each that it lacks, with this value for every action."""
        for state in states:
            if not (self.centres == state).all(1).any():
                self.centres = torch.cat([self.centres, state[None]])
                self.weights = torch.cat([self.weights, torch.full_like(self.weights[:1], value)])

    def cells(self) -> int:
        return self.centres.numel()


def take_saved_sizes(module: torch.nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A table grows with the queries, so a saved one may be larger than the module's own."""
    for name, buffer in list(module.named_buffers(recurse=False)):
        if prefix + name in state:
            setattr(module, name, buffer.new_empty(state[prefix + name].shape))
