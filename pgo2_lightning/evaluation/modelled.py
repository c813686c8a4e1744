"""Running a policy in a model. Tensors are (members, steps, rows, columns)."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pgo2_lightning.dynamics.simulator import Act, Simulator
from pgo2_lightning.policies.policy import Policy

_BREACH = 10.0  # spreads of reward, for a typical step beyond a limit


class Rollout(NamedTuple):
    contexts: Tensor  # one more step than the others
    actions: Tensor
    rewards: Tensor
    endings: Tensor  # the chance that each step terminates
    penalties: Tensor  # for how wrong the model may be there, in the spread of the log's rewards
    costs: Tensor  # for nearing or passing a limit on an observation, likewise

    def reached(self) -> Tensor:
        """The chance that each step is taken at all."""
        going = torch.cat([torch.ones_like(self.endings[:, :1]), 1 - self.endings[:, :-1]], 1)
        return going.cumprod(1)

    def total(self, each_step: Tensor) -> Tensor:
        return (self.reached() * each_step).sum(1)


def states_for(policy: Policy, contexts: Tensor) -> Tensor:
    """As much of each context as that policy reads."""
    size = policy.units.state_shape[0]
    states = policy.units.varied(contexts[:, :size])
    return torch.cat([states, contexts[:, size:]], 1) if policy.lags else states


def acting(policy: Policy, simulator: Simulator) -> Act:
    """That policy on the simulator's contexts, within its limits."""

    def act(contexts: Tensor) -> Tensor:
        states, units = states_for(policy, contexts), policy.units
        if not units.discrete:
            return simulator.admitted(contexts, policy.choose(states))
        scores = simulator.admitted(contexts, policy.scores(states))
        return one_hot(scores.argmax(1), units.action_size).float()

    return act


def roll_out(simulator: Simulator, act: Act, starts: Tensor, noises: Tensor) -> Rollout:
    """From (members, rows) of contexts, one step for each noise. It is differentiable."""
    layout, rules, shape = simulator.wide, simulator.rules, starts.shape[:2]
    contexts, trace = [starts], []
    for noise in noises:
        here = contexts[-1]
        action = act(here.flatten(0, 1)).unflatten(0, shape)
        expected = simulator.change(here, action)
        change = simulator.bounded(here, expected + noise)
        contexts.append(layout.advanced(here, action, change))
        trace.append((here, action, expected, change, contexts[-1]))
    here, action, expected, change, after = (torch.cat(x, 1) for x in zip(*trace, strict=True))
    outcome = simulator.outcome(simulator.model.transitions(here, action, change))
    if rules.formula is None:
        reward = outcome.reward.clamp(*simulator.rewards)
    else:
        reward = rules.reward(here, action, after, layout.last_actions(here))
        outcome = outcome._replace(reward=reward)
    costs = torch.zeros_like(reward)
    if rules.limits.on_observations:
        costs = _BREACH * simulator.excess(after, clearance=1).relu().log1p()
    penalties = simulator.penalty(here, action, expected) + simulator.too_good(outcome)
    parts = action, reward, outcome.ending, penalties, costs
    return Rollout(
        torch.stack(contexts, 1), *(part.unflatten(1, (len(noises), -1)) for part in parts)
    )
