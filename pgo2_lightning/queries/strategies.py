"""Ways to choose a query's action. `online.strategy` names one of these, or your own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError, unknown_name
from pgo2_lightning.plugins import is_path, load_plugin
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.queries.anchors import AnchorIndex
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.support import Support
from pgo2_lightning.solvers.box import projected_gradient


@dataclass(frozen=True)
class QueryContext:
    """What a strategy may look at. Observations and actions are in the user's units.

    Attributes:
        observation: Where the system is now.
        allowed: The discrete actions to choose among. `online.avoid_repeats` narrows them to
            those that teach most, often one.
        low: This query's lower bounds on continuous actions. `online.avoid_repeats` then varies
            the choice by up to `online.explore` of its range.
        high: The upper bounds. An action outside the limits is refused before a query is spent.
        policy: The policy, with the metric updates so far.
        log: The logged transitions.
        queries: Those spent so far.
        rng: The same on every rank, and after a resume.
    """

    observation: np.ndarray
    allowed: np.ndarray | None
    low: np.ndarray | None
    high: np.ndarray | None
    policy: ConcavePolicy
    log: Transitions
    queries: Sequence[Query]
    rng: np.random.Generator
    _anchors: Callable[[], AnchorIndex]
    _support: Support
    _offline: ConcavePolicy  # which the metric updates have not disturbed
    _history: Tensor  # which that policy reads beside the state

    def checked(self, action: Any, chooser: str) -> np.ndarray:
        """The action in its canonical form, or an error if it breaks this query's limits."""
        flat = np.asarray(action, dtype=float).ravel()
        if self.allowed is not None:
            if flat.shape == (1,) and flat[0] in self.allowed:
                return np.array(int(flat[0]))
            raise UserError(f"{chooser} chose {action}, which is not one of {self.allowed}.")
        assert self.low is not None and self.high is not None
        rounding = 1e-6 * (np.abs(self.low) + np.abs(self.high) + self.policy.units.action_range())
        if flat.shape == self.low.shape:
            within = flat.clip(self.low, self.high)
            if (np.abs(within - flat) <= rounding).all():
                return within
        raise UserError(f"{chooser} chose {action}, which is not from {self.low} to {self.high}.")


class Choice(NamedTuple):
    action: Any
    anchor_row: int | None = None
    anchor_distance: float | None = None
    lower_bound: float | None = None


class QueryStrategy:
    """Subclass this, and keep no state: a strategy is built anew when a run resumes."""

    reads_metric = True  # False if `choose` reads nothing that the metric updates change

    def choose(self, context: QueryContext) -> Any:
        """An action within the context's limits."""
        raise NotImplementedError


class Pseudometric(QueryStrategy):
    """Equation 3."""

    def choose(self, context: QueryContext) -> Choice:
        units = context.policy.units
        match = context._anchors().search(units.state_of(context.observation), *_limits(context))
        action = units.user_action(units.mean.new_tensor(match.action)).cpu().numpy()
        return Choice(action, match.row, match.distance, match.lower_bound)


class QGreedy(QueryStrategy):
    """The offline policy's own action."""

    reads_metric = False

    def choose(self, context: QueryContext) -> np.ndarray:
        return _best_action(context, context.observation)


class Random(QueryStrategy):
    def choose(self, context: QueryContext) -> Any:
        if context.allowed is not None:
            return context.rng.choice(context.allowed)
        assert context.low is not None and context.high is not None
        return context.rng.uniform(context.low, context.high)


class Euclidean(QueryStrategy):
    """The policy's action at the nearest logged state."""

    def choose(self, context: QueryContext) -> Choice:
        row, distance = context._support.nearest(context.policy.units.state_of(context.observation))
        return Choice(_best_action(context, context.log.observations[row]), row, distance)


_BUILT_IN = {
    "pseudometric": Pseudometric,
    "q_greedy": QGreedy,
    "random": Random,
    "euclidean": Euclidean,
}


def make_strategy(spec: Any) -> QueryStrategy:
    if isinstance(spec, str) and spec in _BUILT_IN:
        return _BUILT_IN[spec]()
    if isinstance(spec, str) and not is_path(spec):
        raise unknown_name("online.strategy", spec, _BUILT_IN)
    return load_plugin("online.strategy", spec, QueryStrategy)()


def _limits(context: QueryContext) -> tuple[Tensor | None, Tensor | float, Tensor | float]:
    """The context's limits in the networks' units."""
    convert = context.policy.units.action_of
    if context.allowed is not None:
        return convert(context.allowed), -1.0, 1.0
    return None, convert(context.low), convert(context.high)


@torch.no_grad()
def _best_action(context: QueryContext, observation: np.ndarray) -> np.ndarray:
    policy = context._offline
    state = policy.units.state_of(observation)
    objective = policy.objective(torch.cat([state, context._history], 1) if policy.lags else state)
    allowed, low, high = _limits(context)
    if allowed is not None:
        best = allowed[objective(allowed[None]).argmax()]
    else:
        ascend, start = objective.value_and_gradient, objective.prior
        best = projected_gradient(ascend, start, policy.iterations, low, high).action[0, 0]
    return policy.units.user_action(best).cpu().numpy()
