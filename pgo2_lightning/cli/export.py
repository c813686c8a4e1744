"""Write a run's policy as one ONNX or torch.export file.

pgo2 export runs/a --format onnx --out policy.onnx
pgo2 export runs/a --policy offline --out offline.pt2

The file takes a float32 batch of observations and gives their actions, both in your own units.
Its actions are checked against the policy's on logged states. --json gives file, format,
policy, states, largest_difference and beyond_tolerance, which counts states.
"""

import argparse
import sys
from pathlib import Path

from pgo2_lightning.cli.campaign_text import add_policy, add_run, report

FORMATS = ("onnx", "pt2")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_policy(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="FILE", help="an earlier export is replaced")
    add("--format", choices=FORMATS, help="default: from the ending of --out")
    add("--masks", action="store_true", help="add an input: which discrete actions are allowed")


def run(arguments: argparse.Namespace) -> None:
    from pgo2_lightning.policies.export import TOLERANCE, export_policy
    from pgo2_lightning.runs.folder import RunFolder
    from pgo2_lightning.runs.policy_choice import for_plant

    folder, out = RunFolder.trained(arguments.run), arguments.out
    name, policy = for_plant(folder, arguments.policy)
    logged = folder.open_log().observations
    match = export_policy(policy, out, arguments.format, logged, name, arguments.masks)
    kind = arguments.format or out.suffix.lower()[1:]
    made = {"file": str(out), "format": kind, "policy": name, **vars(match)}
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
