"""PGO²'s policy: the maximum of a Q that is concave in the action."""

import copy
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from pgo2_lightning.networks.concave import ActionObjective
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.networks.folded import FoldedObjective
from pgo2_lightning.networks.pgo2 import PGO2Network
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.policies.recall import Recall
from pgo2_lightning.policies.units import Units
from pgo2_lightning.solvers.box import settled_ascent
from pgo2_lightning.solvers.greedy import greedy


class ConcavePolicy(Policy):
    stops_early = False

    def __init__(
        self, units: Units, model: ModelConfig, iterations: int, history: list[int] | None = None
    ) -> None:
        """`history` is the number of earlier steps that μ reads, and of their columns."""
        super().__init__(units, model, iterations=iterations)
        self.iterations = iterations
        self.network = PGO2Network(units.state_shape, units.action_size, units.discrete, model)
        if isinstance(self.network.encoder, nn.Flatten):
            self.network.ignore_inputs(units.constant_columns)
            self.learns_constants = True
        self.recall: Recall | None = None
        if history:
            self.add_recall(*history)

    def add_recall(self, lags: int, columns: int) -> Recall:
        """It adds nothing until it is trained. From now on, states are contexts."""
        self.lags, self.settings["history"] = lags, [lags, columns]
        self.recall = Recall(self.units, lags, columns, self.model.width).to(self.units.mean.device)
        return self.recall

    def with_history(self, states: Tensor, state: Tensor) -> Tensor:
        if self.recall is None:
            return states
        units, width = self.units, len(self.guard.low)
        actions, earlier = state[..., :width], state[..., width:]
        coded = (actions == self.guard.numbers).float() if units.discrete else units.action(actions)
        return self.recall.contexts(
            units.varied(states),
            torch.where(earlier.isnan(), torch.nan, units.varied(units.state(earlier))),
            torch.where(actions.isnan(), torch.nan, coded),
        )

    def prior_outputs(self, states: Tensor) -> Tensor:
        """μ's action before it is clamped, or its logits."""
        features = self.network.encode(states[:, : self.units.state_shape[0]])
        outputs = self.network.prior_path(features)[:, :-1]
        return outputs if self.recall is None else outputs + self.recall(states)

    def prior_parameters(self) -> list[nn.Parameter]:
        return [*self.network.group("prior"), *(self.recall.parameters() if self.recall else ())]

    def objective(self, states: Tensor) -> ActionObjective:
        if self.recall is None:
            return self.network.objective(self.network.encode(states))
        features = self.network.encode(states[:, : self.units.state_shape[0]])
        prior = self.prior_outputs(states)
        return self.network.objective(
            features, prior.log_softmax(-1) if self.units.discrete else prior
        )

    def scores(self, states: Tensor) -> Tensor:
        return self.objective(states)(self.network.every_action())

    def choose(self, states: Tensor) -> Tensor:
        objective = self.objective(states)
        if self.stops_early:
            fastest = FoldedObjective(objective) if torch.compiler.is_exporting() else objective
            ascend = fastest.value_and_gradient
            return settled_ascent(ascend, objective.prior, self.iterations)[:, 0]
        return greedy(objective, self.iterations).action

    def settling(self) -> Self:
        """The same weights, with a solver that stops once no action moves by more than rounding."""
        policy = copy.copy(self)
        policy.stops_early = not self.units.discrete
        return policy

    def for_export(self) -> Self:
        return super().for_export().settling()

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
