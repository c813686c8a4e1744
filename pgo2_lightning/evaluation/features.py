"""The features that the least-squares evaluators are linear in."""

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning.data.spaces import ActionSpace
from pgo2_lightning.data.table import tabulate
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.networks.basis import basis, spread_centres
from pgo2_lightning.policies.units import Units
from pgo2_lightning.seeding import stream

_MOST_TABLE_CELLS = 2000
_MOST_FEATURES, _MOST_CENTRES = 1000, 250


class Features:
    """A table where the log's states recur and are few, and otherwise a radial basis."""

    def __init__(self, log: Transitions, space: ActionSpace, seed: int) -> None:
        self.units = units = Units.fit(log, space, gamma=0.0)
        table, each = (
            tabulate(log, space),
            units.action_size if units.discrete else 1 + 2 * units.action_size,
        )
        if table and len(table.states) * each <= _MOST_TABLE_CELLS:
            self.centres, self.width = self._states(table.states), 0.0
        else:
            count = max(1, min(_MOST_CENTRES, _MOST_FEATURES // each, len(log) // (20 * each)))
            states, generator = self._states(log.observations), stream(seed, "centres")
            self.centres, self.width = spread_centres(states, count, generator)

    def of_states(self, observations: np.ndarray) -> Tensor:
        return basis(self._states(observations), self.centres, self.width).double()

    def of_pairs(self, observations: np.ndarray, actions: np.ndarray) -> Tensor:
        """A state's features for each discrete action, or times 1, a and a² on a box."""
        if self.units.discrete:
            terms = self.units.action_of(actions).double()
        else:
            terms = self.units.action_of(actions.reshape(len(actions), -1)).double()
            terms = torch.cat([torch.ones_like(terms[:, :1]), terms, terms.square()], 1)
        return (terms[:, :, None] * self.of_states(observations)[:, None]).flatten(1)

    def _states(self, observations: np.ndarray) -> Tensor:
        return self.units.state(torch.tensor(observations))
