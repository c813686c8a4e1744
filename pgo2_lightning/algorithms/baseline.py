"""The base of every method but PGO², and of your own: write `update`, and the rest follows."""

import copy
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot
from torch.optim import SGD, Adam, Optimizer

from pgo2_lightning import ranks
from pgo2_lightning.algorithms.base import Algorithm, Setup
from pgo2_lightning.datamodules.offline import Minibatch
from pgo2_lightning.networks.ensemble import Network
from pgo2_lightning.policies.batch import Batch, Buffer, buffer_of
from pgo2_lightning.seeding import Noise, stream

Figures = dict[str, Tensor]
_Module = TypeVar("_Module", bound=nn.Module)


class Baseline(Algorithm):
    """`update` needs no Trainer, so the same code goes on training on the queries.

    States are standardised, and actions lie in [−1, 1] or are one-hot. Whatever training changes
    must be a parameter or a buffer, and equal on every rank; then a resumed run is exact.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.units, self.algo = setup.units, setup.algo
        root_mean_square = float(torch.tensor(setup.log.rewards).double().square().mean().sqrt())
        self.reward_scale = setup.algo.reward_scale or 1 / (root_mean_square or 1)
        self.adams: list[Optimizer] = []
        # Lightning counts steps of the optimizers that it wraps, so it wraps one that only counts.
        self.clock = nn.Parameter(torch.zeros(()))

    def update(self, batch: Batch, noise: Noise, step: int) -> Figures:
        """One update, and its losses by TensorBoard tag. Rewards are times `reward_scale`."""
        raise NotImplementedError

    def explore(self, states: Tensor, noise: Noise) -> Tensor:
        """A query's action: the policy's, plus Gaussian noise or ε-greedy."""
        actions, share = self.policy.choose(states), self.algo.exploration
        if not self.units.discrete:
            return (actions + share * noise.normal(*actions.shape)).clamp(-1, 1)
        count = self.units.action_size
        other = one_hot(noise.integers(count, len(states)), count).to(actions)
        return torch.where(noise.uniform(len(states), 1) < share, other, actions)

    def learn_online(self, asked: Batch, noise: Noise) -> Figures:
        """After each query. `asked` holds all so far, with rewards in the user's units."""
        online, size = self.given.online, self.given.offline.batch_size
        figures: Figures = {}
        fresh = round(online.replay_share * size)
        for step in self.online_steps(asked):
            batch = asked.sample(fresh, noise.generator)
            batch += self.logged.sample(size - fresh, noise.generator)
            figures |= self.update(self.scaled(batch), noise, step)
        return figures

    def online_steps(self, asked: Batch) -> range:
        """The numbers of the updates that follow the latest query."""
        each = self.given.online.updates_per_query
        return range(self.steps + (len(asked) - 1) * each, self.steps + len(asked) * each)

    @cached_property
    def logged(self) -> Buffer:
        """The log, with rewards in the user's units. Not for the constructor: it has a device."""
        return buffer_of(self.given.log, self.units)

    def scaled(self, batch: Batch) -> Batch:
        return replace(batch, rewards=batch.rewards * self.reward_scale)

    def network(self, outputs: int, members: int = 1, takes_action: bool = False) -> Network:
        """A new network, of the size and with the encoder that `model.*` sets."""
        action_size = self.units.action_size if takes_action else 0
        return Network(self.units.state_shape, self.given.model, outputs, members, action_size)

    def adam(self, parameters: Iterable[Tensor], lr: float | None = None) -> Optimizer:
        """An optimizer that is checkpointed and scheduled. The rate defaults to `offline.lr`."""
        lr = self.given.offline.lr if lr is None else lr
        self.adams.append(Adam([{"params": [*parameters], "initial_lr": lr}], lr, fused=True))
        return self.adams[-1]

    def descend(self, optimizer: Optimizer, loss: Tensor) -> Tensor:
        """One step on the ranks' mean gradient, for that optimizer's parameters alone."""
        ranks.descend(optimizer, loss)
        return loss.detach()

    def backup(self, batch: Batch, next_values: Tensor) -> Tensor:
        """r + γ·V(s′), where only a terminal state has no future."""
        return batch.rewards + self.algo.gamma * torch.where(batch.terminated, 0.0, next_values)

    def target_of(self, module: _Module) -> _Module:
        return copy.deepcopy(module).requires_grad_(False)

    @torch.no_grad()
    def track(self, target: nn.Module, source: nn.Module, share: float | None = None) -> None:
        """Move a target toward its network, by `algo.tau` unless told."""
        share = self.algo.tau if share is None else share
        torch._foreach_lerp_([*target.parameters()], [*source.parameters()], share)

    def move_target(self, target: nn.Module, source: nn.Module, step: int) -> None:
        """Over discrete actions, where the authors copy the whole network now and then."""
        if self.algo.copy_every is None:
            self.track(target, source)
        elif step % self.algo.copy_every == 0:
            self.track(target, source, 1.0)

    def set_rates(self, share: float) -> None:
        for group in (group for optimizer in self.adams for group in optimizer.param_groups):
            group["lr"] = group["initial_lr"] * share

    def configure_optimizers(self) -> list[Optimizer]:
        return [SGD([self.clock], lr=0.0), *self.adams]

    def training_step(self, batch: Minibatch) -> Figures:
        if self.given.offline.cosine_decay:
            self.set_rates((1 + math.cos(math.pi * batch.step / self.steps)) / 2)
        noise = Noise(stream(self.given.seed, "update", batch.step, ranks.index()), self.device)
        figures = self.update(self.scaled(batch.stack[batch.rows]), noise, batch.step)
        optimizers = self.optimizers()
        (optimizers[0] if isinstance(optimizers, list) else optimizers).step()
        return {name: figure.detach() for name, figure in figures.items()}
