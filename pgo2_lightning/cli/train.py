"""Train a policy offline, spend the queries, and adapt it.

pgo2 train task=gridworld online.queries=60 run.dir=runs/a
pgo2 train task=custom data.path=log.csv task.action_low=[0] task.action_high=[100]
pgo2 train run.dir=runs/a resume=true
pgo2 train --multirun seed=0,1,2 algo=pgo2,pgo2_paper
pgo2 train --keys online
"""

import argparse
import errno
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pgo2_lightning.runs.config import Config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("settings", nargs="*", metavar="key=value")
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="run every combination of a,b,c values"
    )
    parser.add_argument("--show", action="store_true", help="print the config and stop")
    parser.add_argument(
        "--keys", nargs="?", const="", metavar="PREFIX", help="explain the keys and presets"
    )
    parser.add_argument(
        "--conf", type=Path, default=Path("conf"), help="folder of config.yaml and experiment/"
    )


def run(arguments: argparse.Namespace) -> int:
    from pgo2_lightning.runs import reference
    from pgo2_lightning.runs.compose import compose, parse, to_yaml
    from pgo2_lightning.runs.sweep import compose_sweep

    if arguments.keys is not None:
        print(reference.text(arguments.keys))
        return 0
    sweep = parse(arguments.settings, arguments.multirun)
    if arguments.multirun:
        root, configs = compose_sweep(sweep, arguments.conf)
        again = ["--multirun", *arguments.settings, *([f"run.dir={root}"] if root else [])]
        again += [] if arguments.conf == Path("conf") else [f"--conf={arguments.conf}"]
    else:
        configs = [compose(sweep[0], arguments.conf)]
    if arguments.show:
        print("---\n".join(map(to_yaml, configs)), end="")
        return 0
    if not arguments.multirun:
        from pgo2_lightning.runs.launch import folder_for  # which brings in torch

        configs[0].run.dir = folder_for(configs[0])
        again = [f"run.dir={configs[0].run.dir}"]
    return _train(configs, shlex.join(["pgo2", "train", *again, "resume=true"]))


def _train(configs: list["Config"], resume_command: str) -> int:
    from pgo2_lightning.callbacks.safe_stop import Stopped
    from pgo2_lightning.runs.claiming import refuse_if_used
    from pgo2_lightning.runs.launch import own_rank
    from pgo2_lightning.runs.results import summary
    from pgo2_lightning.runs.training import train

    for config in configs[1:]:
        refuse_if_used(config)
    first = own_rank(configs[0].trainer) == 0
    try:
        for config in configs:
            results = train(config)
            if first:
                print(summary(config, results), flush=True)
    except Stopped as stop:
        # A launcher kills every rank as soon as one exits with an error, so only the first does.
        if first:
            print(f"Stopped and saved. Go on with: {resume_command}", file=sys.stderr)
            return 128 + stop.signal_number
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # TensorBoard names no file
            error.filename = error.filename or config.run.dir
        raise
    return 0
