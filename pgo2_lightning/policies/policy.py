"""The policy: everything that turns an observation into an action, in one module."""

import copy
from collections.abc import Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from pgo2_lightning.data.codebook import Codebook
from pgo2_lightning.errors import UserError
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.plugins import load_class
from pgo2_lightning.policies.controller import Controller
from pgo2_lightning.policies.guard import NO_ACTION, Guard
from pgo2_lightning.policies.limits import Limits, Seen
from pgo2_lightning.policies.tensor_files import read_tensors, write_tensors
from pgo2_lightning.policies.units import Units
from pgo2_lightning.trust import Code, keep

if TYPE_CHECKING:
    from pgo2_lightning.policies.export import Match

FORMAT = 3
# A file names a built-in class by its kind, so that the class may move; a user's, by its path.
_KINDS = {
    "pgo2": "concave:ConcavePolicy",
    "routed": "routed:RoutedPolicy",
    "actor": "actor:ActorPolicy",
    "bcq": "best_of:PerturbedPolicy",
    "bear": "best_of:SampledPolicy",
    "filtered": "filtered:FilteredPolicy",
    "linear": "linear:LinearPolicy",
}
_PATHS = {kind: f"{__package__}.{path}" for kind, path in _KINDS.items()}
_CHUNK, _CHUNK_CELLS = 8192, 2**22


class Policy(nn.Module):
    """Deterministic, in the user's units, and always within the action bounds and its limits.

    A subclass writes `choose`, and passes on as `settings` its constructor's other arguments.
    They must be plain values, from which it builds tensors of the same shapes.
    """

    # True if its weights on the log's constant columns start at zero, and only queries move them.
    learns_constants = False
    lags = 0  # earlier steps that it reads

    def __init__(self, units: Units, model: ModelConfig, **settings: Any) -> None:
        super().__init__()
        self.units, self.model, self.settings = units, model, settings
        self.guard = Guard(units.space, Limits())
        self.describe((), (), Codebook())

    def describe(
        self, observation_names: Sequence[str], action_names: Sequence[str], codebook: Codebook
    ) -> None:
        """The user's columns, for `act` and `export`. A codebook stands for the log's text."""
        self.observation_names, self.action_names = observation_names, action_names
        self.codebook = codebook

    def limit(self, limits: Limits, seen: Seen | None = None) -> Self:
        """Obey those limits from now on, and refuse readings far outside what was `seen`."""
        self.guard = Guard(self.units.space, limits, seen).to(self.units.mean.device)
        return self

    def forward(
        self, observations: Tensor, state: Tensor, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """A float32 batch of observations to their actions and the next state. It is exported."""
        units, guard, width = self.units, self.guard, len(self.guard.low)
        sound = guard.readable(observations).all(1, keepdim=True)
        last = guard.start
        if state.shape[1]:
            told = state[:, 0, :width]
            possible = guard.possible(told)
            sound = sound & (possible | told.isnan()).all(1, keepdim=True)
            last = torch.where(possible, told, last)
        states = units.state(observations)
        states = self.with_history(states if self.learns_constants else units.varied(states), state)
        if units.discrete:
            actions, given = self._choose_discrete(states, sound, last, mask)
        else:
            actions = given = guard.settle(units.user_action(self.choose(states)), sound, last)
        if not state.shape[1]:
            return actions, state
        # With no action given, the one before is still in force.
        step = torch.where(given.isnan(), torch.where(possible, told, torch.nan), given)
        if self.lags:
            step = torch.cat([step, torch.where(sound, observations, torch.nan)], 1)
        return actions, torch.cat([step[:, None], state], 1)[:, :-1]

    def _choose_discrete(
        self, states: Tensor, sound: Tensor, last: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """As whole numbers, and as a column of floats."""
        guard = self.guard
        if mask is None and not guard.narrows:
            scores = self.choose(states)
        else:
            allowed = guard.allowed(last) if mask is None else guard.allowed(last) & mask
            scores = torch.where(allowed, self.scores(states), -torch.inf)
        given = guard.settle(self.units.user_action(scores)[:, None].float(), sound, last)
        if mask is not None:
            permitted = ((given == guard.numbers) & allowed).any(1, keepdim=True)
            given = torch.where(permitted, given, torch.nan)
        return torch.where(given.isnan(), NO_ACTION, given)[:, 0].long(), given

    def choose(self, states: Tensor) -> Tensor:
        """The same choice in the networks' units: within [−1, 1], or one-hot."""
        raise NotImplementedError

    def scores(self, states: Tensor) -> Tensor:
        """How it ranks the discrete actions, where its first choice may not be allowed."""
        return self.choose(states)

    def with_history(self, states: Tensor, state: Tensor) -> Tensor:
        """What `choose` reads."""
        return states

    def blank_state(self, rows: int) -> Tensor:
        """(rows, earlier steps, columns), the latest first, and NaN where nothing is known.

        A step is its action, and then its observation if the policy reads any.
        """
        width = len(self.guard.low) + (self.units.state_shape[0] if self.lags else 0)
        depth = max(self.lags, int(self.guard.rate_limited))
        return self.guard.low.new_full((rows, depth, width), torch.nan)

    def act(
        self,
        observations: ArrayLike,
        *,
        last_action: ArrayLike | None = None,
        history: Sequence[tuple[ArrayLike, ArrayLike]] | None = None,
        mask: ArrayLike | None = None,
    ) -> Any:
        """The action for one observation, or a row of actions for a batch of them.

        `history` holds earlier observations with their actions, the oldest first. `mask` is true
        for each discrete action that is allowed.
        """
        if self.lags and history is None:
            raise UserError(
                f"This policy reads its last {self.lags} steps. Use policy.controller(), or give "
                "history=[(observation, action), ...], which is empty at the start."
            )
        if self.guard.rate_limited and last_action is None and not history:
            raise UserError(
                "This policy has limits.max_change. Use policy.controller(), or give last_action."
            )
        controller = self.controller(last_action)
        controller.remember(list(history or ()))
        return controller.step(observations, last_action=last_action, mask=mask)

    def controller(self, last_action: ArrayLike | None = None) -> Controller:
        """This policy with a memory: call its `step` once for each observation."""
        return Controller(self, last_action)

    def export(self, path: str | PathLike[str], masks: bool = False) -> "Match":
        """Write one file that acts without this package, with the policy's scalers and limits.

        Args:
            path: ends in `.onnx`, or in `.pt2` for `torch.export`.
            masks: add an input that says which discrete actions are allowed.

        Returns:
            How far the file's actions are from the policy's, on random states.
        """
        from pgo2_lightning.policies.export import export_policy

        return export_policy(self, Path(path), masks=masks)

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
            "units": self.units.describe() | {"limits": asdict(self.guard.limits)},
            "model": asdict(self.model),
            "weights": self.state_dict(),
        }
        if own not in _PATHS.values():
            keep(Code(own, self.settings))  # it is already running
        write_tensors(path, self.settings | content)

    @staticmethod
    def load(path: Path) -> "Policy":
        content = read_tensors(path, FORMAT)
        try:
            parts = ("format", "kind", "units", "model", "weights")
            version, kind, units, model, weights = (content.pop(part) for part in parts)
            model |= {"dueling": False} if version == 1 else {}
            build = load_class(str(path), _PATHS.get(kind, kind), Policy, content)
            with torch.random.fork_rng(devices=[]):
                policy = build(Units.rebuild(units), ModelConfig(**model), **content)
            policy.limit(Limits(**units.get("limits", {}))).load_state_dict(weights)
        except (KeyError, TypeError, RuntimeError) as error:
            raise UserError(f"{path} does not fit the networks it describes: {error}") from error
        return policy.eval()
