"""A dueling Q on images: the encoder learns by cloning, and all else on its features.

A value needs millions of rows, and a row of features costs far less than a row of pixels.
"""

import copy
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from pgo2_lightning.algorithms.config import AlgoConfig
from pgo2_lightning.algorithms.pgo2.windows import LookAhead
from pgo2_lightning.data.episodes import episode_ends
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.losses.value import prior_loss
from pgo2_lightning.policies.batch import Batch, ImageBuffer
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.images import Images
from pgo2_lightning.policies.units import discounted_returns

_VALUE_WEIGHT = 0.025
_AT_ONCE = 128


class EncodedLog:
    """`rows` have no states. Each stage looks up its own."""

    def __init__(self, log: Transitions, policy: ConcavePolicy, config: AlgoConfig) -> None:
        self.log, self.network, self.units, self.config = log, policy.network, policy.units, config
        self.images = ImageBuffer(log, self.units)
        self.rows = self.images.stateless
        returns = self.units.mean.new_tensor(discounted_returns(log, config.gamma))
        self.returns = self.units.value.value(returns)

    def images_of(self, batch: Batch) -> Tensor:
        return self.units.state(self.images.now[batch.rows])

    def cloning_loss(self, images: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        network = self.network
        features, even = network.encode(images), torch.ones_like(batch.rewards)
        cloning = prior_loss(network.prior(features)[0], batch.actions, even, network.discrete)
        value = mse_loss(network.value(features), self.returns[batch.rows])
        return cloning + _VALUE_WEIGHT * value, {"loss/prior": cloning, "loss/value": value}

    @cached_property
    def features(self) -> Batch:
        """The whole log, once the encoder has learned."""
        states = self._encoded(self.images.now, self.rows.rows)
        ends = self.rows.rows.new_tensor(episode_ends(self.log))
        following = states.roll(-1, 0)
        following[ends] = self._encoded(self.images.after, ends)
        return replace(self.rows, states=states, next_states=following)

    @cached_property
    def ahead(self) -> LookAhead:
        return LookAhead.of(self.log, self.features, self.units, self.config)

    @torch.no_grad()
    def _encoded(self, images: Images, rows: Tensor) -> Tensor:
        parts = rows.tensor_split(len(rows) // _AT_ONCE + 1)
        return torch.cat([self.network.encode(self.units.state(images[part])) for part in parts])


def without_encoder(policy: ConcavePolicy) -> ConcavePolicy:
    """The policy's own weights, reading features."""
    policy, network = copy.copy(policy), copy.copy(policy.network)
    network._modules = network._modules | {"encoder": nn.Flatten()}
    policy._modules = policy._modules | {"network": network}
    return policy
