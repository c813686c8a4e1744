"""Fit a new policy to the queries so far, and make it current if it passes its checks.

A declined update changes nothing, and the exit status is still 0. Earlier policies are kept.
"""

import argparse
from typing import TYPE_CHECKING

from pgo2_lightning.cli.campaign_text import add_run, report

if TYPE_CHECKING:
    from pgo2_lightning.runs.campaign_reports import Adapted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)


def run(arguments: argparse.Namespace) -> None:
    from pgo2_lightning.data.rows import counted
    from pgo2_lightning.runs.campaign import QueryCampaign

    adapted = QueryCampaign(arguments.run).adapt()
    subject = f"Update from {counted(adapted.queries, 'query', 'queries')}"
    report(arguments, adapted, describe(adapted, subject))


def describe(adapted: "Adapted", subject: str) -> list[str]:
    from pgo2_lightning.runs.campaign_reports import learned

    return [
        f"{subject} {'accepted' if adapted.accepted else 'declined'}: {adapted.reason}.",
        *(f"  {name}: {value:.4g}" for name, value in adapted.checks.items()),
        *learned(vars(adapted)),
        f"The current policy is still {adapted.policy}."
        if adapted.policy == adapted.previous
        else f"The current policy is now {adapted.policy}; {adapted.previous} is kept.",
        *adapted.notes,
    ]
