"""Checking the numbers that a user enters against a run's columns and action space."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pgo2_lightning.data.codebook import Codebook
from pgo2_lightning.data.spaces import ActionSpace, BoxActions, DiscreteActions, space_of
from pgo2_lightning.errors import UserError, listed, unknown_name

Values = ArrayLike | Mapping[str, float]  # in column order, or by column name

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Columns:
    observation_shape: tuple[int, ...]
    observation_names: tuple[str, ...]
    action_names: tuple[str, ...]
    space: ActionSpace
    codebook: Codebook = field(default_factory=Codebook)  # the names above are the coded ones

    @classmethod
    def of(cls, spaces: Mapping[str, Any]) -> "Columns":
        """From the content of a run's spaces.json."""
        space, shape = space_of(spaces["actions"]), tuple(spaces["observation_shape"])
        columns = cls.named(shape, spaces["observation_names"], spaces["action_names"], space)
        return replace(columns, codebook=Codebook.from_dict(spaces.get("codebook")))

    @classmethod
    def named(
        cls,
        shape: tuple[int, ...],
        observation_names: Sequence[str],
        action_names: Sequence[str],
        space: ActionSpace,
    ) -> "Columns":
        """Columns that the log did not name are numbered."""
        width = len(space.low) if isinstance(space, BoxActions) else 1
        observations = _names(observation_names, "obs", prod(shape))
        return cls(shape, observations, _names(action_names, "action", width), space)

    @property
    def users_observation_names(self) -> tuple[str, ...]:
        return self.codebook.observation_columns if self.codebook else self.observation_names

    @property
    def users_action_names(self) -> tuple[str, ...]:
        return self.codebook.action_columns if self.codebook.codes_actions else self.action_names

    def observation(self, values: Any, what: str = "The observation") -> list[Any]:
        values = self.codebook.encode_observation(values) if self.codebook else values
        return row(values, self.observation_names, what).reshape(self.observation_shape).tolist()

    def action(self, values: Values, what: str = "The action") -> list[float] | int:
        if self.codebook.codes_actions:
            return self.codebook.encode_action(values)
        action, space = row(values, self.action_names, what), self.space
        if isinstance(space, DiscreteActions):
            last = space.start + space.count - 1
            if action[0] % 1 or not space.start <= action[0] <= last:
                raise UserError(
                    f"{what} must be a whole number from {space.start} to {last}, "
                    f"not {shown(action)}."
                )
            return int(action[0])
        for name, value, low, high in zip(
            self.action_names, action, space.low, space.high, strict=True
        ):
            # A bound that has been through float32 may lie just outside the exact one.
            if not np.float32(low) <= np.float32(value) <= np.float32(high):
                raise UserError(
                    f"{what} has {name}={shown(value)}, outside its bounds of {shown(low)} to "
                    f"{shown(high)}."
                )
        return action.clip(space.low, space.high).tolist()

    def named_observation(self, observation: ArrayLike) -> dict[str, Any]:
        if self.codebook:
            return self.codebook.decode_observation(np.ravel(observation))
        return dict(zip(self.observation_names, np.ravel(observation).tolist(), strict=True))

    def named_action(self, action: ArrayLike) -> dict[str, Any]:
        if self.codebook.codes_actions:
            return self.codebook.decode_action(np.ravel(action).item())
        return dict(zip(self.action_names, np.ravel(action).tolist(), strict=True))

    def users_action(self, action: list[float] | int) -> Any:
        """A coded one as its text, or as its columns' values."""
        if not self.codebook.codes_actions:
            return action
        values = list(self.named_action(action).values())
        return values if len(values) > 1 else values[0]

    def as_typed(self, entry: Mapping[str, Any]) -> dict[str, Any]:
        """Fields of a journal's entry, with categories as the user writes them."""
        typed = dict(entry)
        for key, value in entry.items() if self.codebook else ():
            if key in ("observation", "next_observation"):
                typed[key] = list(self.named_observation(value).values())
            elif key in ("action", "proposed") and value is not None:
                typed[key] = self.users_action(value)
        return typed


def row(values: Values, names: Sequence[str], what: str, absent: float | None = None) -> np.ndarray:
    """One finite number for each name. With `absent`, a mapping may leave names out."""
    if isinstance(values, Mapping):
        for name in values:
            if name not in names:
                raise UserError(f"{what}: {unknown_name('column', str(name), names)}")
        missing = [name for name in names if name not in values]
        if missing and absent is None:
            raise UserError(f"{what} has no value for {listed(missing)}.")
        return np.array(
            [number(values[n], f"{what}'s {n}") if n in values else absent for n in names]
        )
    cells = np.asarray(values, dtype=object).ravel()
    if len(cells) != len(names):
        raise UserError(
            f"{what} needs one number for each of {listed(names)}: that is {len(names)}, "
            f"and it has {len(cells)}."
        )
    return np.array([number(c, f"{what}'s {n}") for c, n in zip(cells, names, strict=True)])


def number(value: Any, what: str) -> float:
    try:
        result = float(np.asarray(value).item())
    except (TypeError, ValueError, OverflowError) as error:
        raise UserError(f"{what} must be a number, not {value!r}.") from error
    if not abs(result) <= _LARGEST:
        raise UserError(f"{what} must be a finite number within ±{_LARGEST:.1e}, not {value}.")
    return result


def same(first: Any, second: Any) -> bool:
    """Equal as the networks see them."""
    return np.array_equal(np.asarray(first, np.float32), np.asarray(second, np.float32))


def shown(values: Any) -> str:
    """As the command line takes them, to float32's seven digits."""
    cells = np.asarray(values, dtype=object).ravel()
    return ",".join(cell if isinstance(cell, str) else f"{cell:.7g}" for cell in cells)


def _names(logged: Sequence[str], stem: str, count: int) -> tuple[str, ...]:
    if len(set(logged)) == count:
        return tuple(logged)
    return (stem,) if count == 1 else tuple(f"{stem}_{index}" for index in range(count))
