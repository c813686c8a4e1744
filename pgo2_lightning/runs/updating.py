"""A later log of the same system: reading it, and keeping the rows that teach."""

from dataclasses import fields, replace
from os import PathLike, fspath
from typing import Any

import numpy as np

from pgo2_lightning.data.loading import load_later
from pgo2_lightning.data.storage import log_digest, save_log
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.limits import Seen
from pgo2_lightning.queries.evidence import FEWEST
from pgo2_lightning.queries.later_log import select
from pgo2_lightning.queries.modelling import Modelling
from pgo2_lightning.runs.config import Config


def read_later(config: Config, modelling: Modelling, source: str | PathLike[str]) -> Transitions:
    if not modelling.has_ensemble and modelling.table is None:
        raise UserError("There is no dynamics model of images for a later log to correct.")
    later = load_later(config.data, fspath(source), modelling.log, modelling.units.space)
    if len(later) < FEWEST:
        raise UserError(f"{later.source} has under {FEWEST} transitions, too few to learn from.")
    return later


def refuse_older(
    later: Transitions, log: Transitions, last: dict[str, Any] | None, told: int
) -> None:
    """What is learned from last is taken for the system as it is now."""
    if (told or last) and log_digest(later) == log_digest(log):
        raise UserError(f"{later.source} is the run's own log, and newer steps are known.")
    ends, newest = _dates(later)[1], max(_dates(log)[0], last["ends"] if last else "")
    if ends and ends < newest:
        raise UserError(
            f"{later.source} ends at {ends}, and the run has rows from {newest}. An update "
            "needs the newest log; `pgo2 evaluate --data` takes any."
        )


def _dates(log: Transitions) -> list[str]:
    """Its first and its last; both empty if it has none."""
    if log.times is None or log.times.dtype.kind != "M":
        return ["", ""]
    return [str(time.astype("datetime64[s]")) for time in (log.times.min(), log.times.max())]


def lessons_of(later: Transitions, modelling: Modelling) -> tuple[Transitions, str | None]:
    """The rows to learn from; and from when on the system differs, in the file's own terms."""
    if modelling.table is not None:  # the last outcome of each state and action
        pairs = np.column_stack([later.observations, later.actions])[::-1]
        lasts = len(later) - 1 - np.unique(pairs, axis=0, return_index=True)[1]
        return rows_of(later, np.sort(lasts)), None
    rows, since = select(modelling.simulator(), Batch.of(later, modelling.units))
    if since is None:
        return rows_of(later, rows.numpy()), None
    when = f"row {since if later.source_rows is None else later.source_rows[since]}"
    if later.times is not None:
        time = later.times[since]
        time = (
            np.datetime_as_string(time, "m").replace("T", " ") if time.dtype.kind == "M" else time
        )
        when = f"{time} ({when})"
    return rows_of(later, rows.numpy()), f"about {when}" if since else f"{when}, the first"


def store(later: Transitions, modelling: Modelling, path: Any, told: int) -> dict[str, Any]:
    """Write its lessons to `path`, and return its entry in the run's history."""
    (lessons, since), seen = lessons_of(later, modelling), Seen.of(later)
    save_log(lessons, path)
    return {
        "source": later.source,
        "digest": log_digest(later),
        "rows": len(later),
        "queries": told,
        "since": since,
        "ends": _dates(later)[1],
        "extremes": [seen.low, seen.high],
        "withdrawn": False,
    }


def rows_of(log: Transitions, rows: np.ndarray) -> Transitions:
    columns = {field.name: getattr(log, field.name) for field in fields(log)}
    return replace(log, **{k: v[rows] for k, v in columns.items() if isinstance(v, np.ndarray)})
