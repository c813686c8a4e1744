"""Transitions as the networks take them."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import register_dataclass

from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.networks.encoders import is_image
from pgo2_lightning.policies.images import images_of
from pgo2_lightning.policies.units import Units

_IMAGES_AT_ONCE = 512


@dataclass(frozen=True)
class Batch:
    """Standardised states, and actions in [−1, 1] or one-hot. Rewards keep the user's units."""

    states: Tensor
    actions: Tensor
    rewards: Tensor
    next_states: Tensor
    terminated: Tensor
    rows: Tensor  # each one's place in the log; the queries are numbered on from its end

    @classmethod
    def of(cls, log: Transitions, units: Units, rows: np.ndarray | None = None) -> "Batch":
        """Those rows of the log, or all, on the device of `units`."""
        if rows is not None and units.encoder is not None and len(rows) > _IMAGES_AT_ONCE:
            chunks = np.array_split(rows, len(rows) // _IMAGES_AT_ONCE + 1)
            parts = [cls.of(log, units, chunk)._columns() for chunk in chunks]
            return cls(*map(torch.cat, zip(*parts, strict=True)))

        def column(array: np.ndarray) -> Tensor:
            chosen = torch.tensor(array) if rows is None else torch.from_numpy(array[rows])
            return chosen.to(units.mean.device)

        return cls(
            units.state(column(log.observations)),
            units.action(column(log.actions)),
            column(log.rewards),
            units.state(column(log.next_observations)),
            column(log.terminated),
            torch.tensor(np.arange(len(log)) if rows is None else rows, device=units.mean.device),
        )

    def _columns(self) -> list[Tensor]:
        return [*vars(self).values()]

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: Tensor | slice) -> "Batch":
        if isinstance(rows, slice):
            return Batch(*(column[rows] for column in self._columns()))
        rows = rows.to(self.rewards.device)
        return Batch(*(column.index_select(0, rows) for column in self._columns()))

    def __add__(self, other: "Batch") -> "Batch":
        return Batch(*map(torch.cat, zip(self._columns(), other._columns(), strict=True)))

    def to(self, device: torch.device | str) -> "Batch":
        return Batch(*(column.to(device) for column in self._columns()))

    def sample(self, count: int, generator: torch.Generator) -> "Batch":
        return self[
            torch.randint(len(self), (count,), generator=generator, device=generator.device)
        ]


register_dataclass(Batch)  # so that a CPU or CUDA graph finds its tensors


class ImageBuffer:
    """Leaves a log's frames as uint8, and makes a `Batch` of the rows that are asked for."""

    def __init__(self, log: Transitions, units: Units) -> None:
        self.units, device = units, units.mean.device
        self.now, self.after = images_of(log, device)
        actions, rewards, terminated, rows = (
            torch.tensor(column, device=device)
            for column in (log.actions, log.rewards, log.terminated, np.arange(len(log)))
        )
        nothing = rewards.new_zeros(len(log), 0)
        self.stateless = Batch(nothing, units.action(actions), rewards, nothing, terminated, rows)

    def __len__(self) -> int:
        return len(self.stateless)

    def __getitem__(self, rows: Tensor) -> Batch:
        batch = self.stateless[rows]
        now, after = (self.units.state(images[batch.rows]) for images in (self.now, self.after))
        return replace(batch, states=now, next_states=after)

    def sample(self, count: int, generator: torch.Generator) -> Batch:
        return self[self.stateless.sample(count, generator).rows]


Buffer = Batch | ImageBuffer


def buffer_of(log: Transitions, units: Units) -> Buffer:
    return ImageBuffer(log, units) if is_image(units.state_shape) else Batch.of(log, units)
