"""Write a run's report: one page for someone who does not know RL.

pgo2 report runs/a --out report.html

The page needs no network and no scripts. This spends no query, and changes nothing in the run.
"""

import argparse

from pgo2_lightning.cli.campaign_text import add_run, report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "--out", default="report.html", metavar="FILE", help="an .html file (report.html)"
    )


def run(arguments: argparse.Namespace) -> None:
    from pgo2_lightning.runs.report.page import write_report

    facts = write_report(arguments.run, arguments.out)
    points = (f"  {point}" for point in facts["verdict"]["points"])
    lines = [facts["verdict"]["headline"], *points, f"Report: {arguments.out}"]
    report(arguments, {"out": arguments.out} | facts, lines)
