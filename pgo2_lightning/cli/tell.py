"""Record the result of a query.

  pgo2 tell runs/a --query 1 --reward=-2.5 --next-obs=508,3.0
  pgo2 tell runs/a --query 2 --reward=-1.5 --next-obs=503,3.2 --action=40
  pgo2 tell runs/a --query 1 --correct --reward=-25

The result is on disk when this returns. Telling it again is safe.
"""

import argparse

from pgo2_lightning.cli.campaign_text import add_run, named, report, values

_OUTCOMES = {
    "recorded": "recorded",
    "repeated": "was already recorded so",
    "corrected": "corrected",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--query", type=int, required=True, metavar="N", help="as `ask` gave it")
    parser.add_argument("--reward", help="in the log's units")
    parser.add_argument("--next-obs", type=values, help="the state that followed")
    parser.add_argument("--action", type=values, help="as applied, if not as proposed")
    parser.add_argument("--obs", type=values, help="the state it was applied in, if not as asked")
    flag = argparse.BooleanOptionalAction
    parser.add_argument("--terminated", action=flag, help="nothing more can happen")
    parser.add_argument("--truncated", action=flag, help="the episode was cut short")
    parser.add_argument(
        "--correct", action="store_true", help="change these values of a recorded query"
    )


def run(arguments: argparse.Namespace) -> None:
    from pgo2_lightning.runs.campaign import QueryCampaign

    told = QueryCampaign(arguments.run).tell(
        arguments.query,
        arguments.reward,
        arguments.next_obs,
        action=arguments.action,
        observation=arguments.obs,
        terminated=arguments.terminated,
        truncated=arguments.truncated,
        correct=arguments.correct,
    )
    lines = [
        f"Query {told.query} {_OUTCOMES[told.outcome]}: {named(told.named_action)} in the state "
        f"{named(told.observation)}.",
        f"Queries used: {told.used}. Left: {told.remaining}.",
    ]
    report(arguments, told, lines + told.notes)
