"""What the planners for states far outside the log have in common."""

import copy
from dataclasses import dataclass
from functools import cached_property

import torch
from torch.nn.functional import pad

from pgo2_lightning.dynamics.trend import Trend
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.queries.modelling import Modelling
from pgo2_lightning.queries.support import Support

_AT_ONCE = 0.3  # the least share of an action's advantage that its own reward must pay


@dataclass
class TrendPlanner:
    """There the networks know nothing, so it plans by the model's trend."""

    offline: ConcavePolicy
    config: OnlineConfig
    log: Batch
    support: Support
    modelling: Modelling

    def __post_init__(self) -> None:
        self.queries = self.log[:0]

    @cached_property
    def trend(self) -> Trend:
        return copy.deepcopy(self.modelling.ensemble.trend).to(self.log.states.device)

    @cached_property
    @torch.no_grad()
    def one_step_suffices(self) -> bool:
        """Whether, on the log, an action's reward follows the advantage that Q gives it."""
        if not self.config.afterstates or self.offline.units.discrete:
            return False
        rows = self.log[:: len(self.log) // 4096 + 1]
        objective = self.offline.network.objective(self.offline.network.encode(rows.states))
        taken, base = (objective.q(a)[:, 0, 0] for a in (rows.actions[:, None], objective.prior))
        advantages = (taken - base) * self.offline.units.value.scale
        controls = pad(torch.cat([rows.states, base[:, None]], 1), (0, 1), value=1).double()
        both = torch.stack([advantages, rows.rewards], 1).double()
        ridge = 1e-6 * len(rows) * torch.eye(controls.shape[1]).to(controls)
        weights = torch.linalg.solve(controls.T @ controls + ridge, controls.T @ both)
        advantages, rewards = (both - controls @ weights).T
        return bool(advantages @ rewards > _AT_ONCE * advantages @ advantages)
