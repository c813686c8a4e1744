"""A first guess at the settings of a raw export, for its owner to edit."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pgo2_lightning.data.arranging import as_columns
from pgo2_lightning.data.columns import may_be_clock, plain
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.data.sources import read_source
from pgo2_lightning.data.transitions import Transitions

# The words of a name, as plants abbreviate them: FV-101 is a flow valve, and TIC1.OP an output.
_ACTION = re.compile(
    r"\b(a|u|action|valve|[ftlpc]c?v|op|mv|out|output|cmd|command|duty|damper)\d*\b"
)
_SETPOINT = re.compile(r"\b(sp|setpoint|set point|target)\d*\b")
_MEASURED = re.compile(r"\b(pv|temp|temperature|tt|level|lt)\d*\b")
_AUTOMATIC = ("auto", "automatic", "aut")


def guess_columns(config: DataConfig, spare: Sequence[str]) -> dict[str, Any]:
    """`data.*` settings that give parts to the `spare` columns. Empty if they cannot be filled."""
    given = config.columns
    names = [name for name in spare if not may_be_clock(name)]
    if len(names) < 2:
        return {}
    rows = _survey(config, names)
    seen, done = rows.names["observations"], rows.names["actions"]
    columns = [*rows.values["observations"].T, *rows.values["actions"].T]
    usable = [
        name
        for name, cells in zip(seen + done, columns, strict=True)
        if name in names and np.isinf(cells).mean() < 0.5 and np.isfinite(cells).any()
    ]
    settings: dict[str, Any] = {}
    for name in usable:
        for word in rows.words.get(name, ()):
            if word.lower() in _AUTOMATIC and config.where is None:
                settings["data.where"] = f'{_quoted(name)} == "{word}"'
    numbers = [name for name in usable if name not in rows.words]
    if {"s", "a", "r"} <= set(numbers) and given.reward is None:  # the textbooks' letters
        settings["data.columns.reward"] = "r"
        numbers = [name for name in numbers if name not in ("r", "sp")]
    actions = list(done) if given.actions else _matching(_ACTION, usable) or numbers[-1:]
    observed = list(seen) if given.observations else [n for n in numbers if n not in actions]
    if not actions or not observed:
        return {}
    if not given.observations:
        settings["data.columns.observations"] = observed
    return settings if given.actions else settings | {"data.columns.actions": actions}


def guess_reward(log: Transitions) -> str:
    """Hold the likeliest measurement at its setpoint, or else at its usual value."""
    names = log.observation_names
    setpoints = _matching(_SETPOINT, names)
    others = [name for name in names if name not in setpoints] or names
    held = (_matching(_MEASURED, others) or others)[0]
    usual = f"{np.median(log.observations[:, names.index(held)]):.3g}"
    return f"-abs({_quoted(f'next_{held}')} - {_quoted(setpoints[0]) if setpoints else usual})"


def _survey(config: DataConfig, names: list[str]) -> Rows:
    """Every candidate's values, whatever part it will play."""
    given = config.columns
    taken = [plain(name) for name in given.observations or ()]
    actions = given.actions or [name for name in names if plain(name) not in taken][-1:]
    observed = given.observations or [name for name in names if name not in actions]
    if not given.observations and given.actions:
        observed = [name for name in observed if plain(name) not in map(plain, actions)]
    columns = replace(given, observations=observed, actions=actions, next_observations=[])
    config = replace(config, columns=columns, where=None, drop_bad_rows=True)
    return as_columns(read_source(config.path, config), config)


def _matching(pattern: re.Pattern[str], names: Sequence[str]) -> list[str]:
    return [name for name in names if pattern.search(plain(name).replace("_", " "))]


def _quoted(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"
