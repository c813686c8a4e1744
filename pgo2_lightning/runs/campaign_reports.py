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
    """A proposed query."""

    query: int
    action: Any  # a list; or if discrete a whole number, or what stands in the log
    remaining: int  # with this query, which is not spent until it is told
    named_action: dict[str, Any]
    observation: dict[str, Any]
    limits: dict[str, list[Any]]  # low and high, or allowed
    anchor: Anchor | None  # None under a strategy that matches no row
    unusualness: float  # 0 in the thick of the log, 1 beyond every logged row
    prefers_reset: bool
    replaced: int  # earlier proposals for this query, in another state or under other limits
    safe: bool | None  # whether it is predicted to keep the limits on observations, if any are set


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
    """The verdict on a new policy, and what the evidence shows of the system."""

    accepted: bool
    reason: str
    checks: dict[str, float]
    queries: int
    policy: str  # current now
    previous: str  # current before
    notes: list[str]
    changed: bool | None = None  # whether the system differs from the log's; None if unknown
    findings: list[str] = field(default_factory=list)  # how, in sentences
    gain: dict[str, float] | None = None  # predicted: value, low and high
    suspects: list[int] = field(default_factory=list)  # queries that may have been told wrongly
    cost: float | None = None  # the reward that the queries gave up
    since: str | None = None  # when the change began, if a later log shows that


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
