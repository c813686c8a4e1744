"""Write a run's policy as one ONNX or torch.export file.

pgo2 export runs/a --format onnx --out policy.onnx
pgo2 export runs/a --policy offline --out offline.pt2

The file takes a float32 batch of observations and gives their actions, both in your own units.
Its actions are checked against the policy's on logged states.
"""

import argparse
import sys
from pathlib import Path

from pgo2_lightning.cli.campaign_text import add_policy, add_run, report
from pgo2_lightning.errors import UserError

FORMATS = ("onnx", "pt2")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_policy(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="FILE", help="an earlier export is replaced")
    add("--format", choices=FORMATS, help="default: from the ending of --out")
    add("--masks", action="store_true", help="add an input: which discrete actions are allowed")


def run(arguments: argparse.Namespace) -> None:
    kind = _format_of(arguments.out, arguments.format)

    from pgo2_lightning.runs.export import TOLERANCE, export_run

    made = export_run(arguments.run, kind, arguments.out, arguments.policy, arguments.masks)
    lines = [
        f"Wrote {made['file']} (policy: {made['policy']}).",
        f"Largest difference from the policy's own actions on {made['states']:,} logged "
        f"states: {made['largest_difference']:.2g} of the action range.",
    ]
    report(arguments, made, lines)
    if made["beyond_tolerance"]:
        print(
            f"Warning: on {made['beyond_tolerance']:,} of {made['states']:,} states the file's "
            f"action differs by more than {TOLERANCE:g} of the range. Rounding does that where "
            "two actions are worth nearly the same, or where solver.iterations is too low.",
            file=sys.stderr,
        )


def _format_of(out: Path, stated: str | None) -> str:
    ending = out.suffix.lower().removeprefix(".")
    kind = stated or ending
    if kind not in FORMATS:
        raise UserError(f"Add --format onnx or --format pt2: the name {out} does not say which.")
    if ending in FORMATS and ending != kind:
        raise UserError(f"--format {kind} does not match --out {out}. End it in .{kind}.")
    # An export can be made again from its run. Anything else may be the only copy.
    if out.is_dir() or (out.exists() and ending != kind):
        raise UserError(f"{out} exists, and is not a .{kind} file. Choose another --out.")
    return kind
