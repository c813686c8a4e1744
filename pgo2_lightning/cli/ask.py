"""Propose the action to try on the real system, in its present state.

  pgo2 ask runs/a --obs=512,3.1
  pgo2 ask runs/a --obs=level=512,inflow=3.1 --high=60 --max-change=10

Asking spends nothing. Another state, or other limits, replace the pending query.
A limit is one number, one for each action column, or name=value pairs.
"""

import argparse
import gc
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pgo2_lightning.cli.campaign_text import add_run, named, report, values

if TYPE_CHECKING:
    from pgo2_lightning.runs.campaign_reports import Asked

_UNUSUAL = 0.99


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "--obs", type=values, required=True, help="numbers in column order, or name=value pairs"
    )
    parser.add_argument("--low", type=values, help="the action's lower limit")
    parser.add_argument("--high", type=values, help="the action's upper limit")
    parser.add_argument("--max-change", type=values, help="the largest change from the last action")
    parser.add_argument(
        "--last-action", type=values, help="for --max-change; by default the last one told"
    )
    parser.add_argument(
        "--allowed",
        type=lambda text: list(values(text)),
        help="the discrete actions to choose among, such as 0,2,3",
    )


def run(arguments: argparse.Namespace) -> None:
    from pgo2_lightning.runs.campaign import QueryCampaign

    with _without_collection():
        asked = QueryCampaign(arguments.run).ask(
            arguments.obs,
            low=arguments.low,
            high=arguments.high,
            max_change=arguments.max_change,
            last_action=arguments.last_action,
            allowed=arguments.allowed,
        )
    report(arguments, asked, _explain(asked, arguments.run))


@contextmanager
def _without_collection() -> Iterator[None]:
    """Searching torch's modules for cycles, as they load and at exit, costs over a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _explain(asked: "Asked", run: str) -> Iterator[str]:
    yield f"Query {asked.query}: apply {named(asked.named_action)}"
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
    command = shlex.join(["pgo2", "tell", run, "--query", str(asked.query)])
    yield f"Queries left, with this one: {asked.remaining}. Report the result with:"
    yield f"  {command} --reward=R --next-obs=..."
