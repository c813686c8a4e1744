"""Pessimism in a table: value iteration, and Q-learning, with lower confidence bounds.

With the stated confidence, no bound exceeds its optimal action value. That takes rewards to lie
within the logged range, and the rows of one state and action to be independent draws.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning.algorithms.setup import Setup
from pgo2_lightning.algorithms.shallow import Shallow
from pgo2_lightning.errors import Unsuited
from pgo2_lightning.networks.basis import nearest_centre
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.linear import take_saved_sizes


class Rows(NamedTuple):
    pairs: np.ndarray  # state × the number of actions + action
    rewards: np.ndarray
    successors: np.ndarray  # −1 ends the episode


class _LCB(Shallow):
    """`values` holds the bounds, and the same method's values with no penalty.

    The second choose in a state whose every bound is the worst return, and so says nothing.
    """

    values: Tensor  # (2, states, actions)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if (table := self.table) is None:
            raise Unsuited(
                f"algo={self.algo.name} needs a log whose states recur: it counts how often each "
                "action was tried in each, and here most were tried once."
            )
        self.begin(self.table_states(), 0.0)
        self.register_buffer("values", torch.stack([self.policy.weights] * 2))
        self.register_load_state_dict_pre_hook(take_saved_sizes)
        actions = self.units.action(torch.tensor(setup.log.actions)).argmax(1).numpy()
        pairs = table.row_states * table.action_count + actions
        self.log_rows = Rows(pairs, setup.log.rewards.astype(float), table.row_successors)
        self.strengths = self.algo.lcb.strength, 0.0
        self.settled = False
        self.read(self.log_rows)

    def read(self, rows: Rows) -> None:
        raise NotImplementedError

    def backed_up(self, q: np.ndarray, strength: float) -> np.ndarray:
        raise NotImplementedError

    def take(self, asked: Batch) -> None:
        centres = self.policy.centres
        added = self.policy.weights[self.values.shape[1] :]
        self.values = torch.cat([self.values, added.expand(2, -1, -1)], 1)
        pairs = nearest_centre(asked.states, centres) * self.units.action_size
        after = torch.where(asked.terminated, -1, nearest_centre(asked.next_states, centres))
        new = pairs + asked.actions.argmax(1), asked.rewards, after
        columns = zip(self.log_rows, (column.cpu().numpy() for column in new), strict=True)
        self.read(Rows(*map(np.concatenate, columns)))
        self.settled = False

    def sweep(self) -> Tensor:
        if self.settled:
            return self.values.new_zeros(())
        tables = map(self.backed_up, self.values.cpu().numpy(), self.strengths)
        values = torch.from_numpy(np.stack(list(tables)).clip(min=self.floor)).to(self.values)
        change = (values - self.values).abs().max()
        self.values, self.settled = values, not change
        informative = (values[0] > self.floor).any(1, keepdim=True)
        self.policy.weights = torch.where(informative, values[0], values[1])
        return change

    def q_values(self, states: Tensor, actions: Tensor) -> Tensor:
        return (self.values[0, nearest_centre(states, self.policy.centres)] * actions).sum(-1)

    def log_term(self, events: int) -> float:
        return math.log(events / (1 - self.algo.lcb.confidence))


class ValueIterationLCB(_LCB):
    """VI-LCB (Li et al. 2022), with the constants of Maurer and Pontil's Bernstein bound.

    Its two terms are replaced by the larger of their doubles, raised so that the backup is
    monotone in V. The bound at the optimal values then carries over to every iterate.
    """

    def read(self, rows: Rows) -> None:
        span = len(self.policy.centres) + 1
        keys, edges = np.unique(rows.pairs * span + rows.successors + 1, return_inverse=True)
        counts, self.pairs, self.successors = np.bincount(edges), keys // span, keys % span - 1
        self.visits = np.bincount(rows.pairs, minlength=self.policy.weights.numel())
        self.shares = counts / self.visits[self.pairs]
        self.rewards = np.bincount(edges, rows.rewards) / counts
        self.scatter = np.bincount(edges, np.square(rows.rewards - self.rewards[edges])) / counts

    def backed_up(self, q: np.ndarray, strength: float) -> np.ndarray:
        returns = self.rewards + self.algo.gamma * np.append(q.max(1), 0.0)[self.successors]
        mean = np.bincount(self.pairs, self.shares * returns, q.size)
        squares = np.square(returns - mean[self.pairs]) + self.scatter
        variance = np.bincount(self.pairs, self.shares * squares, q.size)
        rate = 8 * self.log_term(2 * q.size) / np.maximum(self.visits - 1, 1)
        penalty = np.maximum(np.sqrt(rate * variance), rate * (self.ceiling - self.floor))
        return np.where(self.visits > 0, mean - strength * penalty, self.floor).reshape(q.shape)


class QLearningLCB(_LCB):
    """Q-learning with rate (H + 1) / (H + n) and Hoeffding's bound, after Yan et al. (2022).

    Each pass starts its counts afresh and keeps its state values, so a row is never taken for
    more evidence than it is.
    """

    def read(self, rows: Rows) -> None:
        self.rows = rows

    def backed_up(self, q: np.ndarray, strength: float) -> np.ndarray:
        gamma, size = self.algo.gamma, q.shape[1]
        horizon, values = 1 / (1 - gamma), [*q.max(1).tolist(), 0.0]
        scale = self.log_term(q.size * len(self.rows.pairs)) / 2
        scale = strength * (self.ceiling - self.floor) * math.sqrt(scale)
        best = q.flatten().tolist()
        # Of each pair's running mean: its rows, its value, and the sum of its squared weights.
        counts, means, squares = [0] * q.size, [0.0] * q.size, [0.0] * q.size
        for pair, reward, successor in zip(*(part.tolist() for part in self.rows), strict=True):
            counts[pair] += 1
            rate = (horizon + 1) / (horizon + counts[pair])
            means[pair] += rate * (reward + gamma * values[successor] - means[pair])
            squares[pair] = (1 - rate) ** 2 * squares[pair] + rate**2
            bound = means[pair] - scale * math.sqrt(squares[pair])
            # A bound holds at every count, so its best is kept. An estimate's would be biased.
            best[pair] = max(best[pair], bound) if strength else bound
            state = pair // size
            values[state] = max(best[state * size : (state + 1) * size])
        return np.reshape(best, q.shape)
