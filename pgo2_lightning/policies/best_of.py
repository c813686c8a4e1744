"""Policies that propose many actions, and take the one that their first critic likes best."""

import torch
from torch import Tensor

from pgo2_lightning.losses.sampling import Gaussian
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.networks.ensemble import Network
from pgo2_lightning.networks.vae import ActionVAE
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.policies.units import Units


class BestOfPolicy(Policy):
    """The draws are made once and kept with the weights, so acting is deterministic."""

    critic: Network
    draws: Tensor

    def propose(self, states: Tensor, draws: Tensor) -> Tensor:
        """(B, n, A), from standard normal draws for each."""
        raise NotImplementedError

    def choose(self, states: Tensor) -> Tensor:
        actions = self.propose(states, self.draws.expand(states.shape[0], -1, -1))
        best = self.critic(states, actions, only_first=True)[0].argmax(1, keepdim=True)
        return actions.gather(1, best.expand(-1, -1, actions.shape[-1]))[:, 0]

    def cells(self) -> int:
        return super().cells() + len(self.draws) * self.model.width


class PerturbedPolicy(BestOfPolicy):
    """BCQ's: actions like the log's, each moved a little."""

    def __init__(
        self, units: Units, model: ModelConfig, critics: int, candidates: int, reach: float
    ) -> None:
        super().__init__(units, model, critics=critics, candidates=candidates, reach=reach)
        shape, size, self.reach = units.state_shape, units.action_size, reach
        self.critic = Network(shape, model, 1, critics, size)
        self.behaviour = ActionVAE(shape, model, size)
        self.perturbation = Network(shape, model, size, 1, size)
        self.register_buffer("draws", torch.randn(candidates, self.behaviour.latent_size))

    def propose(self, states: Tensor, draws: Tensor, by: Network | None = None) -> Tensor:
        """`by` stands in for the perturbation."""
        likely = self.behaviour.raw(states, draws).tanh().detach()
        moves = (self.perturbation if by is None else by)(states, likely)[0].tanh()
        return (likely + self.reach * moves).clamp(-1, 1)


class SampledPolicy(BestOfPolicy):
    """BEAR's: samples of a Gaussian actor."""

    def __init__(self, units: Units, model: ModelConfig, critics: int, candidates: int) -> None:
        super().__init__(units, model, critics=critics, candidates=candidates)
        shape, size = units.state_shape, units.action_size
        self.critic = Network(shape, model, 1, critics, size)
        self.actor = Network(shape, model, 2 * size)
        self.register_buffer("draws", torch.randn(candidates, size))

    def gaussian(self, states: Tensor) -> Gaussian:
        return Gaussian.of(self.actor(states)[0])

    def propose(self, states: Tensor, draws: Tensor) -> Tensor:
        return self.gaussian(states).raw(draws).tanh()
