"""What each step of a campaign reports: to its caller, with `--json`, and in results.json."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from pgo2_lightning.errors import UserError
from pgo2_lightning.runs.folder import OFFLINE, RunFolder


@dataclass(frozen=True)
class Anchor:
    """The logged transition that a query was chosen to resemble."""

    row: int  # as numbered in the user's file
    source: str
    observation: dict[str, Any]
    action: dict[str, Any]
    distance: float


@dataclass(frozen=True)
class Asked:
    """A proposed query.

    Attributes:
        action: A list; or if discrete a whole number, or what stands in the log.
        named_action: The same by column name.
        remaining: Of the budget, with this query, which is not spent until it is told.
        limits: `low` and `high`, or `allowed`.
        anchor: The logged row that it resembles. The default strategy matches none.
        unusualness: 0 in the thick of the log, and 1 beyond every logged row.
        prefers_reset: Whether going back to the episode's start would teach more. It is advice.
        replaced: Earlier proposals for this query, in another state or under other limits.
        safe: Whether it is predicted to keep the limits on observations, if any are set.
    """

    query: int
    action: Any
    remaining: int
    named_action: dict[str, Any]
    observation: dict[str, Any]
    limits: dict[str, list[Any]]
    anchor: Anchor | None
    unusualness: float
    prefers_reset: bool
    replaced: int
    safe: bool | None


@dataclass(frozen=True)
class Told:
    """What became of a result that was told."""

    query: int
    outcome: str  # recorded, repeated, corrected or discarded
    observation: dict[str, Any]
    named_action: dict[str, Any]
    used: int
    remaining: int
    notes: list[str]


@dataclass(frozen=True)
class Status:
    """The budget, the queries and the policies."""

    used: int
    remaining: int
    budget: int
    pending: Asked | None
    waiting: list[Asked]  # the queries after that one, which were asked with it
    policy: str  # the current one's name
    policies: list[dict[str, Any]]
    updates: list[dict[str, Any]]  # the later logs
    queries: list[dict[str, Any]]
    observation_names: list[str]
    action_names: list[str]
    notes: list[str]


@dataclass(frozen=True)
class Adapted:
    """The verdict on a new policy, and what the evidence shows of the system.

    Attributes:
        checks: Other figures behind the verdict, such as the current policy's rate of `breaches`.
        policy: The one that is current now; `previous` was before.
        changed: Whether the system differs from the log's. None with too few queries, with no
            model, or if no one rule explains them.
        findings: How it differs, in sentences.
        gain: Predicted over the current policy, or over the one before if that came from the same
            queries: `value`, `low` and `high`.
        suspects: Queries that may have been told wrongly.
        cost: The reward that the queries gave up. None if the model cannot tell.
        since: When the change began, to about 60 rows, if a later log shows that.
    """

    accepted: bool
    reason: str
    checks: dict[str, float]
    queries: int
    policy: str
    previous: str
    notes: list[str]
    changed: bool | None = None
    findings: list[str] = field(default_factory=list)
    gain: dict[str, float] | None = None
    suspects: list[int] = field(default_factory=list)
    cost: float | None = None
    since: str | None = None


def learned(report: Mapping[str, Any]) -> list[str]:
    """What an update found out, as lines for the terminal."""
    since = f", since {report['since']}" if report.get("since") else ""
    said: dict[Any, list[str]] = {
        True: [f"The system has changed{since}:"],
        False: ["The system shows no change."],
    }
    lines = said.get(report.get("changed"), [])
    lines += [f"  {finding}" for finding in report.get("findings", ())]
    lines += [
        f"Query {number} does not fit the others. If it was told wrongly, mend it with "
        "`pgo2 tell --correct`."
        for number in report.get("suspects", ())
    ]
    if report.get("cost") is not None:
        lines.append(
            f"The queries gave up {report['cost']:.3g} of reward against the offline policy."
        )
    return lines


def refresh_results(folder: RunFolder, used: int, **verdict: Any) -> None:
    """The journal and the policy history are the record, so failing here fails no command."""
    try:
        results = folder.read_results()
        if "online" in results:
            online = _of_current_policy(folder, results) | {"queries": used} | verdict
            if online != results["online"]:
                folder.write_results(results | {"online": online})
    except (OSError, UserError) as error:
        logging.getLogger(__name__).warning("%s is out of date: %s", folder.results, error)


def _of_current_policy(folder: RunFolder, results: dict[str, Any]) -> dict[str, Any]:
    history, online = folder.history(), results["online"]
    name = history.current
    if online.get("policy", name) == name:
        return online | {"policy": name}
    # Returns measured for another policy must not be passed off as this one's.
    measures: dict[str, Any] = {"return": None, "score": None, "starts": {}}
    if name == OFFLINE:
        measures = {key: results["offline"][key] for key in measures}
    of_verdict = {one.name for one in fields(Adapted)} - {"queries"}
    kept = {key: online[key] for key in online if key not in of_verdict}
    return kept | measures | {"steps": history.version(name)["steps"], "policy": name}
