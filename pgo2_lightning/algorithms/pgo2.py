"""Algorithm 1: offline training of Q, Φ and Ψ."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from pgo2_lightning import ranks
from pgo2_lightning.algorithms.base import Algorithm, Figures, Setup
from pgo2_lightning.algorithms.recipe import Recipe, tabular_targets
from pgo2_lightning.datamodules.offline import Minibatch
from pgo2_lightning.losses import value as losses
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.metric_training import METRIC_GROUPS, metric_losses
from pgo2_lightning.solvers.greedy import greedy

# Under the tabular backup the best action must lead by a multiple of its true lead, up to a cap.
_WIDEN, _MARGIN, _RANKING = 3.0, 0.03, 0.3
# Over discrete actions, a nat of log μ is weighed against this many standard deviations of Q.
_DISCRETE_SLOPE = 4.0


class Targets(NamedTuple):
    """What the target network says of each of one period's rows. The last three go with a prior."""

    returns: Tensor  # y; under the tabular backup, one for every action
    gap: Tensor | None  # the solver's
    weights: Tensor | None = None  # of the prior's regression
    logged_q: Tensor | None = None  # Q′(s, a), of which the in-sample value is an expectile
    slope: Tensor | None = None  # how much Q′ typically changes with the action: the pull's unit

    def of(self, rows: slice) -> "Targets":
        parts: Any = (part if part is None or not part.ndim else part[rows] for part in self)
        return Targets(*parts)


class PGO2(Algorithm):
    """Q learns on every step. Every T₀ steps the target is copied, and Φ and Ψ learn."""

    dueling = False
    policy: ConcavePolicy
    exact: Tensor
    row_states: Tensor

    def __init__(self, setup: Setup, recipe: Recipe | None = None) -> None:
        super().__init__(setup)
        algo, self.metric, self.solver = setup.algo, setup.metric, setup.solver
        self.recipe = recipe = recipe or Recipe.choose(setup.log, setup.units.space, algo)
        model = replace(recipe.model(setup.model), dueling=self.dueling)
        self.policy = policy = ConcavePolicy(setup.units, model, setup.solver.iterations)
        self.target = copy.deepcopy(policy.network).requires_grad_(False)
        self.in_sample = recipe.backup == "in_sample"
        self.uses_prior = self.in_sample or recipe.pull > 0 or policy.network.centred
        if recipe.backup == "tabular":
            assert recipe.table is not None
            exact = torch.tensor(tabular_targets(recipe.table, algo.gamma))
            self.register_buffer("exact", policy.units.value.value(exact).float(), False)
            self.register_buffer("row_states", torch.tensor(recipe.table.row_states), False)
        group = policy.network.group
        self.q_adam = self.adam(group("q", "prior", "value"))
        self.q_adam.add(group("shared"), setup.offline.lr * algo.shared_lr_share)
        self.metric_adam = self.adam(group(*METRIC_GROUPS), self.metric.lr)
        self.gaps: Tensor | None = None  # the solver's, for this period's rows
        self._solved: tuple[Batch, Targets] | None = None

    @cached_property
    def learning(self) -> ConcavePolicy:
        """The policy, as it reads the states of a minibatch."""
        return self.policy

    def findings(self) -> dict[str, Any]:
        return {name: getattr(self.recipe, name) for name in ("coverage", "backup", "pull")}

    def q_values(self, states: Tensor, actions: Tensor) -> Tensor:
        network = self.policy.network
        q = network.objective(network.encode(states)).q(actions[:, None])
        return self.policy.units.value.user_value(q[:, 0, 0])

    def advance(self, batch: Minibatch) -> Figures:
        if self._solved is None or self._solved[0] is not batch.stack:
            self._solved = batch.stack, self.stage(self.solve_targets, batch.stack)
            self.gaps = self._solved[1].gap
        targets = self._solved[1]
        figures = self.stage(self.update_q, batch.stack[batch.rows], targets.of(batch.rows))
        if (batch.step + 1) % self.algo.target_period == 0:
            self.stage(self.copy_target, targets.slope)
            figures |= self.stage(self.update_metric, batch.stack)
        return figures

    @torch.no_grad()
    def solve_targets(self, stack: Batch) -> Targets:
        """The target is frozen for a period, so all of the period's rows are solved together."""
        if self.recipe.backup == "tabular":
            returns, gap = self.exact[self.row_states[stack.rows]], None
        else:
            next_values, gap = self.next_values(stack)
            returns = self.policy.units.value.backup(stack.rewards, next_values, stack.terminated)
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
            scale = self.policy.units.value
            lowest, highest = ((v - scale.offset) / scale.scale for v in self.recipe.value_bounds)
            return soft.clamp(lowest, highest), None
        best = greedy(objective, self.solver.train_iterations, self.solver.method)
        return best.value - objective.bonus(best.action[:, None])[:, 0], best.gap

    def update_q(self, batch: Batch, targets: Targets) -> Figures:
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
    def copy_target(self, slope: Tensor | None) -> None:
        network = self.policy.network
        if slope is not None:
            network.pull.copy_(self.recipe.pull * ranks.mean(slope))
        old, new = ([*module.parameters(), module.pull] for module in (self.target, network))
        for kept, latest in zip(old, new, strict=True):
            kept.copy_(latest)

    def update_metric(self, stack: Batch) -> Figures:
        figures, generator = {}, self.noise.generator
        for _ in range(self.metric.updates):
            batch = stack.sample(self.metric.batch_size, generator)
            phi_loss, psi_loss = metric_losses(self.learning, batch, self.metric, generator)
            self.descend(self.metric_adam, phi_loss + psi_loss)
            figures = {"loss/phi": phi_loss, "loss/psi": psi_loss}
        return figures
