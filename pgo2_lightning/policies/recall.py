"""What the last few steps add to a policy's choice."""

import torch
from torch import Tensor, nn

from pgo2_lightning.networks.state_path import state_path
from pgo2_lightning.policies.units import Units


class Recall(nn.Module):
    """Reads a context as the dynamics model does: the state, then each change with its action."""

    columns: Tensor
    step: Tensor
    usual_action: Tensor

    def __init__(self, units: Units, lags: int, columns: int, width: int) -> None:
        super().__init__()
        self.size = units.state_shape[0] + lags * (columns + units.action_size)
        self.path = state_path(self.size, width, units.action_size)
        for weights in self.path[-1].parameters():
            nn.init.zeros_(weights)
        self.register_buffer("columns", torch.arange(columns))
        self.register_buffer("step", torch.ones(columns))
        self.register_buffer("usual_action", torch.zeros(units.action_size))

    def forward(self, contexts: Tensor) -> Tensor:
        return self.path(contexts[:, : self.size])

    def contexts(self, states: Tensor, earlier: Tensor, actions: Tensor) -> Tensor:
        """From (rows, lags, columns) of earlier states and actions, the latest first.

        Where they are NaN, nothing has moved, under the log's mean action.
        """
        trail = torch.cat([states[:, None], earlier], 1).index_select(2, self.columns)
        changes = (trail[:, :-1] - trail[:, 1:]) / self.step
        changes = torch.where(changes.isnan(), 0.0, changes)
        actions = torch.where(actions.isnan(), self.usual_action, actions)
        return torch.cat([states, torch.cat([changes, actions], -1).flatten(1)], 1)
