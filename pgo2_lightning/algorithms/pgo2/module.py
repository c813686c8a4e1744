"""Algorithm 1: offline training of Q, Φ and Ψ.

    for each step t:
        draw a minibatch B, and give it targets y from Q′      solve_targets    equation 1
        take a gradient step on (Q(s, a) − y)²                 update_q
        every T₀ steps:
            Q′ ← Q                                             update_target
            train Φ and Ψ on the period's rows, B₁             update_metric    equation 2

On a narrow log Q is dueling: a state value plus an advantage, each with its own loss. One action
changes a return by far less than a network's error in that return, so the advantage is fitted to
the value's own residual, in which most of that error cancels. Its V is an upper expectile, so it
runs above the returns that follow, as a soft backup's Q runs below: neither estimates a return.
"""

import copy
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from math import ceil, exp
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss, mse_loss

from pgo2_lightning import ranks
from pgo2_lightning.algorithms.base import Algorithm, Metrics, group_of
from pgo2_lightning.algorithms.pgo2.images import EncodedLog, without_encoder
from pgo2_lightning.algorithms.pgo2.recipe import Recipe, tabular_targets
from pgo2_lightning.algorithms.pgo2.windows import LookAhead
from pgo2_lightning.algorithms.setup import Setup
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.datamodules.offline import Minibatch
from pgo2_lightning.losses import value as losses
from pgo2_lightning.networks.encoders import is_image
from pgo2_lightning.policies.batch import Batch, Buffer
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.metric_training import METRIC_GROUPS, metric_losses
from pgo2_lightning.solvers.greedy import greedy

# Under the tabular backup the best action must lead by a multiple of its true lead, up to a cap.
_WIDEN, _MARGIN, _RANKING = 3.0, 0.03, 0.3
# Over discrete actions, a nat of log μ is weighed against this many standard deviations of Q.
_DISCRETE_SLOPE = 4.0

_TRACKING = 0.2  # dueling: how far the target value, the unit and the pull move in a period
_OUTLIER = 5.0  # in the advantage's unit
_SHARPER = 3.0  # this advantage is sure enough to weigh μ's rows by so much more

_IMAGE_ROWS = 0.25  # of offline.batch_size, for an image encoder
_IMAGE_RATE = 0.5  # of every learning rate
_FEATURE_STEPS = 0.4  # of offline.steps, on its features: more fits the advantage to noise


class Targets(NamedTuple):
    """What the target network says of each of one period's rows."""

    returns: Tensor  # y; under the tabular backup, one for every action
    gap: Tensor | None = None  # the solver's
    weights: Tensor | None = None  # of the prior's regression
    logged_q: Tensor | None = None  # Q′(s, a), of which the in-sample value is an expectile
    slope: Tensor | None = None  # how much Q′ typically changes with the action: the pull's unit
    advantages: Tensor | None = None  # dueling: y − V′(s)

    def of(self, rows: slice) -> "Targets":
        parts: Any = (part if part is None or not part.ndim else part[rows] for part in self)
        return Targets(*parts)


class PGO2(Algorithm):
    """PGO²: a Q that is concave in the action, and a pseudometric that shares its backbone.

    The log's coverage chooses the backup. Under `bf16-mixed`, Q's update is mixed, and the targets
    and the pseudometric stay in float32.

    Example:
        ```
        model = PGO2(data.spec, gamma=0.95, model={"width": 256})
        Trainer(max_steps=3000).fit(model, data)
        model.policy.act(observation)
        ```
    """

    reads_periods = True
    policy: ConcavePolicy

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        algo, self.metric, self.solver = setup.algo, setup.metric, setup.solver
        self.recipe = recipe = Recipe.choose(setup.spec, algo)
        self.in_sample = recipe.backup == "in_sample"
        self.dueling = self.in_sample and setup.model.dueling
        model = replace(recipe.model(setup.model), dueling=self.dueling)
        self.policy = policy = ConcavePolicy(setup.units, model, setup.solver.iterations)
        self.target = copy.deepcopy(policy.network).requires_grad_(False)
        self.uses_prior = self.in_sample or recipe.pull > 0 or policy.network.centred

        group = policy.network.group
        self.q_adam = self.adam(group("q", "prior", "value"))
        self.q_adam.add_param_group(
            group_of(group("shared"), setup.offline.lr * algo.shared_lr_share)
        )
        self.metric_adam = self.adam(group(*METRIC_GROUPS), self.metric.lr)

        # A dueling Q may first train an image encoder, and then V alone.
        self.encoder_steps, self.value_steps = 0, algo.value_steps * self.dueling
        if self.dueling and is_image(setup.units.state_shape):
            self.encoder_steps, self.steps = self.steps, ceil(_FEATURE_STEPS * self.steps)
            self.encoder_adam = self.adam(group("encoder", "prior", "value"))
            self.target.encoder = nn.Flatten()
            self.set_rates(1.0)
        self.steps += self.encoder_steps + self.value_steps
        self.gaps: Tensor | None = None  # the solver's, for this period's rows
        self._period: tuple[Batch, Batch, Targets] | None = None

    def advance(self, batch: Minibatch) -> Metrics:
        encoder_end, value_end = self.stage_ends()
        if batch.step < encoder_end:
            rows = batch.stack[batch.rows]
            rows = rows[: max(round(_IMAGE_ROWS * len(rows)), 1)]
            return self.stage(self.update_encoder, self.encoded.images_of(rows), rows)

        with self.full_precision():
            stack, targets = self.period_of(batch.stack)
        rows, value_alone = stack[batch.rows], batch.step < value_end
        update = self.update_dueling_q if self.dueling else self.update_q
        update = self.update_value if value_alone else update
        metrics = self.stage(update, rows, targets.of(batch.rows))

        if (batch.step + 1) % self.algo.target_period == 0:
            with self.full_precision():
                if self.dueling:
                    self.decay_weights(value_alone)
                    self.stage(self.update_dueling_target, rows, targets.advantages)
                else:
                    self.stage(self.update_target, targets.slope)
                if not value_alone:
                    metrics |= self.stage(self.update_metric, stack)
        return metrics

    def period_of(self, drawn: Batch) -> tuple[Batch, Targets]:
        """The target is frozen for a period, so all of the period's rows are solved together."""
        if self._period is None or self._period[0] is not drawn:
            stack = drawn
            if self.encoder_steps:
                stack = self.encoded.features[drawn.rows]
                self.ahead = self.encoded.ahead
            solve = self.solve_dueling_targets if self.dueling else self.solve_targets
            self._period = drawn, stack, self.stage(solve, stack)
            self.gaps = self._period[2].gap
        return self._period[1:]

    # Algorithm 1's lines

    @torch.no_grad()
    def solve_targets(self, stack: Batch) -> Targets:
        if self.recipe.backup == "tabular":
            returns, gap = self.exact[self.row_states[stack.rows]], None
        else:
            next_values, gap = self.next_values(stack)
            returns = self.units.value.backup(stack.rewards, next_values, stack.terminated)
        if not self.uses_prior:
            return Targets(returns, gap)

        here = self.target.objective(self.target.encode(stack.states))
        if here.discrete:
            values = here.q(self.target.every_action())[..., 0]
            logged_q = (values * stack.actions).sum(-1)
            prior_q = (values * here.prior[:, 0].exp()).sum(-1)
            slope = _DISCRETE_SLOPE * values.std(-1, correction=0).mean()
        else:
            logged_q = here.q(stack.actions[:, None])[:, 0, 0]
            at_prior, gradient = here.value_and_gradient(here.prior)
            prior_q, slope = at_prior[:, 0], gradient.square().mean().sqrt() / 2
        weights = losses.advantage_weights(logged_q - prior_q, self.recipe.sharpness)
        return Targets(returns, gap, weights, logged_q, slope)

    def next_values(self, stack: Batch) -> tuple[Tensor, Tensor | None]:
        """max over a of Q′(s′, a), and the solver's gaps; or a soft or an in-sample value."""
        features = self.target.encode(stack.next_states)
        if self.in_sample:
            return self.target.prior(features)[1], None
        objective = self.target.objective(features)
        if objective.discrete and self.algo.soft_backup and self.recipe.pull > 0:
            values = objective.q(self.target.every_action())[..., 0]
            soft = losses.soft_value(values, objective.prior[:, 0], objective.pull)
            scale = self.units.value
            lowest, highest = ((v - scale.offset) / scale.scale for v in self.recipe.value_bounds)
            return soft.clamp(lowest, highest), None
        best = greedy(objective, self.solver.train_iterations, self.solver.method)
        return best.value - objective.bonus(best.action[:, None])[:, 0], best.gap

    def update_q(self, batch: Batch, targets: Targets) -> Metrics:
        """Moves the shared part, Q's own, the prior μ and its value."""
        network = self.policy.network
        features = network.encode(batch.states)
        prior, value = network.prior(features) if self.uses_prior else (0 * batch.actions, None)
        q = network.objective(features, prior).q
        tabular = self.recipe.backup == "tabular"
        predicted = q(network.every_action() if tabular else batch.actions[:, None])[..., 0]
        terms = {"loss/q": mse_loss(predicted, targets.returns.view_as(predicted))}
        if tabular:
            top, best = targets.returns.max(-1, keepdim=True)
            margins = (_WIDEN * (top - targets.returns)).clamp(max=_MARGIN)
            one_hot = network.every_action()[0, best[:, 0]]
            terms["loss/ranking"] = _RANKING * losses.ranking_loss(predicted, one_hot, margins)
        if (weights := targets.weights) is not None:
            terms["loss/prior"] = losses.prior_loss(prior, batch.actions, weights, network.discrete)
            if self.in_sample and value is not None and (logged_q := targets.logged_q) is not None:
                terms["loss/value"] = losses.expectile_loss(value, logged_q, self.algo.expectile)
        self.descend(self.q_adam, torch.stack(list(terms.values())).sum())
        return terms

    @torch.no_grad()
    def update_target(self, slope: Tensor | None) -> None:
        network = self.policy.network
        if slope is not None:
            network.pull.copy_(self.recipe.pull * ranks.mean(slope))
        old, new = ([*module.parameters(), module.pull] for module in (self.target, network))
        for kept, latest in zip(old, new, strict=True):
            kept.copy_(latest)

    def update_metric(self, stack: Batch) -> Metrics:
        """Moves the shared part, Φ's own and Ψ, on rows drawn from the period's."""
        metrics, generator = {}, self.noise.generator
        for _ in range(self.metric.updates):
            batch = stack.sample(self.metric.batch_size, generator)
            phi_loss, psi_loss = metric_losses(self.learning, batch, self.metric, generator)
            self.descend(self.metric_adam, phi_loss + psi_loss)
            metrics = {"loss/phi": phi_loss, "loss/psi": psi_loss}
        return metrics

    # The same lines for a dueling Q

    @torch.no_grad()
    def solve_dueling_targets(self, stack: Batch) -> Targets:
        """n steps of reward, and then V′."""
        target, ahead = self.target, self.ahead
        last = ahead.last[stack.rows]
        following = target.value(target.encode(ahead.next_states[last]))
        # Beyond an edge lies no more than the log's mean return, which is 0 in these units.
        following = torch.where(ahead.at_edge[last], following.clamp(max=0), following)
        returns = ahead.returns[stack.rows] + ahead.discounts[stack.rows] * following
        return Targets(returns, advantages=returns - target.value(target.encode(stack.states)))

    def update_dueling_q(self, batch: Batch, targets: Targets) -> Metrics:
        network = self.learning.network
        features = network.encode(batch.states)
        prior, value = network.prior(features)[0], network.value(features)
        if self.value_steps:  # so that the advantage is fitted to residuals that no longer move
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
        assert targets.advantages is not None
        terms = {
            "loss/q": 2 * huber_loss(logged, targets.advantages / network.unit, delta=_OUTLIER),
            "loss/prior": losses.prior_loss(prior, batch.actions, weights, network.discrete),
            "loss/value": losses.expectile_loss(value, targets.returns, self.recipe.expectile),
        }
        self.descend(self.q_adam, torch.stack(list(terms.values())).sum())
        return terms

    @torch.no_grad()
    def update_dueling_target(self, batch: Batch, advantages: Tensor) -> None:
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

    @torch.no_grad()
    def decay_weights(self, value_alone: bool) -> None:
        """A period's worth, of what is learning. The rate changes, so this is in no graph."""
        if not self.algo.weight_decay:
            return
        network, rate = self.policy.network, float(self.q_adam.param_groups[0]["lr"])
        weights: list[Tensor] = [] if value_alone else [*network.q_own.path.parameters()]
        if value_alone or not self.value_steps:
            weights += network.group("value")
        for weight in weights:
            weight.mul_(exp(-rate * self.algo.weight_decay * self.algo.target_period))

    # The stages before them

    def update_encoder(self, images: Tensor, batch: Batch) -> Metrics:
        loss, metrics = self.encoded.cloning_loss(images, batch)
        self.descend(self.encoder_adam, loss)
        return metrics

    def update_value(self, batch: Batch, targets: Targets) -> Metrics:
        network = self.learning.network
        value = network.value(network.encode(batch.states))
        loss = losses.expectile_loss(value, targets.returns, self.recipe.expectile)
        return {"loss/value": self.descend(self.q_adam, loss)}

    def stage_ends(self) -> tuple[int, int]:
        """Of the encoder's updates, and of those of V alone."""
        both = self.encoder_steps + self.value_steps
        return round(self.stretch * self.encoder_steps), round(self.stretch * both)

    def progress(self, step: int) -> float:
        """The rates begin anew in each stage."""
        stages = pairwise((0, *self.stage_ends(), self.steps))
        return next(((step - first) / (end - first) for first, end in stages if step < end), 1.0)

    def set_rates(self, share: float, optimizers: Any = None) -> None:
        super().set_rates(_IMAGE_RATE * share if self.encoder_steps else share)

    @cached_property
    def learning(self) -> ConcavePolicy:
        """The policy, as it reads the states of a minibatch."""
        return without_encoder(self.policy) if self.encoder_steps else self.policy

    # What a Trainer and a run ask of it

    def buffer(self, log: Transitions) -> Buffer:
        if self.encoder_steps:
            self.encoded = EncodedLog(log, self.policy, self.algo)
            return self.encoded.rows
        buffer = super().buffer(log)
        if self.recipe.backup == "tabular":
            self.exact, self.row_states = tabular_targets(log, self.units)
        elif self.dueling:
            assert isinstance(buffer, Batch)
            self.ahead = LookAhead.of(log, buffer, self.units, self.algo)
        return buffer

    def q_values(self, states: Tensor, actions: Tensor) -> Tensor:
        network = self.policy.network
        q = network.objective(network.encode(states)).q(actions[:, None])
        return self.units.value.user_value(q[:, 0, 0])

    def findings(self) -> dict[str, Any]:
        return super().findings() | {"backup": self.recipe.backup, "pull": self.recipe.pull}
