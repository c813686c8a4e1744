"""Measure a run's policy, in its model, by rollouts, or from a log alone.

pgo2 evaluate runs/a
pgo2 evaluate runs/a --data next_month.csv
pgo2 evaluate runs/a --policy offline --method fitted-q --json
pgo2 evaluate runs/a --method lstd-lambda --lambda 0.9 --incremental

A simulator gets rollouts. Any other run gets its model, as the queries have corrected it.
None of this spends a query or changes the run. With --data, that log gives the starts, and
corrects the model in place of the queries.

--json gives policy, method, episodes, warnings, and estimate and log_estimate, each with value,
gamma, low and high; or null, with a reason. Rollouts add return, score and starts; the model adds
corrected and breaches; the others add outside_support, from 0.1 of which they give no estimate.
"""

import argparse
import math
import textwrap
from typing import Any

from pgo2_lightning.cli.campaign_text import add_policy, add_run, report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_policy(parser)
    add = parser.add_argument
    add(
        "--method",
        choices=("auto", "model", "rollouts", "fitted-q", "lsmc", "lstd", "lstd-lambda"),
        default="auto",
        help="default: rollouts for a built-in task or with evaluation.episodes, else the model",
    )
    add("--data", metavar="FILE", help="judge by this second log of the system")
    add("--lambda", dest="decay", type=float, metavar="L", help="of lstd-lambda (0.7)")
    add("--incremental", action="store_true", help="least squares by Sherman-Morrison, row by row")


def run(arguments: argparse.Namespace) -> None:
    from pgo2_lightning.runs.evaluating import evaluate_run

    options = arguments.policy, arguments.method, arguments.decay, arguments.incremental
    found = evaluate_run(arguments.run, *options, arguments.data)
    describe = _rollouts if found["method"] == "rollouts" else _from_log
    lines = [*describe(found), *(f"Warning: {text}" for text in found["warnings"])]
    report(arguments, found, (textwrap.fill(line, 100) for line in lines))


def _rollouts(found: dict[str, Any]) -> list[str]:
    lines = [f"Policy: {found['policy']}, by rollouts (gamma {found['estimate']['gamma']:g})."]
    for name, part in found["starts"].items():
        score = "" if part["score"] is None else f", score {part['score']:.1f}"
        lines += [
            f"  {name}, {part['episodes']:,} episodes: return {part['return']:.6g}{score}",
            f"    discounted return {_interval(part['estimate'])}",
        ]
    return [
        *lines,
        "Returns stop where the episode does, time limit included. The interval covers the mean's "
        "sampling noise at 95%, and no difference between this environment and the real system.",
    ]


def _from_log(found: dict[str, Any]) -> list[str]:
    method, estimate, logged = found["method"], found["estimate"], found.get("log_estimate")
    names = {
        "model": f"its {'corrected ' * found.get('corrected', False)}model",
        "fitted-q": "fitted Q evaluation",
        "lstd-lambda": f"LSTD({found.get('lambda')})",
    }
    own = _interval(estimate) if estimate else f"cannot be told: {found['reason']}"
    lines = [
        f"Policy: {found['policy']}, by {names.get(method, method.upper())} from logged starts.",
        f"  this policy's value  {own}",
    ]
    if logged is None:
        return lines
    gamma, breaches = logged["gamma"], found.get("breaches")
    lines.append(f"  the log's own value  {_interval(logged)}")
    if estimate and breaches is not None:
        lines.append(f"It passes a limit on an observation in {breaches:.1%} of steps.")
    covers = (
        "The 95% interval covers the model's likely error. It does not cover a cost that the log "
        "never met, or a change that nothing since has shown."
        if method == "model"
        else "The interval covers sampling noise at 95%. Unless states recur, it does not cover "
        "all of the fit's bias: trust the order of values more than their size."
    )
    return [
        *lines,
        f"Values are discounted returns in the log's reward units (gamma {gamma:g}, a horizon of "
        f"about {1 / (1 - gamma):,.0f} steps). They stop at a terminal, and not at a time limit.",
        covers,
    ]


def _interval(estimate: dict[str, float]) -> str:
    """With as many decimals as the interval's width deserves."""
    width = estimate["high"] - estimate["low"]
    width = max(width, 1e-5 * abs(estimate["value"])) or 1.0
    decimals = max(0, 1 - math.floor(math.log10(width)))
    value, low, high = (f"{estimate[key]:,.{decimals}f}" for key in ("value", "low", "high"))
    return f"{value} (interval {low} to {high})"
