"""What a policy is worth in a model, and whether the model can tell."""

import math
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning.data.spaces import DiscreteActions
from pgo2_lightning.data.table import LogTable
from pgo2_lightning.dynamics.ensemble import Ensemble
from pgo2_lightning.dynamics.simulator import Act, Simulator
from pgo2_lightning.dynamics.steps import Steps
from pgo2_lightning.dynamics.table import END, StateGraph
from pgo2_lightning.evaluation.intervals import Estimate, mean_return, student_quantile
from pgo2_lightning.evaluation.modelled import roll_out
from pgo2_lightning.policies.policy import Policy

_STARTS, _TABLE_STARTS, _LONGEST = 96, 1000, 600
_HORIZONS = 3  # of 1 / (1 − γ) steps are rolled out, and the rest is extrapolated
# In spreads of reward a step: what no model of a log gets right, such as a setpoint's schedule; and
# the likely error from which a figure would mean nothing.
_UNMODELLED, _HOPELESS = 0.1, 2.0


class Modelled(NamedTuple):
    estimate: Estimate | None
    reason: str | None  # why there is none
    breaches: float  # the share of the steps that end beyond a limit on an observation


@torch.no_grad()
def estimate_in(
    simulator: Simulator, act: Act, starts: Tensor, hidden: Tensor, generator: torch.Generator
) -> Modelled:
    """The discounted return from those contexts, with no time limit.

    `hidden` is what earlier actions added to the first steps, as (steps, starts, columns).
    """
    if simulator.distrust >= 1:
        reason = f"the model misses by {simulator.misfit:.0%} of a typical step, too much to trust"
        return Modelled(None, reason, 0.0)
    model, scale = simulator.model, simulator.rules.units.value
    order = torch.randperm(max(len(starts), _STARTS), generator=generator)
    drawn = order[:_STARTS] % len(starts)
    steps = min(math.ceil(_HORIZONS / (1 - scale.gamma)), _LONGEST)
    noises = simulator.noise(generator, steps, model.members, _STARTS)
    noises[: len(hidden)] = hidden[:steps, None, drawn]
    rollout = roll_out(simulator, act, model.each(starts[drawn]), noises)
    weights, last = scale.gamma ** torch.arange(steps), steps // 5 + 1
    weights[-last:] += scale.gamma**steps / (1 - scale.gamma) / last
    returns, penalty, length = (
        rollout.total(weights[:, None] * each_step)
        for each_step in (rollout.rewards, rollout.penalties, 1)
    )
    if penalty.mean() > _HOPELESS * length.mean():
        return Modelled(None, "the policy goes where the log cannot tell what happens", 0.0)
    spread = (returns.mean(1).var() + returns.mean(0).var() / _STARTS / 2).sqrt()
    half = student_quantile(model.members - 1) * spread
    half += scale.reward_spread * (penalty + _UNMODELLED * length).mean()
    # Where episodes end, the return is mostly a matter of when.
    half += _UNMODELLED * returns.mean().abs() * (1 - (1 - scale.gamma) * length.mean())
    value, error = float(returns.mean()), float(half)
    beyond = rollout.total(simulator.excess(rollout.contexts[:, 1:]) > 0)
    breaches = float(beyond.sum() / rollout.reached().sum())
    return Modelled(Estimate(value, value - error, value + error, scale.gamma), None, breaches)


@torch.no_grad()
def unseen_pushes(
    writer: Simulator | Ensemble, model: Ensemble, log: Steps, starts: Tensor
) -> Tensor:
    """How far each episode's first steps, whose history no row shows, missed the model."""
    lags = torch.arange(model.layout.lags)[:, None]
    rows = log[(starts + lags).clamp(max=len(log) - 1).flatten()]
    missed = rows.changes - writer.change(model.each(rows.contexts), model.each(rows.actions)).mean(
        0
    )
    within = ((rows.age >= lags.repeat_interleave(len(starts))) & ~rows.terminated)[:, None]
    return (missed * within).view(len(lags), len(starts), model.layout.modelled)


def estimate_in_table(
    table: LogTable, steps: list[tuple[Any, ...]], policy: Policy, starts: np.ndarray
) -> Modelled:
    """The same in a table that those newer steps overrule. It must know every step of the way."""
    graph, space, gamma = (
        StateGraph(table, guess=False),
        policy.units.space,
        policy.units.value.gamma,
    )
    assert isinstance(space, DiscreteActions)
    for state, action, reward, after in steps:
        after = None if after is None else np.asarray(after, np.float32)
        graph.record(np.asarray(state, np.float32), int(action) - space.start, float(reward), after)
    starts = starts[:: len(starts) // _TABLE_STARTS + 1]
    nodes, returns = [graph.node(state) for state in starts], np.zeros(len(starts))
    controller, going = policy.controller(), np.arange(len(starts))
    for step in range(math.ceil(4 * _HORIZONS / (1 - gamma))):
        actions = controller.step([graph.states[node] for node in nodes]) - space.start
        edges = list(zip(nodes, actions.tolist(), strict=True))
        if any(edge not in graph.successors for edge in edges):
            return Modelled(None, "the policy takes a step that no one has tried", 0.0)
        returns[going] += gamma**step * np.array([graph.rewards[edge] for edge in edges])
        controller.keep(kept := [graph.successors[edge] != END for edge in edges])
        nodes, going = [graph.successors[edge] for edge in compress(edges, kept)], going[kept]
        if not nodes:
            break
    found = mean_return(returns, gamma)
    # As if one step's error in its mean reward were met all the way.
    noise = 2 * table.reward_noise / np.median(table.counts) ** 0.5 * min(step + 1, 1 / (1 - gamma))
    return Modelled(replace(found, low=found.low - noise, high=found.high + noise), None, 0.0)
