"""What the user has stated, so that the model need not learn it: the limits, and the reward."""

import torch
from torch import Tensor

from pgo2_lightning.data.formula import RewardFormula
from pgo2_lightning.policies.guard import Guard
from pgo2_lightning.policies.limits import Limits
from pgo2_lightning.policies.units import Units

_LEAK = 0.1  # of the gradient, through a limit that binds
_BARRED = -1e9


class Rules:
    """They take and give the networks' units. `lags` is how much history they and a policy need."""

    def __init__(
        self,
        units: Units,
        limits: Limits | None = None,
        formula: RewardFormula | None = None,
        lags: int = 0,
    ) -> None:
        self.units, self.limits, self.formula = units, limits or Limits(), formula
        self.guard = Guard(units.space, self.limits)
        reads_previous = formula is not None and formula.reads_previous
        self.lags = max(lags, int(self.guard.rate_limited or reads_previous))
        free = [torch.inf] * len(units.mean)
        low = torch.tensor(self.limits.observation_low or [-bound for bound in free])
        high = torch.tensor(self.limits.observation_high or free)
        self.bounds = (torch.stack([low, high]) - units.mean) / units.spread

    def admitted(self, outputs: Tensor, last: Tensor) -> Tensor:
        """Continuous actions clamped to the limits, or discrete ones' scores with some barred."""
        if not self.guard.narrows:
            return outputs
        if self.units.discrete:
            return outputs.where(self.guard.allowed(self._user_actions(last)), _BARRED)
        held = outputs.clamp(*map(self.units.action, self.guard.box(self._user_actions(last))))
        return held + _LEAK * (held != outputs) * (outputs - outputs.detach())

    def reward(self, contexts: Tensor, actions: Tensor, after: Tensor, last: Tensor) -> Tensor:
        assert self.formula is not None
        mean, spread = self.units.mean, self.units.spread
        here, there = (x[..., : len(mean)] * spread + mean for x in (contexts, after))
        actions, last = self._user_actions(actions), self._user_actions(last)
        return self.formula(here, actions, there, last, xp=torch).nan_to_num(0.0, 0.0, 0.0)

    def _user_actions(self, actions: Tensor) -> Tensor:
        if self.units.discrete:
            return actions @ self.guard.numbers[:, None]
        return self.units.low + (actions + 1) / 2 * (self.units.high - self.units.low)
