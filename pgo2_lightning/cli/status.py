"""Show the budget, the queries so far, and which policy is current."""

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pgo2_lightning.cli.campaign_text import add_run, named, report

if TYPE_CHECKING:
    from pgo2_lightning.runs.campaign_reports import Status

_LATEST = 5
_MOST_SHOWN = 1000  # an image has more


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--all", action="store_true", help=f"list all, not the last {_LATEST}")


def run(arguments: argparse.Namespace) -> None:
    from pgo2_lightning.runs.campaign import QueryCampaign

    status = QueryCampaign(arguments.run).status()
    report(arguments, status, _describe(status, arguments.all))


def _describe(status: "Status", every_query: bool) -> Iterator[str]:
    from pgo2_lightning.data.rows import counted
    from pgo2_lightning.queries.entries import shown

    yield f"Queries used: {status.used} of {status.budget}. Left: {status.remaining}."
    names = status.observation_names
    seen = shown if len(names) <= _MOST_SHOWN else lambda _: "…"
    yield f"Observation: {', '.join(names) if seen is shown else f'{len(names):,} numbers'}"
    yield f"Action: {', '.join(status.action_names)}"
    for query in status.queries if every_query else status.queries[-_LATEST:]:
        remarks = [name for name in ("terminated", "truncated", "discarded") if query[name]]
        if query["proposed"] not in (None, query["action"]):
            remarks.append(f"proposed {shown(query['proposed'])}")
        if query["earlier"] and not query["discarded"]:
            remarks.append("corrected")
        yield (
            f"{query['query']:4}  obs {seen(query['observation'])}  "
            f"action {shown(query['action'])}  reward {shown(query['reward'])}  "
            f"next {seen(query['next_observation'])}"
            + (f"  ({', '.join(remarks)})" if remarks else "")
        )
    for pending in filter(None, [status.pending, *status.waiting]):
        yield (
            f"Pending: query {pending.query}, {named(pending.named_action)} in the state "
            f"{named(pending.observation)}."
        )
    for number, update in enumerate(status.updates, 1):
        withdrawn = " (withdrawn)" if update["withdrawn"] else ""
        yield f"Later log {number}: {update['source']}, {update['rows']:,} transitions{withdrawn}."
    yield "Policies:"
    for policy in status.policies:
        used = policy["queries"]
        origin = counted(used, "query", "queries") if used else "the log"
        if policy["updates"]:
            origin += f" and later log {policy['updates']}"
        elif not used:
            origin += " alone"
        current = " (current)" if policy["name"] == status.policy else ""
        yield f"  {policy['name']}, from {origin}{current}"
    yield from status.notes
