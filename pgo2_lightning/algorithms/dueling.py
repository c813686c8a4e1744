"""Algorithm 1 on a narrow log: Q is a state value plus an advantage, and each has its own loss.

One action changes a return by far less than a network's error in that return. The advantage is
therefore fitted to the value's own residual, in which most of that error cancels.
"""

from itertools import pairwise
from math import exp
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from pgo2_lightning import ranks
from pgo2_lightning.algorithms.base import Figures, Setup
from pgo2_lightning.algorithms.pgo2 import PGO2
from pgo2_lightning.algorithms.recipe import Recipe
from pgo2_lightning.algorithms.windows import edges, window_length, windows
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.datamodules.offline import Minibatch
from pgo2_lightning.losses import value as losses
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.units import Units

_TRACKING = 0.2  # how far the target value, the unit and the pull move in a period
_OUTLIER = 5.0  # in the advantage's unit
_SHARPER = 3.0  # this advantage is sure enough to weigh μ's rows by so much more


class Residuals(NamedTuple):
    returns: Tensor  # n steps of reward, and then V′
    advantages: Tensor  # those less V′(s)


class DuelingPGO2(PGO2):
    dueling = True
    returns: Tensor
    discounts: Tensor
    last: Tensor
    at_edge: Tensor
    ahead: Tensor  # each row's next state
    _residuals: tuple[Batch, Residuals] | None = None

    def __init__(self, setup: Setup, recipe: Recipe) -> None:
        super().__init__(setup, recipe)
        self.lay_out(0, self.steps)

    def lay_out(self, encoder: int, rest: int) -> None:
        """The updates of each stage: of an encoder, of V alone, and of all the rest."""
        self.encoder_end, self.value_end = encoder, encoder + self.algo.value_steps
        self.steps = self.value_end + rest

    def progress(self, step: int) -> float:
        """The rates begin anew in each stage."""
        stages = pairwise((0, self.encoder_end, self.value_end, self.steps))
        return next(((step - first) / (end - first) for first, end in stages if step < end), 1.0)

    def buffer(self, log: Transitions, units: Units) -> Batch:
        """What the datamodule draws its rows from, once the module is on its device."""
        logged = Batch.of(log, units)
        self.look_ahead(log, logged)
        return logged

    def look_ahead(self, log: Transitions, logged: Batch) -> None:
        length = self.algo.return_steps or window_length(log)
        value, steps = self.units.value, windows(log, length, self.algo.gamma)
        centred = (steps.returns - (1 - steps.discounts) * value.offset) / value.scale
        at_edge = np.zeros(len(log), bool)
        if self.algo.avoid_edges:
            at_edge = edges(log, logged.states, logged.next_states)
        columns = {
            "returns": logged.rewards.new_tensor(centred),
            "discounts": logged.rewards.new_tensor(steps.discounts),
            "last": logged.rows.new_tensor(steps.last),
            "at_edge": logged.terminated.new_tensor(at_edge),
            "ahead": logged.next_states,
        }
        for name, column in columns.items():
            self.register_buffer(name, column, persistent=False)

    def advance(self, batch: Minibatch) -> Figures:
        if self._residuals is None or self._residuals[0] is not batch.stack:
            self._residuals = batch.stack, self.stage(self.residuals, batch.stack)
        rows, targets = batch.stack[batch.rows], self._residuals[1]
        own = Residuals(*(part[batch.rows] for part in targets))
        value_alone = batch.step < self.value_end
        figures = self.stage(self.update_value if value_alone else self.update_parts, rows, own)
        if (batch.step + 1) % self.algo.target_period == 0:
            self.decay(value_alone)
            self.stage(self.track, rows, targets.advantages)
            if not value_alone:
                figures |= self.stage(self.update_metric, batch.stack)
        return figures

    @torch.no_grad()
    def residuals(self, stack: Batch) -> Residuals:
        target, last = self.target, self.last[stack.rows]
        following = target.value(target.encode(self.ahead[last]))
        # Beyond an edge lies no more than the log's mean return, which is 0 in these units.
        following = torch.where(self.at_edge[last], following.clamp(max=0), following)
        returns = self.returns[stack.rows] + self.discounts[stack.rows] * following
        return Residuals(returns, returns - target.value(target.encode(stack.states)))

    def update_value(self, batch: Batch, targets: Residuals) -> Figures:
        network = self.learning.network
        value = network.value(network.encode(batch.states))
        loss = losses.expectile_loss(value, targets.returns, self.recipe.expectile)
        return {"loss/value": self.descend(self.q_adam, loss)}

    def update_parts(self, batch: Batch, targets: Residuals) -> Figures:
        network = self.learning.network
        features = network.encode(batch.states)
        prior, value = network.prior(features)[0], network.value(features)
        if self.algo.value_steps:
            value = value.detach()
        advantage = network.advantage(features, prior)
        if network.discrete:
            logged = advantage(batch.actions[:, None])[:, 0, 0]
            weights = torch.ones_like(logged)  # the pull adds log μ to Q, which is the same tilt
        else:
            pair = torch.stack([batch.actions, prior.detach().clamp(-1, 1)], dim=1)
            logged, usual = advantage(pair)[..., 0].unbind(1)
            sharpness = _SHARPER * self.recipe.sharpness
            weights = losses.advantage_weights((logged - usual).detach(), sharpness)
        terms = {
            "loss/q": 2 * huber_loss(logged, targets.advantages / network.unit, delta=_OUTLIER),
            "loss/prior": losses.prior_loss(prior, batch.actions, weights, network.discrete),
            "loss/value": losses.expectile_loss(value, targets.returns, self.recipe.expectile),
        }
        self.descend(self.q_adam, torch.stack(list(terms.values())).sum())
        return terms

    @torch.no_grad()
    def decay(self, value_alone: bool) -> None:
        """A period's worth, of what is learning. The rate changes, so this is in no CUDA graph."""
        if not self.algo.weight_decay:
            return
        network, rate = self.policy.network, self.q_adam.param_groups[0]["lr"]
        weights: list[Tensor] = [] if value_alone else [*network.q_own.path.parameters()]
        if value_alone or not self.algo.value_steps:
            weights += network.group("value")
        for weight in weights:
            weight.mul_(exp(-rate * self.algo.weight_decay * self.algo.target_period))

    @torch.no_grad()
    def track(self, batch: Batch, advantages: Tensor) -> None:
        network = self.learning.network
        spread = ranks.mean(advantages.std(correction=0)).clamp(min=1e-4)
        network.unit.lerp_(spread, _TRACKING)
        here = network.objective(network.encode(batch.states))
        if here.discrete:
            values, likely = here.q(network.every_action())[..., 0], here.prior[:, 0].exp()
            apart = values - (likely * values).sum(-1, keepdim=True)
            slope = (likely * apart.square()).sum(-1).mean().sqrt()
        else:
            slope = here.value_and_gradient(here.prior)[1].square().mean().sqrt() / 2
        network.pull.lerp_(self.recipe.pull * ranks.mean(slope), _TRACKING)
        old, new = (module.group("value", "encoder") for module in (self.target, network))
        for kept, latest in zip(old, new, strict=True):
            kept.lerp_(latest, _TRACKING)
