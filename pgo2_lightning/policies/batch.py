"""Transitions as the networks take them."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.policies.units import Units


@dataclass(frozen=True)
class Batch:
    """Standardised states, and actions in [−1, 1] or one-hot. Rewards keep the user's units."""

    states: Tensor
    actions: Tensor
    rewards: Tensor
    next_states: Tensor
    terminated: Tensor

    @classmethod
    def of(cls, log: Transitions, units: Units) -> "Batch":
        """The whole log, on the device of `units`."""
        device = units.mean.device
        return cls(
            units.state(torch.tensor(log.observations, device=device)),
            units.action(torch.tensor(log.actions, device=device)),
            torch.tensor(log.rewards, device=device),
            units.state(torch.tensor(log.next_observations, device=device)),
            torch.tensor(log.terminated, device=device),
        )

    def _columns(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)]

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: Tensor | slice) -> "Batch":
        if isinstance(rows, Tensor):
            rows = rows.to(self.rewards.device)
        return Batch(*(column[rows] for column in self._columns()))

    def __add__(self, other: "Batch") -> "Batch":
        return Batch(*map(torch.cat, zip(self._columns(), other._columns(), strict=True)))

    def sample(self, count: int, generator: torch.Generator) -> "Batch":
        return self[torch.randint(len(self), (count,), generator=generator)]
