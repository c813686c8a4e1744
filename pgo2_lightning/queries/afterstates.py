"""Far from the log, where its values mean nothing, plan one step ahead if the system pays at once.

The reward is regressed on the *afterstate*: where the actions so far, and this one, have steered
the system. So a query teaches the same whether an earlier action or its own took it there.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.queries.correction import MOST_QUERIES
from pgo2_lightning.queries.distillation import Answers, Targets
from pgo2_lightning.queries.gaussian_process import GaussianProcess
from pgo2_lightning.queries.support import state_distances
from pgo2_lightning.queries.trend_planner import TrendPlanner
from pgo2_lightning.seeding import stream

_FEWEST, _REFIT_EVERY, _MOSTLY = 8, 4, 0.75  # queries; and the share that must lie outside the log
_NATS = 7.0  # by which the action terms must lower the leave-one-out error
# A short run of queries follows one path, and shows that actions matter well before it shows where
# each is best: left-out queries are predicted from their neighbours in time.
_FOR_EACH_ACTION = 5
_CAUTION = 1.0  # standard deviations taken off each predicted gain
# Steps that each look safe add up, to afterstates where the mean is mere extrapolation. Queries may
# go there, but a policy pays this much for any growth in the reward's standard deviation.
_STRAYING = 5.0
_STEPS, _FIRST_STEP, _SHRINK = 12, 0.9, 0.78
_AROUND, _COMPARED, _CHUNK = 2048, 2048, 256
_LOGGED = 8192, 512  # states to hold, and to check
_ELSEWHERE, _OTHER_MOVES = 0.4, 1.0  # how far the taught states lie about the queries'


class Inputs(NamedTuple):
    """Rows of (state, action), in float64. Leading dimensions broadcast."""

    rest: Tensor  # what no action moves, standardised, over the root of its size
    afterstate: Tensor  # in actions, from the queries' median
    action: Tensor


class RewardModel(GaussianProcess[Inputs]):
    """reward = level(rest) + terms(rest, afterstate) + the action's own price + noise."""

    # The level's size and lengthscale; the afterstate's linear, quadratic and free-form sizes, and
    # its lengthscale; theirs in the rest; the price's size; and the noise.
    prior_mean = (0.0, 0.0, -2.0, -3.0, 0.0, 1.5, 1.0, -2.5, -2.5)
    prior_spread = (1.0, 1.0, 1.5, 1.5, 1.5, 0.7, 1.0, 1.5, 1.0)

    def _kernel(self, settings: Tensor, a: Inputs, b: Inputs) -> Tensor:
        level, level_scale, linear, square, free, scale, rest_scale, price, _ = (2 * settings).exp()
        apart = a.rest.square().sum(-1) + b.rest.square().sum(-1)
        apart = (apart - 2 * torch.einsum("...i,...i", a.rest, b.rest)).clamp(min=0)
        kernel = 1 + level * (-apart / level_scale / 2).exp()
        if not self.action_terms:
            return kernel
        product, own = a.afterstate * b.afterstate, a.action * b.action
        similar = (-(a.afterstate - b.afterstate).square().mean(-1) / scale / 2).exp()
        shape = (linear * product + square / 10 * product.square()).mean(-1) + free * similar
        return kernel + (-apart / rest_scale / 2).exp() * shape + price * (own + own**2).mean(-1)


class AfterstateCorrection:
    def __init__(self, planner: TrendPlanner, queries: Batch) -> None:
        self.offline, self.trend, self.support = planner.offline, planner.trend, planner.support
        self.spread = planner.config.spread
        self.queries = queries = queries[-MOST_QUERIES:]
        self.needed = min(_FOR_EACH_ACTION * queries.actions.shape[1], MOST_QUERIES)
        self.centre = (self.trend.positions(queries.states)[0] + queries.actions).median(0)[0]
        inputs, rewards = self._inputs(queries.states, queries.actions), queries.rewards.double()
        self.model = RewardModel(inputs, rewards, action_terms=True)
        null = RewardModel(inputs, rewards, action_terms=False)
        self.error, self.null_error = (each.leave_one_out_error() for each in (self.model, null))
        self.evident = self.error < self.null_error * math.exp(-_NATS / len(queries))

    def improve(self, states: Tensor, straying: float = 0.0) -> tuple[Answers, Tensor]:
        """The offline answers, and the best step from each one's action."""
        current = Answers.of(self.offline, states)
        stay, actions = self._inputs(states, current.actions), current.actions + 0.01
        for step in range(_STEPS):
            with torch.enable_grad():
                gain = self._sure_gain(stay, actions.requires_grad_(), current.actions, straying)
                ascent = normalize(torch.autograd.grad(gain.sum(), actions)[0], dim=-1)
            actions = (actions.detach() + _FIRST_STEP * _SHRINK**step * ascent).clamp(-1, 1)
        better = self._sure_gain(stay, actions, current.actions, straying) > 0
        actions = torch.where((better & self._is_ours(states))[:, None], actions, current.actions)
        return current, actions - current.actions

    def teach(self, states: Tensor) -> Answers:
        """What a policy should do there, which is warier than what a query may try.

        The model's best step is the one that its errors flatter most. Near a peak, half of a step
        keeps three quarters of a true gain, and pays a quarter of a false one's cost. So half is
        taken from the fewest queries that suffice, and more as they add up.
        """
        current, steps = self.improve(states, _STRAYING)
        share = len(self.queries) / (len(self.queries) + self.needed)
        return current._replace(actions=current.actions + share * steps)

    def targets(self, log: Batch, generator: torch.Generator) -> Targets:
        """About the queries' states, as the log's states vary and as other actions would lead."""
        around = self.queries.sample(_AROUND, generator).states
        first, second = (log.sample(_AROUND, generator).states for _ in range(2))
        pushes = torch.randn(_AROUND, len(self.trend.by_action), generator=generator).to(around)
        shifts = _ELSEWHERE * (first - second)
        shifts += _OTHER_MOVES * pushes @ self.trend.by_action
        share = self.spread * torch.rand(_AROUND, generator=generator).to(around)
        around = around + share[:, None] * shifts
        parts = [self.teach(part) for part in around[self._is_ours(around)].split(_CHUNK)]
        taught = Answers(*map(torch.cat, zip(*parts, strict=True)))
        held, check = (Answers.of(self.offline, log.sample(n, generator).states) for n in _LOGGED)
        metrics = {"loo_error": self.error, "loo_error_null": self.null_error}
        return Targets(taught, held, check, self._objection(), metrics)

    def _objection(self) -> str | None:
        count, size = self.queries.actions.shape
        if count < (needed := self.needed):
            return (
                f"outside the log, it takes {needed} queries to place {size} actions, not {count}"
            )
        if self.evident:
            return None
        return (
            "the queries give no clear sign that other actions are better: their leave-one-out "
            f"error is {self.error:.3g} with the action and {self.null_error:.3g} without"
        )

    def _is_ours(self, states: Tensor) -> Tensor:
        """Whether each state is nearer to a query's than to the log."""
        to_log = torch.cdist(states, self.support.states[:_COMPARED]).amin(1)
        to_queries = state_distances(states, self.queries.states).amin(1)
        return to_queries < to_log / self.queries.states[0].numel() ** 0.5

    def _sure_gain(self, stay: Inputs, actions: Tensor, current: Tensor, straying: float) -> Tensor:
        moved = Inputs(stay.rest, stay.afterstate + actions - current, actions.double())
        gain = self.model.mean(moved) - self.model.mean(stay)
        if straying:
            gain = gain - straying * (self.model.spread(moved) - self.model.spread(stay)).relu()
        return gain - _CAUTION * self.model.difference_spread(moved, stay)

    def _inputs(self, states: Tensor, actions: Tensor) -> Inputs:
        steered, rest = self.trend.positions(states)
        parts = rest / rest.shape[1] ** 0.5, steered + actions - self.centre, actions
        return Inputs(*(part.double() for part in parts))


class AfterstatePlanner(TrendPlanner):
    outside: tuple[bool, ...] = ()  # of the log, for each query
    _latest: tuple[int, AfterstateCorrection] | None = None

    def record(self, so_far: Batch) -> None:
        self.queries = so_far
        self.outside += (not self.support.covers(so_far.states[-1:]),)

    def steer(self, state: Tensor, action: Tensor) -> Tensor:
        """That action, moved as the queries so far advise."""
        if self.support.covers(state) or not self.one_step_suffices:
            return action
        # Afterstates add up, so a choice that errs the same way each time drifts far.
        own, radius = Answers.of(self.offline, state).actions[0], self.config.explore
        action = action.clamp(own - radius, own + radius)
        found = self._correction(len(self.queries) // _REFIT_EVERY * _REFIT_EVERY)
        return action + found.improve(state)[1][0] if found and found.evident else action

    def targets(self) -> Targets | None:
        if (found := self._correction(len(self.queries))) is None:
            return None
        return found.targets(self.log, stream(self.modelling.seed, "afterstates"))

    def _correction(self, count: int) -> AfterstateCorrection | None:
        """From the first so many queries."""
        mostly_outside = count >= _FEWEST and sum(self.outside[:count]) > _MOSTLY * count
        if not (mostly_outside and self.one_step_suffices):
            return None
        if self._latest is None or self._latest[0] != count:
            self._latest = count, AfterstateCorrection(self, self.queries[:count])
        return self._latest[1]
