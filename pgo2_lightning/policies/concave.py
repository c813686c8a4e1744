"""PGO²'s policy: the maximum of a Q that is concave in the action."""

import copy
from pathlib import Path
from typing import Self

from torch import Tensor, nn

from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.networks.folded import FoldedObjective
from pgo2_lightning.networks.pgo2 import PGO2Network
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.policies.units import Units
from pgo2_lightning.solvers.box import settled_ascent
from pgo2_lightning.solvers.greedy import greedy


class ConcavePolicy(Policy):
    stops_early = False

    def __init__(self, units: Units, model: ModelConfig, iterations: int) -> None:
        super().__init__(units, model, iterations=iterations)
        self.iterations = iterations
        self.network = PGO2Network(units.state_shape, units.action_size, units.discrete, model)
        if isinstance(self.network.encoder, nn.Flatten):
            self.network.ignore_inputs(units.constant_columns)
            self.learns_constants = True

    def choose(self, states: Tensor) -> Tensor:
        objective = self.network.objective(self.network.encode(states))
        if self.stops_early:
            ascend = FoldedObjective(objective).value_and_gradient
            return settled_ascent(ascend, objective.prior, self.iterations)[:, 0]
        return greedy(objective, self.iterations).action

    def for_export(self) -> Self:
        policy = super().for_export()
        policy.stops_early = not self.units.discrete
        return policy

    def with_encoder_held(self, held: bool) -> "ConcavePolicy":
        """The same policy. A held encoder is part of the units: states are then its features."""
        if held == (self.units.encoder is not None):
            return self
        policy = copy.deepcopy(self)
        units, network = policy.units, policy.network
        if units.encoder is None:
            units.encoder, network.encoder = network.encoder, nn.Flatten()
        else:
            network.encoder = units.encoder
            units.encoder = None
        return policy

    def save(self, path: Path) -> None:
        Policy.save(self.with_encoder_held(False), path)
