"""The user's categories and switches, and the numbers that stand for them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any
from unicodedata import normalize

import numpy as np

from pgo2_lightning.errors import UserError, unknown_name

SWITCHES = (("off", "on"), ("closed", "open"), ("stopped", "running"))
# Spreadsheets write a flag in the language of their menus.
TRUE = ("true", "yes", "y", "t", "wahr", "vrai", "verdadero", "vero", "waar")
FALSE = ("false", "no", "n", "f", "falsch", "faux", "falso", "onwaar")
MISSING = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none")


def folded(text: str) -> str:
    """One spelling for `North`, `north` and `north.`. Single letters keep their case."""
    text = normalize("NFKC", text).strip()
    return text.casefold().removesuffix(".") if len(text) > 1 else text


@dataclass(frozen=True)
class Column:
    """One of the user's columns. Without `values`, it holds numbers that stand for themselves."""

    name: str
    values: tuple[str | int, ...] = ()
    switch: bool = False  # its two values are 0 and 1 in one column, such as OFF and ON

    @property
    def coded_names(self) -> tuple[str, ...]:
        """As an observation."""
        if self.switch or not self.values:
            return (self.name,)
        return tuple(f"{self.name}={value}" for value in self.values)

    def index(self, value: Any) -> int:
        """The value's place among `values`. A switch also takes 0 and 1."""
        text, labels = folded(str(value)), [folded(str(known)) for known in self.values]
        if text in labels:
            return labels.index(text)
        for place, known in enumerate((0, 1) if self.switch else labels):
            if _number(value) == _number(known):
                return place
        valid = ", ".join(map(repr, self.values))
        raise UserError(f"{str(value)[:40]!r} is not a value of {self.name!r}, which has: {valid}.")


@dataclass(frozen=True)
class Codebook:
    """A text observation is one column for each value; coded actions are one number, from 0."""

    observations: tuple[Column, ...] = ()
    actions: tuple[Column, ...] = ()

    def __bool__(self) -> bool:
        return any(column.values for column in self.observations + self.actions)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any] | None) -> "Codebook":
        def columns(part: str) -> tuple[Column, ...]:
            found = (stored or {}).get(part, ())
            return tuple(Column(one["name"], tuple(one["values"]), one["switch"]) for one in found)

        return cls(columns("observations"), columns("actions"))

    def to_dict(self) -> dict[str, Any]:
        return {
            part: [column | {"values": list(column["values"])} for column in columns]
            for part, columns in asdict(self).items()
        }

    @property
    def observation_columns(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.observations)

    @property
    def action_columns(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.actions)

    @property
    def codes_actions(self) -> bool:
        return any(column.values for column in self.actions)

    @property
    def action_values(self) -> list[tuple[str | int, ...]]:
        """What each action's number stands for. The last column changes fastest."""
        return list(product(*(one.values for one in self.actions))) if self.codes_actions else []

    def encode_observation(self, values: Sequence[Any] | Mapping[str, Any]) -> list[float]:
        row: list[float] = []
        for column, value in _matched(self.observations, values):
            if column.switch:
                row.append(float(column.index(value)))
            elif column.values:
                row += np.eye(len(column.values))[column.index(value)].tolist()
            elif np.isnan(number := _number(value)) and isinstance(value, str | None):
                raise UserError(f"{column.name!r} must be a number, not {str(value)[:40]!r}.")
            else:
                row.append(number)
        return row

    def decode_observation(self, row: Sequence[float] | np.ndarray) -> dict[str, Any]:
        """A predicted row, which lies between categories, gives the nearest."""
        edges = np.cumsum([len(column.coded_names) for column in self.observations])
        found: dict[str, Any] = {}
        for column, cells in zip(self.observations, np.split(np.ravel(row), edges), strict=False):
            place = int(cells[0] > 0.5 if column.switch else cells.argmax())
            found[column.name] = column.values[place] if column.values else float(cells[0])
        return found

    def encode_action(self, values: Any) -> int:
        """From values in the columns' order, a mapping by name, or the one column's value."""
        places = [column.index(value) for column, value in _matched(self.actions, values)]
        return int(np.ravel_multi_index(places, [len(one.values) for one in self.actions]))

    def decode_action(self, index: int) -> dict[str, str | int]:
        values = self.action_values
        if not 0 <= index < len(values) or index % 1:
            raise UserError(f"The action {index} is not one of 0 to {len(values) - 1}.")
        return dict(zip(self.action_columns, values[int(index)], strict=True))


def _matched(columns: tuple[Column, ...], values: Any) -> list[tuple[Column, Any]]:
    names = [column.name for column in columns]
    if isinstance(values, Mapping):
        for name in values:
            if name not in names:
                raise unknown_name("column", str(name), names)
        values = [values[name] for name in names if name in values]
    cells = np.asarray(values, dtype=object).ravel()
    if len(cells) != len(names):
        raise UserError(f"Give one value for each of: {', '.join(names)}. Got {len(cells)}.")
    return list(zip(columns, cells, strict=True))


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return np.nan
