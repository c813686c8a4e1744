"""Record the result of a query.

  pgo2 tell runs/a --query 1 --reward=-2.5 --next-obs=508,3.0
  pgo2 tell runs/a --query 2 --reward=-1.5 --next-obs=503,3.2 --action=40
  pgo2 tell runs/a --query 1 --correct --reward=-25
  pgo2 tell runs/a --query 3 --discard
  pgo2 tell runs/a --file tries.csv

The result is on disk when this returns. Telling it again is safe. A try made without asking
counts against the budget. --correct, with its result, restores a discarded query.

A file's columns are query, reward and next_NAME; and, if you wish, the observations and actions as
applied, terminated, truncated and discard. An empty cell is not given.
"""

import argparse

from pgo2_lightning.cli.campaign_text import add_run, named, report, values
from pgo2_lightning.errors import UserError

_OUTCOMES = {
    "recorded": "recorded",
    "repeated": "was already recorded so",
    "corrected": "corrected",
    "discarded": "discarded",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--query", type=int, metavar="N", help="as `ask` gave it")
    which.add_argument(
        "--file", help="a table with a row for each query; all are recorded, or none"
    )
    parser.add_argument("--reward", help="in the log's units; not needed with data.reward")
    parser.add_argument("--next-obs", type=values, help="the state that followed")
    parser.add_argument("--action", type=values, help="as applied, if not as proposed")
    parser.add_argument("--obs", type=values, help="the state it was applied in, if not as asked")
    flag = argparse.BooleanOptionalAction
    parser.add_argument("--terminated", action=flag, help="nothing more can happen")
    parser.add_argument("--truncated", action=flag, help="the episode was cut short")
    parser.add_argument(
        "--correct", action="store_true", help="change these values of a recorded query"
    )
    parser.add_argument("--discard", action="store_true", help="the try was spoiled")
    parser.add_argument("--confirm", action="store_true", help="a far-off value is no mistake")


def run(arguments: argparse.Namespace) -> None:
    from pgo2_lightning.runs.campaign import QueryCampaign

    campaign, given = QueryCampaign(arguments.run), vars(arguments)
    flags = {key: given[key] for key in ("correct", "confirm")}
    result = {key: given[key] for key in ("reward", "action", "terminated", "truncated")}
    result |= {"observation": arguments.obs, "next_observation": arguments.next_obs}
    if arguments.file is None:
        told = [campaign.tell(arguments.query, discard=arguments.discard, **result, **flags)]
    elif arguments.discard or any(value is not None for value in result.values()):
        raise UserError("With --file, every value comes from the file.")
    else:
        told = campaign.tell_file(arguments.file, **flags)
    lines = [
        f"Query {one.query} {_OUTCOMES[one.outcome]}: {named(one.named_action)} in the state "
        f"{named(one.observation)}."
        for one in told
    ]
    lines.append(f"Queries used: {told[0].used}. Left: {told[0].remaining}.")
    lines += dict.fromkeys(note for one in told for note in one.notes)
    report(arguments, told if arguments.file else told[0], lines)
