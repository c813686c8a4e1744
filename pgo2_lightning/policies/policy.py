"""The policy: everything that turns an observation into an action, in one module."""

import copy
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from pgo2_lightning.errors import UserError
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.plugins import load_class
from pgo2_lightning.policies.tensor_files import read_tensors, write_tensors
from pgo2_lightning.policies.units import Units

FORMAT = 2
# A file names a built-in class by its kind, so that the class may move; a user's, by its path.
_KINDS = {
    "pgo2": "concave:ConcavePolicy",
    "actor": "actor:ActorPolicy",
    "bcq": "best_of:PerturbedPolicy",
    "bear": "best_of:SampledPolicy",
    "filtered": "filtered:FilteredPolicy",
    "linear": "linear:LinearPolicy",
}
_PATHS = {kind: f"{__package__}.{path}" for kind, path in _KINDS.items()}
_CHUNK, _CHUNK_CELLS = 8192, 2**22


class Policy(nn.Module):
    """Deterministic, in the user's units, and always within the action bounds.

    A subclass writes `choose`, and passes on as `settings` its constructor's other arguments.
    They must be plain values, from which it builds tensors of the same shapes.
    """

    # True if its weights on the log's constant columns start at zero, and only queries move them.
    learns_constants = False

    def __init__(self, units: Units, model: ModelConfig, **settings: Any) -> None:
        super().__init__()
        self.units, self.model, self.settings = units, model, settings

    def forward(self, observations: Tensor) -> Tensor:
        """A float32 batch of observations to their actions. This is what gets exported."""
        states = self.units.state(observations)
        states = states if self.learns_constants else self.units.varied(states)
        return self.units.user_action(self.choose(states))

    def choose(self, states: Tensor) -> Tensor:
        """The same choice in the networks' units: within [−1, 1], or one-hot."""
        raise NotImplementedError

    def act(self, observations: ArrayLike) -> np.ndarray:
        """The action for one observation, or a row of actions for a batch of them."""
        shape = self.units.state_shape
        try:
            array = np.asarray(observations, dtype=np.float32)
        except (TypeError, ValueError) as error:
            raise UserError(
                "An observation is a row of numbers in the log's column order; "
                "join a dict's values in that order."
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
        chunks = batch.split(self.rows_at_once())
        with torch.no_grad():
            actions = torch.cat([self(chunk) for chunk in chunks]).cpu().numpy()
        return actions[0] if single else actions

    def cells(self) -> int:
        """About how many numbers acting on one state holds at a time."""
        return self.units.mean.numel()

    def rows_at_once(self) -> int:
        return min(_CHUNK, _CHUNK_CELLS // self.cells() + 1)

    def for_export(self) -> Self:
        """A copy on the CPU to be traced. It may reach the same actions by a faster route."""
        return copy.deepcopy(self).cpu().eval().requires_grad_(False)

    def is_finite(self) -> bool:
        return all(tensor.isfinite().all() for tensor in self.state_dict().values())

    def save(self, path: Path) -> None:
        own = f"{type(self).__module__}:{type(self).__qualname__}"
        content = {
            "format": FORMAT,
            "kind": next((kind for kind, path in _PATHS.items() if path == own), own),
            "units": self.units.describe(),
            "model": asdict(self.model),
            "weights": self.state_dict(),
        }
        write_tensors(path, self.settings | content)

    @staticmethod
    def load(path: Path) -> "Policy":
        content = read_tensors(path, FORMAT)
        try:
            parts = ("format", "kind", "units", "model", "weights")
            version, kind, units, model, weights = (content.pop(part) for part in parts)
            model |= {"dueling": False} if version == 1 else {}
            build = load_class(str(path), _PATHS.get(kind, kind), Policy)
            with torch.random.fork_rng(devices=[]):
                policy = build(Units.rebuild(units), ModelConfig(**model), **content)
            policy.load_state_dict(weights)
        except (KeyError, TypeError, RuntimeError) as error:
            raise UserError(f"{path} does not fit the networks it describes: {error}") from error
        return policy.eval()
