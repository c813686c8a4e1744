"""The policy: everything that turns an observation into an action, in one module."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from pgo2_lightning.errors import UserError
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.networks.pgo2 import PGO2Network
from pgo2_lightning.policies.tensor_files import read_tensors, write_tensors
from pgo2_lightning.policies.units import Units
from pgo2_lightning.solvers.greedy import greedy

FORMAT = 1
_CHUNK = 8192


class Policy(nn.Module):
    """Deterministic, in the user's units, and always within the action bounds."""

    def __init__(self, units: Units, model: ModelConfig, iterations: int) -> None:
        super().__init__()
        self.units = units
        self.model = model
        self.iterations = iterations
        self.network = PGO2Network(units.state_shape, units.action_size, units.discrete, model)
        if model.encoder is None:
            self.network.ignore_inputs(units.constant_columns)

    def forward(self, observations: Tensor) -> Tensor:
        """A float32 batch of observations to their actions. This is what gets exported."""
        return self.units.user_action(self.choose(self.units.state(observations)))

    def choose(self, states: Tensor) -> Tensor:
        """The same choice in the networks' units."""
        objective = self.network.objective(self.network.encode(states))
        return greedy(objective, self.iterations).action

    def act(self, observations: ArrayLike) -> np.ndarray:
        """The action for one observation, or a row of actions for a batch of them."""
        shape = self.units.state_shape
        try:
            array = np.asarray(observations, dtype=np.float32)
        except (TypeError, ValueError) as error:
            raise UserError(
                "An observation is a row of numbers in the log's column order; "
                "join a dict's values in the sorted order of its keys."
            ) from error
        single = array.shape == shape or (array.ndim == 0 and shape == (1,))
        if not single and array.shape[1:] != shape:
            raise UserError(
                f"The policy takes an observation of shape {shape}, or a batch of them; "
                f"this has shape {array.shape}."
            )
        if not np.isfinite(array).all():
            raise UserError("An observation holds NaN or infinity.")
        batch = torch.tensor(array.reshape(-1, *shape), device=self.units.mean.device)
        with torch.no_grad():
            actions = torch.cat([self(chunk) for chunk in batch.split(_CHUNK)]).cpu().numpy()
        return actions[0] if single else actions

    def save(self, path: Path) -> None:
        content = {
            "format": FORMAT,
            "kind": "pgo2",
            "units": self.units.describe(),
            "model": asdict(self.model),
            "iterations": self.iterations,
            "weights": self.state_dict(),
        }
        write_tensors(path, content)

    @classmethod
    def load(cls, path: Path) -> "Policy":
        content = read_tensors(path, FORMAT)
        try:
            with torch.random.fork_rng(devices=[]):
                units = Units.rebuild(content["units"])
                policy = cls(units, ModelConfig(**content["model"]), content["iterations"])
            policy.load_state_dict(content["weights"])
        except (KeyError, TypeError, RuntimeError) as error:
            raise UserError(f"{path} does not fit the networks it describes: {error}") from error
        return policy.eval()
