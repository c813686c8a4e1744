"""What binds a run's queries and policies, read without the wait for torch."""

import shlex
from dataclasses import asdict
from typing import Any

from pgo2_lightning.data.formula import RewardFormula
from pgo2_lightning.data.storage import open_log
from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.config import LimitsConfig
from pgo2_lightning.policies.limits import Limits, Seen
from pgo2_lightning.queries.entries import Columns
from pgo2_lightning.queries.journal import Journal
from pgo2_lightning.queries.limits import resolve_limits
from pgo2_lightning.runs.folder import PolicyHistory, RunFolder

_MOST_BREACHES = 0.02  # of the steps


def stated(config: LimitsConfig) -> dict[str, Any]:
    """Those that are set."""
    parts = {
        key: {name: x for name, x in value.items() if x is not None}
        if isinstance(value, dict)
        else value
        for key, value in asdict(config).items()
    }
    return {key: value for key, value in parts.items() if value not in (None, {})}


def stated_limits(folder: RunFolder) -> dict[str, Any]:
    return stated(LimitsConfig(**folder.setting("limits", {})))


def limits_of(folder: RunFolder) -> Limits:
    if not (limits := stated_limits(folder)):
        return Limits()
    return resolve_limits(limits, Columns.of(folder.read_spaces()), _seen_in_log(folder))


def to_train_under(folder: RunFolder) -> dict[str, Any]:
    """As a policy's version records them."""
    return {key: value for key, value in stated_limits(folder).items() if key != "fallback"}


def refuse_unfit(folder: RunFolder, name: str) -> None:
    """Only training makes a policy respect a limit on an observation, and it may fail to."""
    version = folder.history().version(name)
    wanted, trained = to_train_under(folder), version.get("limits", {})
    if any(key.startswith("observation") and trained.get(key) != wanted[key] for key in wanted):
        raise UserError(
            f"The policy {name} was not trained under this run's limits on observations. Train one "
            f"that is with: {shlex.join(['pgo2', 'adapt', str(folder.path)])}"
        )
    if wanted == trained and (rate := version.get("breaches") or 0) > _MOST_BREACHES:
        raise UserError(
            f"The policy {name} passes a limit on an observation in {rate:.0%} of steps in the "
            "model, and training found none that keeps it. Loosen the limits with pgo2 limits."
        )


def learned_wrongly(history: PolicyHistory, journal: Journal, name: str) -> str | None:
    """A sentence, if a query has been corrected or discarded since that policy learned from it."""
    version = history.version(name)
    since = {query.number for query in journal.corrected[version.get("corrections", 0) :]}
    wrong = ", ".join(str(number) for number in sorted(since) if number <= version["queries"])
    return (
        f"The policy {name} learned from query {wrong} before it was corrected" if wrong else None
    )


def formula_of(folder: RunFolder, columns: Columns) -> RewardFormula | None:
    if (text := folder.setting("data.reward")) is None:
        return None
    return RewardFormula(text, columns.observation_names, columns.action_names, columns.codebook)


def seen_by(
    folder: RunFolder, version: dict[str, Any] | None = None, *, journal: Journal | None = None
) -> Seen:
    """The log, and the queries and later logs that a policy learned from; by default all.

    Give the `journal` if it is open already.
    """
    seen, updates = _seen_in_log(folder), folder.history().updates
    reads_queries = version is None or version["queries"]
    queries = (journal or Journal.open(folder.journal)).sound if reads_queries else []
    if version is not None:
        queries = [query for query in queries if query.number <= version["queries"]]
        queries = [query for query in queries if query.number not in version.get("suspects", ())]
        updates = updates[: version.get("updates", 0)]
    rows = [row for update in updates if not update["withdrawn"] for row in update["extremes"]]
    return seen.widened(rows).widened_by(queries)


def _seen_in_log(folder: RunFolder) -> Seen:
    stored = folder.read_spaces().get("seen")
    return Seen(**stored) if stored else Seen.of(open_log(folder.log))
