"""The affine part of a continuous system: what is still worth believing far outside the log."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pgo2_lightning.policies.batch import Batch

_ROWS, _ROUNDS, _RIDGE = 10_000, 3, 1e-4
_MISSED = 0.25  # of a typical step


class Trend(nn.Module):
    """Distances are in *steps*: each column is divided by its typical change in one step."""

    map: Tensor  # from (state, action, 1) to the change of state
    per_step: Tensor
    noise: Tensor
    reliable: Tensor  # whether it predicts 8 logged rows in 10

    def __init__(self, states: int, actions: int) -> None:
        super().__init__()
        self.sizes = [states, actions, 1]
        self.register_buffer("map", torch.zeros(sum(self.sizes), states))
        self.register_buffer("per_step", torch.zeros(states))
        self.register_buffer("noise", torch.zeros(states))
        self.register_buffer("reliable", torch.tensor(False))

    def fit(self, log: Batch) -> None:
        rows = log[:: len(log) // _ROWS + 1]
        rows = rows[(~rows.terminated).nonzero()[:, 0]]
        changes = (rows.next_states - rows.states).double()
        inputs = pad(torch.cat([rows.states, rows.actions], 1), (0, 1), value=1).double()
        step = changes.square().mean(0).sqrt().nan_to_num(0.0)
        self.per_step = torch.where(step > 0, 1 / step, 0.0).float() / len(step) ** 0.5
        weights = torch.ones_like(inputs[:, :1])
        ridge = _RIDGE * (len(rows) + 1) * torch.eye(inputs.shape[1]).to(inputs)
        for _ in range(_ROUNDS):  # reweighted, so that collisions do not bend it
            weighted = (weights * inputs).T
            self.map = torch.linalg.solve(weighted @ inputs + ridge, weighted @ changes).float()
            weights = (_MISSED / self._misses(rows)[:, None]).clamp(max=1).square().double()
        self.map = self.map.contiguous()  # as it is once loaded
        errors = changes - inputs @ self.map.double()
        self.noise = errors.square().mean(0).sqrt().nan_to_num(0.0).float()
        self.reliable.fill_(len(rows) > 0 and self.hit_rate(rows) > 0.8)

    @property
    def by_action(self) -> Tensor:
        return self.map.split(self.sizes)[1]

    def after(self, states: Tensor, actions: Tensor) -> Tensor:
        by_state, by_action, drift = self.map.split(self.sizes)
        return states + states @ by_state + actions @ by_action + drift[0]

    def positions(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of actions that would lead to each state, and the part that none would."""
        sureness = 1 / (self.noise + 1e-3)
        steered = states * sureness @ torch.linalg.pinv(self.by_action * sureness, atol=0.1)
        return steered, states - steered @ self.by_action

    def distances(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.cdist(first * self.per_step, second * self.per_step)

    def hit_rate(self, rows: Batch) -> float:
        """The share of those rows that followed the trend."""
        return float((self._misses(rows) < _MISSED).float().mean())

    def _misses(self, rows: Batch) -> Tensor:
        errors = self.after(rows.states, rows.actions) - rows.next_states
        return (errors * self.per_step).norm(dim=1)
