"""The quickest way from a state to any of some goals, if the system follows its trend."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from pgo2_lightning.dynamics.trend import Trend

_CANDIDATES, _OVERSHOOT = 48, 1.4
_TIMES = (1, 2, 3, 5, 8, 12, 16, 20, 25, 30, 36, 42, 50, 60, 75)
_DETOUR = 3.0  # the cost of ending a step away from a goal, in steps
_CELLS = 2**22


class Goals(NamedTuple):
    states: Tensor
    steps_left: Tensor  # from each to the log


class Plan(NamedTuple):
    actions: Tensor
    steps: Tensor  # to the log
    goals: Tensor  # the place of the one that each heads for


def plan(trend: Trend, states: Tensor, goals: Goals, low: Tensor, high: Tensor) -> Plan:
    """Each state's best action to hold. No column of the state may pass `low` or `high`."""
    draws = SobolEngine(len(trend.by_action), scramble=True, seed=0).draw(_CANDIDATES).to(states)
    actions = (_OVERSHOOT * (2 * draws - 1)).clamp(-1, 1)
    parts = states.split(_CELLS // (_CANDIDATES * len(goals.states)) + 1)
    plans = [_best(trend, part, actions, goals, low, high) for part in parts]
    return Plan(*map(torch.cat, zip(*plans, strict=True)))


def _best(
    trend: Trend, states: Tensor, actions: Tensor, goals: Goals, low: Tensor, high: Tensor
) -> Plan:
    places, costs, chosen = states[:, None], [], []
    for time in range(1, _TIMES[-1] + 1):
        places = trend.after(places, actions).clamp(low, high)
        if time in _TIMES:
            apart = trend.distances(places.flatten(0, 1), goals.states)
            cost, goal = goals.steps_left.add(apart, alpha=_DETOUR).min(1)
            costs.append(time + cost.view(len(states), -1))
            chosen.append(goal.view(len(states), -1))
    steps, best = torch.cat(costs, 1).min(1)
    return Plan(
        actions[best % len(actions)], steps, torch.cat(chosen, 1).gather(1, best[:, None])[:, 0]
    )
