"""The `pgo2` command.

Each verb is a module with `add_arguments(parser)` and `run(arguments)`; its docstring is its
help. A verb imports torch, pandas and the like inside `run`, so that the others start quickly.
"""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from pgo2_lightning.errors import UserError

VERBS = (
    "train",
    "inspect",
    "collect",
    "ask",
    "tell",
    "status",
    "adapt",
    "update",
    "limits",
    "rollback",
    "evaluate",
    "export",
    "benchmark",
)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="pgo2", description="Learn a policy from a log and a few dozen real tries."
    )
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    for name in VERBS:
        verb = import_module(f"pgo2_lightning.cli.{name}")
        summary = verb.__doc__ or ""
        subparser = verbs.add_parser(
            name,
            help=summary.partition("\n")[0],
            description=summary,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        verb.add_arguments(subparser)
        subparser.set_defaults(handler=verb.run)
    # argparse stops collecting key=value settings at the first flag among them.
    arguments, rest = parser.parse_known_args(argv)
    if rest and (not hasattr(arguments, "settings") or any(r.startswith("-") for r in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.settings += rest

    # A user's callbacks, strategies and environments are named by their path from here.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return arguments.handler(arguments) or 0
    except (UserError, OSError) as error:
        print(f"pgo2 {arguments.verb}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
