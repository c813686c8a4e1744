"""Propose the action to try on the real system, in its present state.

  pgo2 ask runs/a --obs=512,3.1
  pgo2 ask runs/a --obs=level=512,inflow=3.1 --high=60 --max-change=10
  pgo2 ask runs/a --count 2 --obs=512,3.1 --obs=498,2.7

Asking spends nothing. Another state, or other limits, replace the pending query.
A limit is one number, one for each action column, or name=value pairs. With --count, give --obs
and --last-action once or that many times, and --json prints a list.
"""

import argparse
import gc
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pgo2_lightning.cli.campaign_text import add_run, named, report, values
from pgo2_lightning.errors import UserError

if TYPE_CHECKING:
    from pgo2_lightning.runs.campaign_reports import Asked

_UNUSUAL = 0.99
_MOST = 10_000  # no budget is larger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "--obs", type=values, action="append", help="values in column order, or name=value pairs"
    )
    parser.add_argument(
        "--count",
        type=int,
        metavar="N",
        help="N queries at once: from one --obs, one --obs each, or else from the log's starts",
    )
    parser.add_argument("--confirm", action="store_true", help="a far-off reading is no mistake")
    parser.add_argument("--low", type=values, help="the action's lower limit")
    parser.add_argument("--high", type=values, help="the action's upper limit")
    parser.add_argument("--max-change", type=values, help="the largest change from the last action")
    parser.add_argument(
        "--last-action",
        type=values,
        action="append",
        help="for --max-change; by default the last one told",
    )
    parser.add_argument(
        "--allowed",
        type=lambda text: list(values(text)),
        help="the discrete actions to choose among, such as 0,2,3",
    )


def run(arguments: argparse.Namespace) -> None:
    from pgo2_lightning.runs.campaign import QueryCampaign
    from pgo2_lightning.runs.folder import RunFolder

    states, lasts = arguments.obs or [], arguments.last_action or []
    count = len(states) if arguments.count is None else arguments.count
    if count < 1 or {len(states), len(lasts)} - {0, 1, count}:
        raise UserError("Give --obs. With --count N, give it and --last-action once, or N times.")
    with _without_collection():
        queries = QueryCampaign(arguments.run).ask_many(
            states * (count // len(states)) if states and count <= _MOST else count,
            last_actions=lasts * (count // len(lasts)) if lasts and count <= _MOST else None,
            confirm=arguments.confirm,
            **{key: getattr(arguments, key) for key in ("low", "high", "max_change", "allowed")},
        )
    reward = "" if RunFolder(arguments.run).setting("data.reward") else "--reward=R "
    command = shlex.join(["pgo2", "tell", arguments.run])
    lines = [line for asked in queries for line in _explain(asked)]
    if len(queries) == 1 and arguments.count is None:
        lines.append(
            f"Queries left, with this one: {queries[0].remaining}. Report the result with:"
        )
        lines.append(f"  {command} --query {queries[0].query} {reward}--next-obs=...")
        report(arguments, queries[0], lines)
    else:
        lines.append(f"Queries left, with these: {queries[0].remaining}. Report the results with:")
        report(arguments, queries, [*lines, f"  {command} --file tries.csv"])


@contextmanager
def _without_collection() -> Iterator[None]:
    """Searching torch's modules for cycles, as they load and at exit, costs over a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _explain(asked: "Asked") -> Iterator[str]:
    yield f"Query {asked.query}: apply {named(asked.named_action)}"
    if asked.safe is False:
        which = (
            "as near to the fallback as the limits allow"
            if "fallback" in asked.limits
            else "the least risky"
        )
        yield f"  NO ACTION IS PREDICTED SAFE for the limits on observations. This is {which}."
    yield f"  in the state  {named(asked.observation)}"
    if "low" in asked.limits:
        ranges = zip(asked.named_action, asked.limits["low"], asked.limits["high"], strict=True)
        yield "  within        " + ", ".join(f"{n} {lo:.7g} to {hi:.7g}" for n, lo, hi in ranges)
    if (anchor := asked.anchor) is not None:
        yield f"  matches       row {anchor.row} of {anchor.source or 'the log'}"
        yield f"                {named(anchor.observation)}; logged {named(anchor.action)}"
        if anchor.distance is not None:
            yield f"  at distance   {anchor.distance:.3g}"
    verdict = "outside the log" if asked.unusualness >= _UNUSUAL else "0 is typical, 1 is outside"
    yield f"  unusualness   {asked.unusualness:.2f} ({verdict})"
    if asked.prefers_reset:
        yield "A reset would serve better: if you can, go back to the episode's start and ask."
    if asked.replaced:
        yield f"This replaces an earlier proposal for query {asked.query}."
