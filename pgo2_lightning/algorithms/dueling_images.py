"""The same on images, in two stages: the encoder learns by cloning, and all else on its features.

A value needs millions of rows, and a row of features costs far less than a row of pixels.
"""

import copy
from dataclasses import replace
from functools import cached_property
from math import ceil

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
from pgo2_lightning.policies.batch import Batch, ImageBuffer
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.images import Images
from pgo2_lightning.policies.units import Units, discounted_returns

_ROWS_SHARE = 0.25  # of offline.batch_size, for the encoder
_RATE_SHARE = 0.5  # of every learning rate
_LATER_SHARE = 0.4  # of offline.steps, on the features: more fits the advantage to noise
_VALUE_WEIGHT = 0.025
_AT_ONCE = 128


class ImagePGO2(DuelingPGO2):
    observed: Tensor  # each row's return

    def __init__(self, setup: Setup, recipe: Recipe) -> None:
        super().__init__(setup, recipe)
        self.lay_out(setup.offline.steps, ceil(_LATER_SHARE * setup.offline.steps))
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

    def set_rates(self, share: float) -> None:
        super().set_rates(_RATE_SHARE * share)

    def buffer(self, log: Transitions, units: Units) -> Batch:
        """Rows with no states. Each stage looks up its own."""
        self.transitions, self.images = log, ImageBuffer(log, units)
        returns = units.mean.new_tensor(discounted_returns(log, self.algo.gamma))
        self.register_buffer("observed", units.value.value(returns), persistent=False)
        return self.images.stateless

    def advance(self, batch: Minibatch) -> Figures:
        if batch.step < self.encoder_end:
            rows = batch.stack[batch.rows]
            rows = rows[: max(round(_ROWS_SHARE * len(rows)), 1)]
            states = self.units.state(self.images.now[rows.rows])
            return self.stage(self.update_encoder, states, rows)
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
        log, stateless = self.transitions, self.images.stateless
        states = self._encoded(self.images.now, stateless.rows)
        ends = stateless.rows.new_tensor(episode_ends(log))
        following = states.roll(-1, 0)
        following[ends] = self._encoded(self.images.after, ends)
        logged = replace(stateless, states=states, next_states=following)
        self.look_ahead(log, logged)
        return logged

    @torch.no_grad()
    def _encoded(self, images: Images, rows: Tensor) -> Tensor:
        parts = rows.tensor_split(len(rows) // _AT_ONCE + 1)
        return torch.cat([self.policy.network.encode(self.units.state(images[p])) for p in parts])
