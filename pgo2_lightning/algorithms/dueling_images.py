"""The same on images, in two stages: the encoder learns by cloning, and all else on its features.

A value needs millions of rows, and a row of features costs far less than a row of pixels.
"""

import copy
from dataclasses import replace
from functools import cached_property
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from pgo2_lightning.algorithms.base import Figures, Setup
from pgo2_lightning.algorithms.dueling import DuelingPGO2
from pgo2_lightning.algorithms.recipe import Recipe
from pgo2_lightning.data.episodes import episode_ends
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.datamodules.offline import Minibatch
from pgo2_lightning.losses.value import prior_loss
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.units import Units, discounted_returns

_ROWS_SHARE = 0.25  # of offline.batch_size, for the encoder
_RATE_SHARE = 0.5  # of every learning rate
_LATER_SHARE = 0.4  # of offline.steps, on the features: more fits the advantage to noise
_VALUE_WEIGHT = 0.025
_AT_ONCE = 128


class ImagePGO2(DuelingPGO2):
    def __init__(self, setup: Setup, recipe: Recipe) -> None:
        super().__init__(setup, recipe)
        self.encoder_steps, self.steps = self.steps, self.steps + ceil(_LATER_SHARE * self.steps)
        cloned = self.policy.network.group("encoder", "prior", "value")
        self.encoder_adam = self.adam(cloned)
        self.set_rates(1.0)
        self.target.encoder = nn.Flatten()
        self._stack: tuple[Batch, Batch] | None = None

    @cached_property
    def learning(self) -> ConcavePolicy:
        """The policy's own weights, less the encoder."""
        policy, network = copy.copy(self.policy), copy.copy(self.policy.network)
        network._modules = network._modules | {"encoder": nn.Flatten()}
        policy._modules = policy._modules | {"network": network}
        return policy

    def progress(self, step: int) -> float:
        if step < self.encoder_steps:
            return step / self.encoder_steps
        return (step - self.encoder_steps) / (self.steps - self.encoder_steps)

    def set_rates(self, share: float) -> None:
        super().set_rates(_RATE_SHARE * share)

    def buffer(self, log: Transitions, units: Units) -> Batch:
        """Rows with no states. Each stage looks up its own."""
        self.frames, device = log, units.mean.device
        actions, rewards, terminated, rows = (
            torch.tensor(column, device=device)
            for column in (log.actions, log.rewards, log.terminated, np.arange(len(log)))
        )
        nothing = rewards.new_zeros(len(log), 0)
        returns = rewards.new_tensor(discounted_returns(log, self.algo.gamma))
        self.observed = units.value.value(returns)
        self.blank = Batch(nothing, units.action(actions), rewards, nothing, terminated, rows)
        return self.blank

    def advance(self, batch: Minibatch) -> Figures:
        if batch.step < self.encoder_steps:
            rows = batch.stack[batch.rows]
            rows = rows[: max(round(_ROWS_SHARE * len(rows)), 1)]
            images = self._states(self.frames.observations, rows.rows.cpu().numpy())
            return self.stage(self.update_encoder, images, rows)
        if self._stack is None or self._stack[0] is not batch.stack:
            self._stack = batch.stack, self.features[batch.stack.rows]
        return super().advance(Minibatch(batch.step, self._stack[1], batch.rows))

    def update_encoder(self, images: Tensor, batch: Batch) -> Figures:
        network = self.policy.network
        features, even = network.encode(images), torch.ones_like(batch.rewards)
        cloning = prior_loss(network.prior(features)[0], batch.actions, even, network.discrete)
        value = mse_loss(network.value(features), self.observed[batch.rows])
        self.descend(self.encoder_adam, cloning + _VALUE_WEIGHT * value)
        return {"loss/prior": cloning, "loss/value": value}

    @cached_property
    def features(self) -> Batch:
        """The whole log, once the encoder has learned."""
        log = self.frames
        states = self._encoded(log.observations, np.arange(len(log)))
        ends = episode_ends(log)
        following = states.roll(-1, 0)
        following[ends] = self._encoded(log.next_observations, ends)
        logged = replace(self.blank, states=states, next_states=following)
        self.look_ahead(log, logged)
        return logged

    @torch.no_grad()
    def _encoded(self, images: np.ndarray, rows: np.ndarray) -> Tensor:
        parts = np.array_split(rows, len(rows) // _AT_ONCE + 1)
        return torch.cat([self.policy.network.encode(self._states(images, p)) for p in parts])

    def _states(self, images: np.ndarray, rows: np.ndarray) -> Tensor:
        return self.units.state(torch.from_numpy(images[rows]).to(self.units.mean.device))
