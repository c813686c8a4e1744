"""Measure a run's policy, by rollouts or from its log alone.

pgo2 evaluate runs/a
pgo2 evaluate runs/a --policy offline --method fitted-q --json
pgo2 evaluate runs/a --method lstd-lambda --lambda 0.9 --incremental

A run with an environment gets rollouts. Any other gets fitted Q evaluation on its log.
Neither spends a query or changes the run.
"""

import argparse
import json
import math
import textwrap
from pathlib import Path
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a run folder")
    add(
        "--policy",
        default="current",
        metavar="NAME",
        help="current (the default), offline, or another name from the run's history",
    )
    add(
        "--method",
        choices=("auto", "rollouts", "fitted-q", "lsmc", "lstd", "lstd-lambda"),
        default="auto",
        help="default: rollouts if the run has an environment, and otherwise fitted-q",
    )
    add("--lambda", dest="decay", type=float, metavar="L", help="of lstd-lambda (0.7)")
    add("--incremental", action="store_true", help="least squares by Sherman-Morrison, row by row")
    add("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    from pgo2_lightning.runs.evaluating import evaluate_run

    options = arguments.policy, arguments.method, arguments.decay, arguments.incremental
    report = evaluate_run(arguments.run, *options)
    if arguments.json:
        print(json.dumps(report))
        return
    describe = _rollouts if report["method"] == "rollouts" else _from_log
    for line in [*describe(report), *(f"Warning: {text}" for text in report["warnings"])]:
        print(textwrap.fill(line, 100))


def _rollouts(report: dict[str, Any]) -> list[str]:
    lines = [f"Policy: {report['policy']}, by rollouts (gamma {report['estimate']['gamma']:g})."]
    for name, part in report["starts"].items():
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


def _from_log(report: dict[str, Any]) -> list[str]:
    gamma, method = report["estimate"]["gamma"], report["method"]
    names = {"fitted-q": "fitted Q evaluation", "lstd-lambda": f"LSTD({report.get('lambda')})"}
    return [
        f"Policy: {report['policy']}, by {names.get(method, method.upper())} from "
        f"{report['episodes']:,} logged episode starts.",
        f"  this policy's value  {_interval(report['estimate'])}",
        f"  the log's own value  {_interval(report['log_estimate'])}",
        f"Values are discounted returns in the log's reward units (gamma {gamma:g}, a horizon of "
        f"about {1 / (1 - gamma):,.0f} steps). They stop at a terminal, and not at a time limit.",
        "The interval covers sampling noise at 95%, and only part of the fit's bias, so it can be "
        "too narrow: trust the order of values more than their size. It does not cover actions "
        "that the log never tried, causes that it did not record, or a system that has changed.",
    ]


def _interval(estimate: dict[str, float]) -> str:
    """With as many decimals as the interval's width deserves."""
    width = estimate["high"] - estimate["low"]
    width = max(width, 1e-5 * abs(estimate["value"])) or 1.0
    decimals = max(0, 1 - math.floor(math.log10(width)))
    value, low, high = (f"{estimate[key]:,.{decimals}f}" for key in ("value", "low", "high"))
    return f"{value} (interval {low} to {high})"
