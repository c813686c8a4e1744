"""What a log holds, as plain numbers and text."""

from typing import Any

import numpy as np

from pgo2_lightning.data.coding import MOST_GUESSED_CHOICES
from pgo2_lightning.data.concerns import find_concerns
from pgo2_lightning.data.coverage import action_coverage
from pgo2_lightning.data.episodes import episode_lengths, episode_returns, episode_starts
from pgo2_lightning.data.rows import blocks
from pgo2_lightning.data.spaces import ActionSpace, BoxActions, DiscreteActions
from pgo2_lightning.data.table import LogTable, tabulate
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
        "concentrability": table and _concentrability(table, episode_starts(log), gamma),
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


def _concentrability(table: LogTable, starts: np.ndarray, gamma: float) -> dict[str, Any]:
    """C* = max d*(s, a) / d_log(s, a), for the best policy in the log's own model.

    It starts from the rows `starts`, and among equally good actions takes the one logged most.
    Time after a terminal state is left out of d*, as it is out of the log. The value is None,
    for infinite, if that policy reaches a state in which the log never acted.
    """
    count, values = len(table.states), table.action_values(gamma)
    visits = np.bincount(table.pairs, table.counts, minlength=values.size).reshape(values.shape)
    values = np.nan_to_num(values, nan=-np.inf)
    slack = 1e-7 * np.abs(table.rewards).max() / (1 - gamma)
    best = np.where(values >= values.max(1, keepdims=True) - slack, visits, -1).argmax(1)
    logged = visits[np.arange(count), best]

    taken = (table.actions == best[table.sources]) & (table.successors >= 0)
    sources, successors = table.sources[taken], table.successors[taken]
    flows = gamma * table.counts[taken] / logged[sources]
    arriving: np.ndarray = np.bincount(table.row_states[starts], minlength=count) / len(starts)
    occupancy = np.zeros(count)
    while arriving.sum() > 1e-12:
        occupancy += arriving
        arriving = np.bincount(successors, flows * arriving[sources], minlength=count)
    ratios = occupancy / occupancy.sum() * visits.sum() / logged.clip(min=1)
    value = None if occupancy[logged == 0].any() else float(ratios.max())
    return {
        "value": value,
        "gamma": gamma,
        "pairs": visits.size,
        "untried": int((visits == 0).sum()),
    }
