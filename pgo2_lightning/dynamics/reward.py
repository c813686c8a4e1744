"""The model of the reward."""

import torch
from torch import Tensor, nn

from pgo2_lightning.dynamics.networks import Residual
from pgo2_lightning.dynamics.reward_terms import RewardTerms


class Reward(nn.Module):
    """Known terms plus a network, in the user's units, of rows of (state, next state, action)."""

    reads: Tensor  # whether it reads the state, and the next state
    step: Tensor  # each column's typical change

    def __init__(self, size: int, actions: int, members: int, width: int, discrete: bool) -> None:
        super().__init__()
        self.sizes = [size, size, actions]
        self.terms = RewardTerms(sum(self.sizes))
        self.network = Residual(members, 3 * size, actions, 1, -(-width // 2), discrete)
        self.register_buffer("reads", torch.ones(2, dtype=torch.bool))
        self.register_buffer("step", torch.ones(size))

    def forward(self, transitions: Tensor) -> Tensor:
        transitions = self.masked(transitions)
        if not self.network.scale:
            return self.terms(transitions)
        states, following, actions = transitions.split(self.sizes, -1)
        change = self.reads.all() * ((following - states) / self.step).clamp(-10, 10)
        rest = self.network(torch.cat([states, following, change], -1), actions)[..., 0]
        return self.terms(transitions) + rest

    def masked(self, transitions: Tensor) -> Tensor:
        kept = nn.functional.pad(
            self.reads.repeat_interleave(self.sizes[0]), (0, self.sizes[2]), value=1
        )
        return transitions * kept
