"""The arguments and the wording that the verbs on a trained run share."""

import argparse
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the folder of a trained run")
    parser.add_argument("--json", action="store_true", help="print the answer as JSON")
    # Before Python 3.14, argparse takes -0.1,2 or -1e3 for a flag.
    parser._negative_number_matcher = re.compile(r"-\.?\d")


def add_policy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--policy",
        default="current",
        metavar="NAME",
        help="current (the default), offline, or another name from the run's history",
    )


def values(text: str) -> list[str] | dict[str, str]:
    """`1,-2`, `[1, -2]` or `level=1,flow=-2`. The campaign checks the numbers."""
    if "=" not in text:
        return text.strip().strip("[]").split(",")
    pairs = [cell.rpartition("=") for cell in text.split(",")]
    named = {name.strip(): value for name, _, value in pairs}
    if "" in named or len(named) < len(pairs):
        raise argparse.ArgumentTypeError(
            f"'{text}' must be plain numbers, or name=value pairs with each name once"
        )
    return named


def named(row: Mapping[str, Any]) -> str:
    return ", ".join(f"{k}={v if isinstance(v, str) else format(v, '.7g')}" for k, v in row.items())


def report(arguments: argparse.Namespace, answer: Any, lines: Iterable[str]) -> None:
    print(json.dumps(answer, default=asdict) if arguments.json else "\n".join(lines))
