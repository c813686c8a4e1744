"""Show or change the limits that bind every query, policy and export.

  pgo2 limits runs/a
  pgo2 limits runs/a high=60 max_change=5 fallback=40 observation_high.temperature=72
  pgo2 limits runs/a max_change=null

A change binds at once. The policy is then trained under it, which takes about half a minute.
"""

import argparse
import json
from dataclasses import asdict

from pgo2_lightning.cli.adapt import describe
from pgo2_lightning.cli.campaign_text import add_run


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
    if arguments.json:
        print(json.dumps({"limits": limits, "training": adapted and asdict(adapted)}))
        return
    for key, value in limits.items():
        for name, part in value.items() if isinstance(value, dict) else [("", value)]:
            print(f"limits.{key}{name and '.'}{name}={part}")
    if not limits:
        print("No limits are set, beyond the action bounds.")
    if adapted is not None:
        print("\n".join(describe(adapted, "Training under them")))
