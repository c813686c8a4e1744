"""A log whose states recur, seen as the finite MDP that it is."""

from dataclasses import dataclass

import numpy as np

from pgo2_lightning.data.spaces import ActionSpace, DiscreteActions
from pgo2_lightning.data.transitions import Transitions

_GLANCE = 20_000


@dataclass(frozen=True, eq=False)
class LogTable:
    states: np.ndarray  # (S, D): the distinct observations
    row_states: np.ndarray  # (N,): each log row's place among them
    row_successors: np.ndarray  # (N,): and its next state's, or −1 if it ends the episode
    action_count: int
    # One entry for each distinct (state, action, successor); the successor −1 ends the episode.
    sources: np.ndarray
    actions: np.ndarray
    successors: np.ndarray
    counts: np.ndarray
    rewards: np.ndarray  # the mean
    reward_noise: float  # the rows' standard deviation about those means

    @property
    def pairs(self) -> np.ndarray:
        return self.sources * self.action_count + self.actions

    @property
    def deterministic(self) -> bool:
        return len(np.unique(self.pairs)) == len(self.pairs)

    def action_values(self, gamma: float) -> np.ndarray:
        """(S, A): value iteration over the logged actions alone. The others are NaN."""
        shape, pairs = (len(self.states), self.action_count), self.pairs
        visits = np.bincount(pairs, self.counts, minlength=shape[0] * shape[1])
        shares = self.counts / visits[pairs]
        logged = visits.reshape(shape) > 0
        # A state that the log reaches and never leaves is taken to be as bad as any can be.
        worst = min(self.rewards.min(), 0.0) / (1 - gamma)
        values = np.full(len(self.states), worst)
        tolerance = 1e-9 * np.abs(self.rewards).max()
        while True:
            backed_up = self.rewards + gamma * np.append(values, 0.0)[self.successors]
            q = np.bincount(pairs, shares * backed_up, minlength=visits.size).reshape(shape)
            values, before = np.where(logged, q, worst).max(1), values
            if np.abs(values - before).max() <= tolerance:
                return np.where(logged, q, np.nan)


def tabulate(log: Transitions, space: ActionSpace) -> LogTable | None:
    """The table, if actions are discrete and nine rows in ten repeat a (state, action) pair."""
    if not isinstance(space, DiscreteActions) or len(log.observations.shape) != 2:
        return None
    glance = log.observations[:: max(len(log) // _GLANCE, 1)]
    if len(np.unique(glance, axis=0)) > len(glance) / 2:
        return None
    going_on = ~log.terminated
    both = np.concatenate([log.observations, log.next_observations[going_on]])
    states, places = np.unique(both, axis=0, return_inverse=True)
    row_states, row_successors = places[: len(log)], np.full(len(log), -1)
    row_successors[going_on] = places[len(log) :]
    row_actions = log.actions - space.start
    pairs = row_states * space.count + row_actions
    if (np.bincount(pairs)[pairs] > 1).mean() < 0.9:
        return None
    _, first, edge_of_row, counts = np.unique(
        pairs * (len(states) + 1) + row_successors + 1,
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    rewards = np.bincount(edge_of_row, log.rewards) / counts
    return LogTable(
        states=states,
        row_states=row_states,
        row_successors=row_successors,
        action_count=space.count,
        sources=row_states[first],
        actions=row_actions[first],
        successors=row_successors[first],
        counts=counts,
        rewards=rewards,
        reward_noise=float(np.std(log.rewards - rewards[edge_of_row])),
    )
