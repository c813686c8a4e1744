"""Least-squares policy iteration (Lagoudakis and Parr 2003)."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pgo2_lightning.algorithms.setup import Setup
from pgo2_lightning.algorithms.shallow import Shallow
from pgo2_lightning.networks.basis import spread_centres
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.seeding import stream

_MOST_TABLE_CELLS = 4000
# In rows' worth of data, toward the worst return. It decides only what the log does not.
_TABLE_RIDGE, _BASIS_RIDGE = 1e-9, 1e-3


class LSPI(Shallow):
    """An update solves LSTD-Q for the greedy policy. Each action has its own weights."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if self.table and len(self.table.states) * self.units.action_size <= _MOST_TABLE_CELLS:
            self.begin(self.table_states(), 0.0)
        else:
            states = self.units.state(torch.tensor(setup.log.observations))
            generator = stream(setup.seed, "centres")
            self.begin(*spread_centres(states, self.algo.lspi.centres, generator))
        self.asked: list[Batch] = []
        self.settled = False

    def take(self, asked: Batch) -> None:
        self.asked, self.settled = [asked], False

    def sweep(self) -> Tensor:
        policy = self.policy
        if self.settled:
            return policy.weights.new_zeros(())
        count, size = policy.weights.shape
        matrix = policy.weights.new_zeros(size, count, size, count)
        rewards = policy.weights.new_zeros(size, count)
        for batch in self.chunks():
            here, after = policy.features(batch.states), policy.features(batch.next_states)
            following = (after @ policy.weights).argmax(-1)
            after *= self.algo.gamma * (~batch.terminated[:, None]).double()
            for action in range(size):
                taken = batch.actions[:, action] > 0
                rewards[action] += batch.rewards[taken].double() @ here[taken]
                matrix[action, :, action] += here[taken].T @ here[taken]
                for other in following[taken].unique():
                    rows = taken & (following == other)
                    matrix[action, :, other] -= here[rows].T @ after[rows]
        ridge = _BASIS_RIDGE if policy.width else _TABLE_RIDGE
        matrix = matrix.view(size * count, -1)
        matrix.diagonal().add_(ridge)
        weights = torch.linalg.solve(matrix, rewards.flatten() + ridge * self.floor)
        weights = weights.view(size, count).T.contiguous()
        change = (weights - policy.weights).abs().max()
        policy.weights, self.settled = weights, not change
        return change

    def chunks(self) -> Iterator[Batch]:
        for rows in torch.arange(len(self.logged)).split(self.policy.rows_at_once()):
            yield self.logged[rows]
        yield from self.asked

    def q_values(self, states: Tensor, actions: Tensor) -> Tensor:
        return (self.policy.features(states) @ self.policy.weights * actions).sum(-1)
