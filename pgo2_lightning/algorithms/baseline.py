"""The base of every method but PGO², and of your own: write `update`, and the rest follows."""

import copy
from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot
from torch.optim.swa_utils import get_ema_multi_avg_fn

from pgo2_lightning.algorithms.base import Algorithm, Metrics
from pgo2_lightning.algorithms.setup import Setup
from pgo2_lightning.datamodules.offline import Minibatch
from pgo2_lightning.datamodules.spec import Spec
from pgo2_lightning.networks.encoders import is_image
from pgo2_lightning.networks.ensemble import Network
from pgo2_lightning.networks.precision import has_bf16, mixed_precision
from pgo2_lightning.policies.batch import Batch, Buffer, buffer_of
from pgo2_lightning.seeding import Noise

_WORTH_MIXING = 256**3
_Module = TypeVar("_Module", bound=nn.Module)


class Baseline(Algorithm):
    """`update` needs no Trainer, so the same code goes on training on the queries.

    States are standardised, and actions lie in [−1, 1] or are one-hot. Whatever training changes
    must be a parameter or a buffer, and equal on every rank; then a resumed run is exact.

    Rewards are divided by their root mean square, so that one set of weights serves any units.
    `update` may run in mixed precision. Raise `pgo2_lightning.errors.Unsuited` in the constructor
    to refuse a task, and override `explore` and `learn_online` to change the queries.
    """

    actions_per_row = 1  # about how many an update evaluates

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.reward_scale = setup.algo.reward_scale or 1 / (setup.spec.reward_size or 1)

    def update(self, batch: Batch, noise: Noise, step: int) -> Metrics:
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

    def learn_online(self, asked: Batch, noise: Noise) -> Metrics:
        """After each query. `asked` holds all so far, with rewards in the user's units."""
        online, size = self.given.online, self.given.offline.batch_size
        metrics: Metrics = {}
        fresh = round(online.replay_share * size)
        for step in self.online_steps(asked):
            batch = asked.sample(fresh, noise.generator)
            batch += self.logged.sample(size - fresh, noise.generator)
            metrics |= self.update(self.scaled(batch), noise, step)
        return metrics

    def online_steps(self, asked: Batch) -> range:
        """The numbers of the updates that follow the latest query."""
        each = self.given.online.updates_per_query
        return range(self.steps + (len(asked) - 1) * each, self.steps + len(asked) * each)

    @cached_property
    def logged(self) -> Buffer:
        """The log, with rewards in the user's units. Not for the constructor: it has a device."""
        return buffer_of(self.given.log, self.units)

    def attach(self, spec: Spec) -> None:
        super().attach(spec)
        vars(self).pop("logged", None)

    def scaled(self, batch: Batch) -> Batch:
        return replace(batch, rewards=batch.rewards * self.reward_scale)

    def network(self, outputs: int, members: int = 1, takes_action: bool = False) -> Network:
        """A new network, of the size and with the encoder that `model.*` sets.

        Call it as `network(states)`, or with `takes_action` as `network(states, actions)`. It
        returns (members, rows, outputs).
        """
        action_size = self.units.action_size if takes_action else 0
        return Network(self.units.state_shape, self.given.model, outputs, members, action_size)

    def backup(self, batch: Batch, next_values: Tensor) -> Tensor:
        """r + γ·V(s′), where only a terminal state has no future."""
        return batch.rewards + self.algo.gamma * torch.where(batch.terminated, 0.0, next_values)

    def target_of(self, module: _Module) -> _Module:
        """A frozen copy, for `track` to move."""
        return copy.deepcopy(module).requires_grad_(False)

    @torch.no_grad()
    def track(self, target: nn.Module, source: nn.Module, share: float | None = None) -> None:
        """Move a target toward its network, by `algo.tau` unless told."""
        share = self.algo.tau if share is None else share
        get_ema_multi_avg_fn(1 - share)([*target.parameters()], [*source.parameters()], None)

    def move_target(self, target: nn.Module, source: nn.Module, step: int) -> None:
        """Over discrete actions, where the authors copy the whole network now and then."""
        if self.algo.copy_every is None:
            self.track(target, source)
        elif step % self.algo.copy_every == 0:
            self.track(target, source, 1.0)

    def precision(self) -> AbstractContextManager:
        """Under `auto`, mixed where the products are large enough to repay the casts.

        That has been measured on CPUs alone, so a GPU mixes only when told to.
        """
        given, device = self.given, self.units.mean.device
        if torch.is_autocast_enabled(device.type):  # by the Trainer's own `precision`
            return nullcontext()
        work = given.offline.batch_size * self.actions_per_row * given.model.width**2
        large = work >= _WORTH_MIXING or is_image(self.units.state_shape)
        gains = large and device.type == "cpu" and has_bf16(device)
        choice = given.offline.precision
        return mixed_precision(device, gains if choice == "auto" else choice == "bf16")

    def variant(self, step: int) -> Hashable:
        """All that `update` makes of its step. Equal variants may share a graph."""
        return self.algo.copy_every and step % self.algo.copy_every == 0

    def advance(self, batch: Minibatch) -> Metrics:
        rows, step = batch.stack[batch.rows], batch.step
        return self.stage(self._update_on, rows, step, variant=self.variant(step))

    def _update_on(self, rows: Batch, step: int) -> Metrics:
        with self.precision():
            return self.update(self.scaled(rows), self.noise, step)
