"""Checking a query ahead, against the limits on observations.

It looks `dynamics.horizon` steps on, and adds about a second to an `ask`.
"""

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torch.quasirandom import SobolEngine

from pgo2_lightning.dynamics.simulator import Act, Simulator
from pgo2_lightning.dynamics.steps import Steps
from pgo2_lightning.evaluation.modelled import roll_out

_TARGETS, _DRAWS = 8, 4  # of the escapes; of the noise, in each member


class Shield:
    """An action is safe if, after it, some escape keeps every member inside the limits.

    An escape is the policy, or heading for one fixed action as fast as the limits allow.
    """

    def __init__(
        self, simulator: Simulator, policy: Act, now: Steps, horizon: int, rng: torch.Generator
    ) -> None:
        model, size = simulator.model, simulator.layout.actions
        self.simulator, self.policy, self.context = simulator, policy, now.contexts
        self.targets = torch.eye(size)
        if not model.discrete:
            inside = 2 * SobolEngine(size, scramble=True, seed=0).draw(_TARGETS - 2) - 1
            self.targets = torch.cat([-torch.ones(1, size), torch.ones(1, size), inside])
        self.noises = simulator.noise(rng, horizon, model.members, _DRAWS)
        # Actions that are still on their way, and that no one has told.
        blind = self.noises[: max(simulator.layout.lags - int(now.age), 0)]
        blind += model.unaided * torch.randn(blind.shape[1:], generator=rng)

    def choose(self, wanted: Tensor, others: Tensor) -> tuple[Tensor, bool]:
        """The nearest action that is safe with room to spare, or else the least risky one.

        Second comes whether it is safe at all.
        """
        if self._risks(wanted[None])[0] <= 0:
            return wanted, True
        actions = torch.cat([wanted[None], others[(others - wanted).norm(dim=1).argsort()]])
        cautious, bare = self._risks(actions)
        best = cautious.relu().argmin()
        return actions[best], bool(bare[best] <= 0)

    @torch.no_grad()
    def _risks(self, actions: Tensor) -> Tensor:
        """The worst excess under each one's best escape: with a clearance, and with none."""
        simulator, members = self.simulator, self.simulator.model.members
        shape = members, len(actions), len(self.targets) + 1, _DRAWS
        firsts = [actions[:, None, None].expand(*shape, -1).flatten(0, -2)]

        def act(contexts: Tensor) -> Tensor:
            if firsts:
                return firsts.pop()
            contexts = contexts.unflatten(0, shape)
            aims = self.targets[:, None].expand(*shape[:2], -1, _DRAWS, -1)
            fixed = simulator.admitted(contexts[:, :, 1:], aims)
            if simulator.model.discrete:
                fixed = one_hot(fixed.argmax(-1), fixed.shape[-1]).float()
            own = self.policy(contexts[:, :, 0].flatten(0, -2)).view_as(fixed[:, :, :1])
            return torch.cat([own, fixed], 2).flatten(0, -2)

        noises = self.noises.repeat(1, 1, shape[1] * shape[2], 1)
        rollout = roll_out(simulator, act, self.context.expand(*noises.shape[1:3], -1), noises)
        excess = torch.stack([simulator.excess(rollout.contexts[:, 1:], c) for c in (1, 0)])
        excess = excess.where(rollout.reached() > 0.01, -torch.inf)
        return excess.unflatten(-1, shape[1:]).amax((1, 2, 5)).amin(-1)
