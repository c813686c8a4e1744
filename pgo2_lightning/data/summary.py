"""What a log holds, as plain numbers and text."""

from dataclasses import asdict
from typing import Any

import numpy as np

from pgo2_lightning.data.coding import MOST_GUESSED_CHOICES
from pgo2_lightning.data.concentrability import concentrability
from pgo2_lightning.data.concerns import find_concerns
from pgo2_lightning.data.coverage import action_coverage
from pgo2_lightning.data.episodes import episode_lengths, episode_returns, episode_starts
from pgo2_lightning.data.rows import blocks
from pgo2_lightning.data.spaces import ActionSpace, BoxActions, DiscreteActions
from pgo2_lightning.data.table import tabulate
from pgo2_lightning.data.transitions import Transitions


def summarise(log: Transitions, space: ActionSpace | None, gamma: float) -> dict[str, Any]:
    """The report of `pgo2 inspect --json`. Without a space, the log's own actions suggest one."""
    given = space is not None
    space = space or _guess_space(log)
    coverage = action_coverage(log, space)
    returns, table = episode_returns(log), tabulate(log, space)
    return {
        "source": log.source,
        "transitions": len(log),
        "episodes": len(returns),
        "terminated": int(log.terminated.sum()),
        "truncated": int(log.truncated.sum()),
        "episode_length": _ranges(episode_lengths(log))[0],
        "return": _ranges(returns)[0],
        "reward": _ranges(log.rewards)[0],
        "observations": _named_ranges(log.observation_names, log.observations),
        "actions": _named_ranges(log.action_names, log.actions),
        "action_space": {"given": given, **_describe_space(log, space)},
        "action_coverage": coverage,
        "concentrability": table and asdict(concentrability(table, episode_starts(log), gamma)),
        "notes": list(log.notes),
        "warnings": find_concerns(log, space, coverage),
    }


def _guess_space(log: Transitions) -> ActionSpace:
    if log.actions.ndim == 1:
        least = int(log.actions.min())
        start = least if least <= 1 else 0
        count = int(log.actions.max()) - start + 1
        if count <= MOST_GUESSED_CHOICES:
            return DiscreteActions(count, start)
    actions = log.actions.reshape(len(log), -1).astype(np.float32, copy=False)
    return BoxActions(*(tuple(map(_short, ends)) for ends in (actions.min(0), actions.max(0))))


def _describe_space(log: Transitions, space: ActionSpace) -> dict[str, Any]:
    if isinstance(space, BoxActions):
        return {"kind": "continuous", "low": list(space.low), "high": list(space.high)}
    values, uses = np.unique(log.actions, return_counts=True)
    return {
        "kind": "discrete",
        "count": space.count,
        "start": space.start,
        "uses": {str(value): int(count) for value, count in zip(values, uses, strict=True)},
    }


def _named_ranges(names: tuple[str, ...], values: np.ndarray) -> list[dict[str, Any]]:
    return [{"name": name, **found} for name, found in zip(names, _ranges(values), strict=True)]


def _ranges(values: np.ndarray) -> list[dict[str, float]]:
    table = values.reshape(len(values), -1)
    means = table.mean(axis=0, dtype=np.float64)
    squares = sum(np.square(table[block] - means).sum(axis=0) for block in blocks(*table.shape))
    return [
        {"min": _short(low), "mean": float(mean), "max": _short(high), "std": float(deviation)}
        for low, mean, high, deviation in zip(
            table.min(axis=0), means, table.max(axis=0), np.sqrt(squares / len(table)), strict=True
        )
    ]


def _short(value: np.generic) -> float:
    """A float32 0.1 as 0.1, the way the file had it, and not as 0.10000000149011612."""
    return float(str(value))
