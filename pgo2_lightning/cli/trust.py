"""Let a run from someone else import the classes and environments that it names.

  pgo2 trust runs/theirs --show
  pgo2 trust runs/theirs

That code then runs with your rights, so read it first. A run trained here is trusted already.
"""

import argparse
from pathlib import Path

from pgo2_lightning import trust


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder, or a policy's file")
    parser.add_argument("--show", action="store_true", help="list the names, and trust nothing")


def run(arguments: argparse.Namespace) -> None:
    from pgo2_lightning.runs.compose import load_config
    from pgo2_lightning.runs.folder import OFFLINE, RunFolder
    from pgo2_lightning.runs.trusting import named_in, named_in_policy

    found, policies = [], [arguments.run]
    if arguments.run.is_dir():
        folder = RunFolder(arguments.run)
        found.append(named_in(load_config(folder.config)))
        policies = sorted(folder.policy(OFFLINE).parent.glob("[!.]*.pt"))
    found += map(named_in_policy, policies)
    codes = {f"{key}: {code}": code for named in found for key, code in named.items()}
    for line, code in codes.items():
        if not arguments.show:
            trust.grant(code)
        print(f"{'Trusted' if trust.is_trusted(code) else 'Not trusted'}: {line}")
    if not codes:
        print(f"{arguments.run} names no code of its own.")
