"""Make the policy before this one current again.

No policy and no query is deleted. `pgo2 status` lists the names that --to takes.
"""

import argparse

from pgo2_lightning.cli.campaign_text import add_run, report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--to", metavar="NAME", help="such as offline or adapted-1")


def run(arguments: argparse.Namespace) -> None:
    from pgo2_lightning.runs.campaign import QueryCampaign

    name = QueryCampaign(arguments.run).rollback(arguments.to)
    report(arguments, {"policy": name}, [f"The current policy is now {name}."])
