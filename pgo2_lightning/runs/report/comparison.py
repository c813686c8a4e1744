"""The policy against whatever controlled the system in the latest log."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pgo2_lightning.data.storage import log_digest
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.queries.later_log import select
from pgo2_lightning.runs.evaluating import in_model, own_value
from pgo2_lightning.runs.folder import OFFLINE
from pgo2_lightning.runs.report.subject import Subject, file_names
from pgo2_lightning.runs.updating import read_later, rows_of


def comparison(run: Subject) -> dict[str, Any]:
    """`outcome` is better or worse only where the two intervals do not overlap."""
    found: dict[str, Any] = dict.fromkeys(("estimate", "offline", "log", "later", "outcome"))
    found |= {"breaches": None, "warnings": [], "simulated": _simulated(run)}
    if not run.rewarded:
        return found | {"reason": "the log has no reward, so nothing says what is better"}
    if run.images:
        return found | {"reason": "there is no model of images to try the policy in"}
    later, update = _later(run), run.history.last_update
    # Both are valued from the same starts, or they could not be compared.
    gamma = run.units.value.gamma
    starts, present = run.log if later is None else later, run.present and run.present.simulator
    found |= in_model(run.modelling, run.evidence, run.policy, starts, present)
    del found["log_estimate"]
    found["corrected"] = run.diagnosis.changed is not None
    found |= {"log": own_value(run.log, gamma), "ends": bool(starts.terminated.any())}
    if found["estimate"] and run.history.current != OFFLINE:
        found["offline"] = in_model(run.modelling, run.evidence, run.offline, starts, present)[
            "estimate"
        ]
    if update is not None and later is not None:
        found["later"] = own_value(later, gamma) | {"source": file_names(update["source"])}
    found["warnings"] = [
        warning.replace(starts.source, file_names(starts.source)) for warning in found["warnings"]
    ]
    ours, theirs = found["estimate"], found["later"] or (not run.diagnosis.changed and found["log"])
    if ours and theirs:
        better, worse = ours["low"] > theirs["high"], ours["high"] < theirs["low"]
        clear = (better or worse) and found["episodes"] > 1  # one start shows no spread
        found["outcome"] = "unclear" if not clear else "better" if better else "worse"
    return found


def _later(run: Subject) -> Transitions | None:
    """The latest later log from the change on, if its file is still there as it was.

    The rows that the run keeps are those where the actions varied most, so their rewards are no
    fair sample.
    """
    update, kept, later = run.history.last_update, run.evidence.later, None
    if update is None or kept is None:
        return None
    if len(kept) == update["rows"]:
        return kept
    with suppress(UserError, OSError):
        if Path(update["source"]).exists() or "*" in update["source"]:
            later = read_later(run.config, run.modelling, update["source"])
    if later is None or log_digest(later) != update["digest"]:
        return None
    if not run.modelling.has_ensemble:
        return later
    since = select(run.logged, Batch.of(later, run.units)).since
    return rows_of(later, np.arange(since or 0, len(later)))


def _simulated(run: Subject) -> list[dict[str, Any]]:
    """The mean returns that training measured, in a run that has an environment."""
    before, after = (run.results.get(phase, {}) for phase in ("offline", "online"))
    now = after.get("starts", {}) if run.history.current != OFFLINE else {}
    return [
        {"starts": name, "offline": one["return"], "current": now.get(name, {}).get("return")}
        for name, one in before.get("starts", {}).items()
    ]
