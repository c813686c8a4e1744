"""Show or change the limits that bind every query, policy and export.

  pgo2 limits runs/a
  pgo2 limits runs/a high=60 max_change=5 fallback=40 observation_high.temperature=72
  pgo2 limits runs/a max_change=null

A change binds at once. The policy is then trained under it, which takes about half a minute.
"""

import argparse

from pgo2_lightning.cli.adapt import describe
from pgo2_lightning.cli.campaign_text import add_run, report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="null lifts a limit")


def run(arguments: argparse.Namespace) -> None:
    from pgo2_lightning.runs.campaign import QueryCampaign

    campaign, adapted = QueryCampaign(arguments.run), None
    if arguments.settings:
        from pgo2_lightning.runs.compose import parse

        adapted = campaign.set_limits(parse(arguments.settings)[0])
    limits = campaign.limits()
    lines = [
        f"limits.{key}{name and '.'}{name}={part}"
        for key, value in limits.items()
        for name, part in (value.items() if isinstance(value, dict) else [("", value)])
    ] or ["No limits are set, beyond the action bounds."]
    lines += describe(adapted, "Training under them") if adapted else []
    report(arguments, {"limits": limits, "training": adapted}, lines)
