"""A policy in a loop."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.guard import NO_ACTION

if TYPE_CHECKING:
    from pgo2_lightning.policies.policy import Policy


class Controller:
    """Keeps the last action and any history, for one system or for a batch of them."""

    def __init__(self, policy: "Policy", last_action: ArrayLike | None = None) -> None:
        self.policy = policy
        self.reset(last_action)

    def reset(self, last_action: ArrayLike | None = None) -> None:
        """Forget the past. `last_action` is the one in force, from which the first change counts.

        Without it, that counts from the fallback, or else from the log's median action.
        """
        self._state: Tensor | None = None
        self._in_force, self._earlier = last_action, list[tuple[ArrayLike, ArrayLike]]()

    def step(
        self,
        observations: ArrayLike,
        *,
        last_action: ArrayLike | None = None,
        mask: ArrayLike | None = None,
    ) -> Any:
        """The next action. Give `last_action` if what was applied is not what this last gave."""
        policy = self.policy
        batch, single = self._observations(observations)
        state = self._first_state(len(batch)) if self._state is None else self._state.clone()
        if len(state) != len(batch):
            raise UserError(f"This controller has {len(state)} systems. Reset it to change that.")
        if last_action is not None:
            state[:, :1, : len(policy.guard.low)] = self._actions(last_action, len(batch))[:, None]
        masks, rows = self._masks(mask, len(batch)), policy.rows_at_once()
        with torch.no_grad():
            parts = [
                policy(batch[part], state[part], None if masks is None else masks[part])
                for part in (
                    slice(first, first + rows) for first in range(0, len(batch) or 1, rows)
                )
            ]
        actions, following = map(torch.cat, zip(*parts, strict=True))
        if (actions == NO_ACTION if policy.units.discrete else actions.isnan()).any():
            raise self._refusal(batch, state[:, :1, : len(policy.guard.low)])
        self._state, chosen = following, actions.cpu().numpy()
        if coded := policy.codebook.action_values:
            values = np.array(coded, dtype=None if np.array(coded).dtype.kind == "i" else object)
            chosen = (values if values.shape[1] > 1 else values[:, 0])[chosen]
        return chosen[0] if single else chosen

    def remember(self, history: list[tuple[ArrayLike, ArrayLike]]) -> None:
        """Before the first step: earlier observations with their actions, the oldest first."""
        self._earlier = list(history)

    def keep(self, rows: list[bool]) -> None:
        """Go on with only those systems of the batch."""
        assert self._state is not None
        self._state = self._state[torch.tensor(rows)]

    def _first_state(self, rows: int) -> Tensor:
        policy, width = self.policy, len(self.policy.guard.low)
        state = policy.blank_state(rows)
        if self._in_force is not None:
            state[..., :width] = self._actions(self._in_force, rows)[:, None]
        for step, (observation, action) in zip(state.unbind(1), self._earlier[::-1], strict=False):
            step[:, :width] = self._actions(action, rows)
            if policy.lags:
                earlier = self._observations(observation)[0]
                readable = policy.guard.readable(earlier).all(1, keepdim=True)
                step[:, width:] = earlier.where(readable, torch.nan)
        return state

    def _observations(self, observations: ArrayLike) -> tuple[Tensor, bool]:
        shape, book = self.policy.units.state_shape, self.policy.codebook
        if book:
            observations = _coded(observations, book.encode_observation, len(book.observations))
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
        return self.policy.guard.low.new_tensor(array.reshape(-1, *shape)), single

    def _actions(self, actions: ArrayLike, rows: int) -> Tensor:
        if (book := self.policy.codebook).codes_actions:
            actions = _coded(actions, book.encode_action, len(book.actions))
        return self._rows(actions, rows, len(self.policy.guard.low), "An earlier action")

    def _masks(self, mask: ArrayLike | None, rows: int) -> Tensor | None:
        if mask is None:
            return None
        if not self.policy.units.discrete:
            raise UserError("A mask is for discrete actions, and this policy's are continuous.")
        masks = self._rows(mask, rows, self.policy.units.action_size, "A mask")
        if ((masks != 0) & (masks != 1)).any():
            raise UserError("A mask holds true or false for each action, and no action's number.")
        return masks > 0

    def _rows(self, values: ArrayLike, rows: int, width: int, what: str) -> Tensor:
        wanted = f"{what} needs {width} finite number{'s' * (width > 1)}, or a batch of such rows."
        try:
            array = np.broadcast_to(
                np.asarray(values, np.float32).reshape(-1, width), (rows, width)
            )
        except (TypeError, ValueError) as error:
            raise UserError(wanted) from error
        if not np.isfinite(array).all():
            raise UserError(wanted)
        return self.policy.guard.low.new_tensor(array)

    def _refusal(self, batch: Tensor, last: Tensor) -> UserError:
        if not (self.policy.guard.possible(last) | last.isnan()).all():
            return UserError("The last action lies outside the action bounds.")
        bad = (~self.policy.guard.readable(batch)).nonzero()
        if not len(bad):
            return UserError("The mask and the limits leave no action.")
        row, column = bad[0].tolist()
        if self.policy.guard.limits.fallback:
            return UserError("A reading is bad, and the mask does not allow the fallback.")
        names, value = self.policy.observation_names, float(batch.flatten(1)[row, column])
        name = names[column] if names else f"column {column}"
        fault = "far outside all that the policy has seen" if np.isfinite(value) else "not finite"
        return UserError(
            f"An observation has {name}={value:g}, which is {fault}. "
            "With limits.fallback set, such a reading gets that action."
        )


def _coded(values: Any, encode: Callable[[Any], Any], width: int) -> Any:
    """One row, as values or by name; or a batch of them."""
    if isinstance(values, Mapping):
        return encode(values)
    rows = np.asarray(values, dtype=object)
    single = rows.ndim < 2 and rows.size == width and not isinstance(rows.flat[0], Mapping)
    return encode(rows) if single else [encode(row) for row in rows.reshape(-1, *rows.shape[1:])]
