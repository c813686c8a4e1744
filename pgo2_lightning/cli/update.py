"""Learn from a later log of the same system, with no query spent.

  pgo2 update runs/a next_month.csv

The file is read as the run's log was. `pgo2 rollback` undoes an accepted update.
"""

import argparse

from pgo2_lightning.cli.adapt import describe
from pgo2_lightning.cli.campaign_text import add_run, report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("file", metavar="FILE", help="anything that data.path takes")


def run(arguments: argparse.Namespace) -> None:
    from pgo2_lightning.runs.campaign import QueryCampaign

    adapted = QueryCampaign(arguments.run).update(arguments.file)
    report(arguments, adapted, describe(adapted, f"Update from {arguments.file}"))
