"""What the run has on record: its logs, its limits and its policies."""

from typing import Any

import numpy as np

from pgo2_lightning.data.episodes import episode_starts
from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.errors import UserError
from pgo2_lightning.runs.limiting import learned_wrongly, refuse_unfit
from pgo2_lightning.runs.report.subject import Subject, file_names


def data(run: Subject) -> dict[str, Any]:
    log, settings, source = run.log, run.config.data, file_names(run.log.source)
    warnings = run.results.get("log", {}).get("warnings", [])
    period = seconds = None
    if log.times is not None and log.times.dtype.kind == "M":
        ends = np.datetime_as_string(np.array([log.times.min(), log.times.max()]), "m")
        period = [str(end).replace("T", " ") for end in ends]
        gaps = np.diff(log.times)[~(log.terminated | log.truncated)[:-1]] / np.timedelta64(1, "s")
        seconds = float(np.median(gaps)) if len(gaps) else None
    return {
        "source": source,
        "steps": len(log),
        "episodes": len(episode_starts(log)),
        "period": period,
        "seconds": seconds,
        "rewarded": run.rewarded,
        "formula": settings.reward,
        "where": settings.where,
        "images": list(run.units.state_shape) if run.images else None,
        "columns": _columns(run),
        "notes": [note.replace(log.source, source) for note in log.notes],
        "warnings": [warning.replace(log.source, source) for warning in warnings],
        "later": [
            {key: update[key] for key in ("rows", "since", "withdrawn")}
            | {"source": file_names(update["source"])}
            for update in run.history.updates
        ],
    }


def _columns(run: Subject) -> list[dict[str, Any]]:
    """The range of each in the log, or its categories."""
    log, columns, book = run.log, run.columns, run.columns.codebook
    numbers = {"reward": {"reward": log.rewards} if run.rewarded else {}}
    numbers["action"] = dict(
        zip(columns.action_names, log.actions.reshape(len(log), -1).T, strict=True)
    )
    names = {"action": columns.users_action_names, "reward": tuple(numbers["reward"])}
    if not run.images:
        numbers["observation"] = dict(
            zip(columns.observation_names, log.observations.T, strict=True)
        )
        names["observation"] = columns.users_observation_names
    categories = {one.name: list(one.values) for one in book.observations + book.actions}
    found = []
    for part in ("action", "observation", "reward"):
        for name in names.get(part, ()):
            column = dict[str, Any](name=name, part=part, values=categories.get(name) or None)
            if not column["values"]:
                cells = numbers[part][name]
                column |= {"low": float(cells.min()), "high": float(cells.max())}
                column["mean"] = float(cells.mean(dtype=np.float64))
            found.append(column)
    return found


def limits(run: Subject) -> dict[str, Any]:
    """An action's bounds count among them."""
    columns, stated, space = run.columns, run.policy.guard.limits, run.columns.space

    def finite(values: list[float] | None, place: int) -> float | None:
        return values[place] if values and np.isfinite(values[place]) else None

    actions = []
    for place, name in enumerate(() if columns.codebook.codes_actions else columns.action_names):
        low, high = (
            (space.low[place], space.high[place])
            if isinstance(space, BoxActions)
            else (space.start, space.start + space.count - 1)
        )
        actions.append(
            {
                "name": name,
                "low": max(low, stated.low[place] if stated.low else low),
                "high": min(high, stated.high[place] if stated.high else high),
                "max_change": finite(stated.max_change, place),
            }
        )
    observations = [
        {"name": name, "low": low, "high": high}
        for place, name in enumerate(columns.observation_names)
        for low, high in [
            (finite(stated.observation_low, place), finite(stated.observation_high, place))
        ]
        if (low, high) != (None, None)
    ]
    try:
        refuse_unfit(run.folder, run.history.current)
        trained = True
    except UserError:
        trained = False
    return {
        "stated": stated.start is not None,
        "actions": actions,
        "observations": observations,
        "fallback": stated.fallback and columns.named_action(stated.fallback),
        "trained": trained,
    }


def policies(run: Subject) -> dict[str, Any]:
    history, last = run.history, run.results.get("online", {})
    current = history.version(history.current)
    return {
        "current": history.current,
        "memory": run.policy.lags,
        "behind": current.get("updates", 0) < history.update_number
        or any(query.number > current["queries"] for query in run.journal.sound),
        "declined": last["reason"] if last.get("accepted") is False else None,
        "versions": [
            {key: version[key] for key in ("name", "queries", "reason")}
            | {
                "later_logs": version.get("updates", 0),
                "learned_wrongly": learned_wrongly(history, run.journal, version["name"]),
            }
            for version in history.versions
        ],
    }
