"""The `pgo2` command.

Each verb is a module with `add_arguments(parser)` and `run(arguments)`; its docstring is its
help. A verb imports torch, pandas and the like inside `run`, so that the others start quickly.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from pgo2_lightning.cli.terminal import escaping
from pgo2_lightning.errors import Untrusted, UserError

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
    "report",
    "export",
    "benchmark",
    "trust",
)


@escaping()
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
    # Not from inside a run: libraries try optional imports, which its files would then answer.
    runs, here = _runs_opened(arguments), Path.cwd()
    if str(here) not in sys.path and not any(here.is_relative_to(run.resolve()) for run in runs):
        sys.path.append(str(here))
    try:
        return arguments.handler(arguments) or 0
    except (UserError, OSError) as error:
        message = error.about(str(runs[0])) if isinstance(error, Untrusted) and runs else error
        print(f"pgo2 {arguments.verb}: {message}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _runs_opened(arguments: argparse.Namespace) -> list[Path]:
    settings = dict(
        word.lstrip("+").partition("=")[::2] for word in vars(arguments).get("settings", ())
    )
    named = vars(arguments).get("run"), settings.get("run.dir"), settings.get("offline.from_run")
    folders = [Path(os.path.expanduser(name)) for name in named if name]  # noqa: PTH111
    return [folder for folder in folders if os.path.isfile(folder / "config.yaml")]  # noqa: PTH113
