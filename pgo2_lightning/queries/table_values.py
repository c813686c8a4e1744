"""Value iteration over a table, and over what lies just beyond."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from pgo2_lightning.data.table import LogTable
from pgo2_lightning.dynamics.table import END, MOST_IMAGINED, StateGraph
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.distillation import Answers, Targets

# A guessed move onto a state known to exist is taken to fail this much less often than others.
_KNOWN_GROUND = 0.02


def table_targets(graph: StateGraph, offline: ConcavePolicy) -> Targets:
    """Teach every state outside the log, and each logged one whose action the queries spoiled."""
    units = offline.units
    states, successors, rewards, risks = _extend(graph)
    worst = min(rewards.min(), 0.0) / (1 - units.value.gamma)
    q = _value_iteration(successors, rewards, risks, units.value.gamma, worst)

    standard = units.state(units.mean.new_tensor(np.array(states)))
    current = Answers.of(offline, standard)
    chosen = current.actions.argmax(-1).cpu().numpy()
    logged = np.arange(graph.logged)
    before = np.nan_to_num(graph.table.action_values(units.value.gamma), nan=worst)
    regret_before = before.max(1) - before[logged, chosen[logged]]
    regret = q[logged].max(1) - q[logged, chosen[logged]]
    taught = risks.min(1) < 1
    taught[logged] = regret > regret_before + 1e-3 * np.abs(rewards).max()

    # The risk of a guess settles which action is best. As a value it would dwarf the log's.
    real = before.max(1)[before.max(1) > worst]
    values = q.max(1).clip(min=real.min() - np.ptp(real) if len(real) else worst)
    answers = Answers(
        standard,
        offline.network.every_action()[0, q.argmax(1)],
        units.value.value(units.mean.new_tensor(values)),
    )
    held = current.take(torch.from_numpy(logged[~taught[logged]]))
    return Targets(
        answers.take(torch.from_numpy(np.flatnonzero(taught))),
        held,
        check=held,
        metrics={"move_miss_rate": graph.miss_rate},
    )


def policy_values(graph: StateGraph, policy: ConcavePolicy) -> np.ndarray:
    """Each known state's discounted return: as expected, and if every guessed move holds."""
    states, *steps = _extend(graph)
    units, gamma = policy.units, policy.units.value.gamma
    chosen = Answers.of(policy, units.state(units.mean.new_tensor(np.array(states)))).actions
    worst = min(steps[1].min(), 0.0) / (1 - gamma)
    taken = chosen.argmax(-1, keepdim=True).cpu().numpy()
    successors, rewards, risks = (np.take_along_axis(part, taken, 1) for part in steps)
    values = [_value_iteration(successors, rewards, r, gamma, worst) for r in (risks, risks // 1)]
    return np.array(values)[:, : len(graph.states), 0]


def actions_of(policy: Policy, states: ArrayLike) -> np.ndarray:
    """Under its limits, and counted from zero."""
    return policy.units.action_of(policy.controller().step(states)).argmax(1).cpu().numpy()


def values_under(table: LogTable, actions: np.ndarray, gamma: float) -> np.ndarray:
    """Each state's value under those actions. One that the log lacks ends as badly as any can."""
    values = np.append(np.full(len(actions), min(table.rewards.min(), 0.0) / (1 - gamma)), 0.0)
    following, taken = np.full(len(values), END), actions[table.sources] == table.actions
    values[table.sources[taken]] = table.rewards[taken]
    following[table.sources[taken]] = table.successors[taken]
    while gamma > 1e-9:  # twice as many steps each time
        values += gamma * values[following]
        following, gamma = following[following], gamma**2
    return values[:-1]


def _extend(graph: StateGraph) -> tuple[list[np.ndarray], np.ndarray, np.ndarray, np.ndarray]:
    """States, with each action's successor, reward and risk of leaving the policy stuck.

    Untried actions outside the log follow their modal moves, into imagined states if need be,
    and earn the reward of the nearest known step. With no guess the risk is 1.
    """
    states, actions = list(graph.states), range(graph.action_count)
    imagined: dict[tuple[int, ...], int] = {}
    guessed: dict[tuple[int, int], int] = {}
    outside = list(range(graph.logged, len(states)))
    queue = outside + list(range(graph.logged)) if outside else []
    for node in queue:
        for action in actions:
            after = graph.guess(states[node], action)
            if after is None or (node, action) in graph.successors:
                continue
            place = graph.find(after)
            if place is None:
                place = imagined.get(graph.key(after))
            if place is None and len(imagined) < MOST_IMAGINED:
                place = imagined[graph.key(after)] = len(states)
                states.append(after)
                queue.append(place)
            if place is not None and node >= graph.logged:
                guessed[node, action] = place

    shape = len(states), graph.action_count
    successors, rewards, risks = np.full(shape, END), np.zeros(shape), np.ones(shape)
    for edge, successor in graph.successors.items():
        successors[edge], rewards[edge], risks[edge] = successor, graph.rewards[edge], 0.0
    flat = np.array(states).reshape(len(states), -1)
    flat = flat / flat.std(0).clip(min=1e-30)
    # A step that ended an episode may have earned a prize that its neighbours do not.
    ordinary = (risks == 0) & (successors != END)
    tried = [np.flatnonzero(ordinary[:, action]) for action in actions]
    risk = max(1 - graph.reliability, graph.miss_rate, 0.05)
    for (node, action), place in guessed.items():
        nearest = tried[action][np.square(flat[tried[action]] - flat[node]).sum(1).argmin()]
        successors[node, action], rewards[node, action] = place, rewards[nearest, action]
        risks[node, action] = risk * (_KNOWN_GROUND if place < len(graph.states) else 1.0)
    return states, successors, rewards, risks


def _value_iteration(
    successors: np.ndarray, rewards: np.ndarray, risks: np.ndarray, gamma: float, worst: float
) -> np.ndarray:
    values = np.full(len(successors), worst)
    while True:
        q = (1 - risks) * (rewards + gamma * np.append(values, 0.0)[successors]) + risks * worst
        values, before = q.max(1), values
        if np.abs(values - before).max() <= 1e-9 * np.abs(rewards).max():
            return q
