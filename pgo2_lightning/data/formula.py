"""`data.reward`: the reward as a formula over a transition's columns."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from pgo2_lightning.data.codebook import Codebook, Column
from pgo2_lightning.data.columns import plain
from pgo2_lightning.data.expression import Expression, Text
from pgo2_lightning.data.rows import blocks
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError, unknown_name

_NOW, _ACTION, _NEXT, _PREVIOUS = range(4)  # the arguments of a call


class _Place(NamedTuple):
    argument: int
    position: int  # of its first column; of a coded action, among the codebook's
    coded: Column | None = None


class RewardFormula:
    """It names columns, `next_<observation>` and `previous_<action>`.

    >>> formula = RewardFormula("-abs(next_temp - 60)", ["temp"], ["valve"])
    >>> formula(*np.array([[50.0], [40], [52], [40]])).item()
    -8.0

    With the log's codebook it may also say `region == "north"`, and name each of several actions.
    """

    def __init__(
        self,
        text: str,
        observation_names: Sequence[str],
        action_names: Sequence[str],
        codebook: Codebook | None = None,
    ) -> None:
        self.text, self._expression = text, Expression(text, "data.reward")
        self._book = book = codebook or Codebook()
        seen = {name: _Place(_NOW, index) for index, name in enumerate(observation_names)}
        done = {name: _Place(_ACTION, index) for index, name in enumerate(action_names)}
        for column in book.observations:
            if column.values and not column.switch:
                seen[column.name] = seen[column.coded_names[0]]._replace(coded=column)
        for index, column in enumerate(book.actions if book.codes_actions else ()):
            done[column.name] = _Place(_ACTION, index, column)
        known = {f"next_{name}": at._replace(argument=_NEXT) for name, at in seen.items()}
        known |= {f"previous_{name}": at._replace(argument=_PREVIOUS) for name, at in done.items()}
        known |= seen | done
        self._places = {name: self._find(name, known) for name in self._expression.names}
        self.reads_previous = any(at.argument == _PREVIOUS for at in self._places.values())
        observation, action = np.zeros(len(observation_names)), np.zeros(len(action_names))
        self(observation, action, observation, action)  # so that a mistake is found now

    def __call__(
        self,
        observations: Any,
        actions: Any,
        next_observations: Any,
        previous_actions: Any,
        xp: Any = np,
    ) -> Any:
        """(..., columns) arrays in the user's units, to (...). `xp` is `numpy` or `torch`."""
        arrays = observations, actions, next_observations, previous_actions
        # A product makes whole numbers real, and a sum gives the shape that all broadcast to.
        zero = sum(xp.zeros_like(array[..., 0]) * 0.0 for array in arrays if array is not None)

        def value_of(name: str) -> Any:
            argument, position, coded = self._places[name]
            cells = arrays[argument]
            if coded is None:
                return cells[..., position]
            if argument in (_NOW, _NEXT):
                return self._text(coded, cells[..., position:][..., : len(coded.values)].argmax(-1))
            stride = prod(len(later.values) for later in self._book.actions[position + 1 :])
            place = cells[..., 0] // stride % len(coded.values)
            first = 0 if coded.switch else coded.values[0]
            return self._text(coded, place) if isinstance(first, str) else first + place

        return self._expression.evaluate(value_of, zero, xp)

    def _text(self, column: Column, places: Any) -> Text:
        def compare(test: Callable[[Any, Any], Any], label: str) -> Any:
            try:
                return test(places, column.index(label))
            except UserError as error:
                raise self._expression.error(str(error)) from error

        return Text(compare)

    def _find(self, name: str, known: dict[str, _Place]) -> _Place:
        alike = [name] if name in known else [key for key in known if plain(key) == plain(name)]
        if len(alike) != 1:
            raise self._expression.error(
                f"{unknown_name('name', name, known)} A formula reads only observations and "
                "actions: add the column to data.columns.observations. Put a name that has spaces "
                "or signs in backticks"
            )
        return known[alike[0]]


def formula_for(text: str, log: Transitions) -> RewardFormula:
    """Over that log's columns."""
    return RewardFormula(text, log.observation_names, log.action_names, log.codebook)


def with_rewards(log: Transitions, text: str) -> Transitions:
    """The log with the formula's rewards. An episode's first action is its own previous one."""
    formula = formula_for(text, log)
    actions = log.actions.reshape(len(log), -1)
    earlier = np.arange(len(log)) - np.append(False, ~(log.terminated | log.truncated)[:-1])
    rewards = np.empty(len(log), dtype=np.float32)
    for block in blocks(*log.observations.shape):
        done, before = (actions[at].astype(np.float32) for at in (block, earlier[block]))
        rewards[block] = formula(
            log.observations[block], done, log.next_observations[block], before
        )
    for index in np.flatnonzero(~np.isfinite(rewards))[:1]:
        raise UserError(
            f"{log.source}, row {log.row_number(index)}: data.reward={text} is {rewards[index]} "
            "there. Keep the formula finite with clip or where, or leave such rows out with "
            "data.where."
        )
    return replace(log, rewards=rewards, notes=(*log.notes, f"The reward is {text}."))
