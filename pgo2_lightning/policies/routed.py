"""A policy that follows a route outside the log, and is the offline policy everywhere else."""

import copy
from typing import Self

import torch
from torch import Tensor

from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.units import Units

_SHARPNESS = 3.0  # of the kernel, whose lengthscale is the distance to the nearest planned state


class RoutedPolicy(ConcavePolicy):
    """Within a ball about any waypoint, it takes a kernel average of the actions planned nearby.

    Training the networks on a route would also move them on the log, at a cost in return that a
    rough model cannot measure. Here they are the offline policy's own.
    """

    scale: Tensor  # from standardised states to the space of the distances
    waypoints: Tensor
    radii: Tensor
    states: Tensor  # in which an action was planned
    actions: Tensor

    def __init__(self, units: Units, model: ModelConfig, iterations: int, sizes: list[int]) -> None:
        """`sizes` is the number of waypoints, and of planned states."""
        super().__init__(units, model, iterations)
        self.settings["sizes"], (waypoints, planned) = sizes, sizes
        self.register_buffer("scale", torch.ones(units.state_shape))
        self.register_buffer("waypoints", torch.zeros(waypoints, *units.state_shape))
        self.register_buffer("radii", torch.zeros(waypoints))
        self.register_buffer("states", torch.zeros(planned, *units.state_shape))
        self.register_buffer("actions", torch.zeros(planned, units.action_size))

    @classmethod
    def over(cls, offline: ConcavePolicy, **buffers: Tensor) -> Self:
        """A copy of `offline`, under the same limits, with the five tensors named above."""
        base, sizes = copy.deepcopy(offline), [len(buffers["radii"]), len(buffers["states"])]
        with torch.random.fork_rng(devices=[]):
            policy = cls(base.units, base.model, base.iterations, sizes).to(base.units.mean.device)
        policy.guard = base.guard
        policy.load_state_dict(base.state_dict() | buffers)
        return policy.eval()

    def choose(self, states: Tensor) -> Tensor:
        on_route = self._squared_distances(states, self.waypoints) < self.radii.square()
        squared = self._squared_distances(states, self.states)
        weights = (-_SHARPNESS * squared / (squared.amin(1, keepdim=True) + 1e-6)).softmax(1)
        return (weights @ self.actions).where(on_route.any(1)[:, None], super().choose(states))

    def cells(self) -> int:
        return super().cells() + self.states.numel()

    def _squared_distances(self, states: Tensor, others: Tensor) -> Tensor:
        return ((states[:, None] - others) * self.scale).square().sum(-1)
