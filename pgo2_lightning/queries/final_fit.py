"""The last line of Algorithm 2: retrain Q's own part, with the shared part held still."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import mse_loss, smooth_l1_loss

from pgo2_lightning.losses.descent import descend
from pgo2_lightning.losses.value import ranking_loss
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.queries.distillation import Answers, Targets
from pgo2_lightning.seeding import stream
from pgo2_lightning.solvers.greedy import greedy

_BATCH = 256
_TARGET_PERIOD = 10
_MARGIN = 0.05  # by which the taught discrete action should lead, in the advantage's unit


class FinalFit:
    """Trains a copy of the policy, so that more queries can follow."""

    groups: tuple[str, ...] = ("q",)

    def __init__(self, policy: ConcavePolicy, config: OnlineConfig, seed: int) -> None:
        self.policy = copy.deepcopy(policy)
        self.rate, self.seed, self.steps = config.fit_lr, seed, config.fit_steps
        self.optimizer = torch.optim.Adam(self.policy.network.group(*self.groups), fused=True)

    def run(self) -> None:
        for step in range(self.steps):
            self.step(step)

    def step(self, step: int) -> Tensor:
        warm_up, decay = min((step + 1) / 20, 1), (1 + math.cos(math.pi * step / self.steps)) / 2
        self.optimizer.param_groups[0]["lr"] = self.rate * warm_up * decay
        return descend(self.optimizer, self.loss(step, stream(self.seed, "final fit", step, 0)))

    def loss(self, step: int, generator: torch.Generator) -> Tensor:
        raise NotImplementedError


Run = Callable[[FinalFit], None]  # takes a fit's steps


class TemporalDifferenceFit(FinalFit):
    """As printed: equation 1 on the given transitions."""

    def __init__(self, policy: ConcavePolicy, config: OnlineConfig, seed: int, rows: Batch) -> None:
        super().__init__(policy, config, seed)
        self.rows = rows
        self.target = copy.deepcopy(policy)

    def loss(self, step: int, generator: torch.Generator) -> Tensor:
        network, batch = self.policy.network, self.rows.sample(_BATCH, generator)
        if step % _TARGET_PERIOD == 0:
            self.target.load_state_dict(self.policy.state_dict())
        following = Answers.of(self.target, batch.next_states).values
        returns = self.policy.units.value.backup(batch.rewards, following, batch.terminated)
        q = network.objective(network.encode(batch.states)).q
        return mse_loss(q(batch.actions[:, None])[:, 0, 0], returns)


class DistillationFit(FinalFit):
    """Makes each answer's action the greedy one. Half of a batch is taught, and half is held."""

    groups = ("q", "prior")

    def __init__(
        self, policy: ConcavePolicy, config: OnlineConfig, seed: int, targets: Targets
    ) -> None:
        super().__init__(policy, config, seed)
        self.taught, self.held = len(targets.taught.states), len(targets.held.states)
        self.answers = targets.taught.join(targets.held)
        if not policy.units.discrete:
            self._prepare_box()

    @torch.no_grad()
    def _prepare_box(self) -> None:
        network, wanted = self.policy.network, self.answers.actions
        features = network.encode(self.answers.states)
        objective, prior = network.objective(features), network.prior(features)[0]
        now = greedy(objective, self.policy.iterations).action
        # μ moves with the action. Where it lies past a bound that the action stays on, it stays.
        beyond = (prior.abs() > 1) & (wanted * prior.sign() > 0.95)
        self.priors = torch.where(beyond, prior, objective.prior[:, 0] + wanted - now)
        # Turns a gradient at the wanted action into a distance from the greedy one.
        slope = objective.value_and_gradient(wanted[:, None])[1][:, 0].abs()
        bend = -objective.hessian(wanted[:, None])[:, 0].diagonal(dim1=-2, dim2=-1)
        self.stiffness = bend + 0.2 * bend.mean() + 0.2 * slope + 1e-6

    def loss(self, step: int, generator: torch.Generator) -> Tensor:
        rows = torch.randint(self.taught, (_BATCH // 2,), generator=generator)
        if self.held:
            held = self.taught + torch.randint(self.held, (_BATCH // 2,), generator=generator)
            rows = torch.cat([rows, held])
        network, answers = self.policy.network, self.answers.take(rows)
        features = network.encode(answers.states)
        prior = network.prior(features)[0]
        objective, wanted = network.objective(features, prior), answers.actions
        if network.discrete:
            values = objective.q(network.every_action())[..., 0]
            scores = values + objective.bonus(network.every_action())
            choice = ranking_loss(scores / network.unit, wanted, _MARGIN)
            return choice + 0.1 * smooth_l1_loss((values * wanted).sum(-1), answers.values)

        # The wanted action is greedy where the gradient vanishes, or presses on a bound.
        rows = rows.to(wanted.device)
        gradient = objective.value_and_gradient(wanted[:, None])[1][:, 0]
        pressing = (wanted.abs() > 1 - 1e-4) & (gradient * wanted > 0)
        miss = torch.where(pressing, 0.0, gradient / self.stiffness[rows])
        choice = smooth_l1_loss(miss, torch.zeros_like(miss), beta=0.05)
        choice = choice + smooth_l1_loss(prior, self.priors[rows], beta=0.05)
        return choice + 0.01 * smooth_l1_loss(objective.q(wanted[:, None])[:, 0, 0], answers.values)
