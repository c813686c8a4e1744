"""Train a policy offline, spend the queries, and adapt it.

  pgo2 train task=gridworld online.queries=60 run.dir=runs/a
  pgo2 train task=custom data.path=log.csv task.action_low=[0] task.action_high=[100]
  pgo2 train run.dir=runs/a resume=true
  pgo2 train --multirun seed=0,1,2 algo=pgo2,pgo2_paper

--show prints every key with its value.
"""

import argparse
import os
import re
import shlex
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgo2_lightning.errors import UserError

if TYPE_CHECKING:
    from pgo2_lightning.runs.config import Config

# Lightning starts the other ranks by running the command again; they must find the same folder.
_FOLDER_VARIABLE = "PGO2_RUN_DIR"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("settings", nargs="*", metavar="key=value")
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="run every combination of a,b,c values"
    )
    parser.add_argument("--show", action="store_true", help="print the config and stop")
    parser.add_argument(
        "--conf", type=Path, default=Path("conf"), help="folder of config.yaml and experiment/"
    )


def run(arguments: argparse.Namespace) -> int:
    from pgo2_lightning.runs.compose import compose, parse, to_yaml

    sweep = parse(arguments.settings, arguments.multirun)
    configs = (
        _sweep(sweep, arguments.conf) if arguments.multirun else [compose(sweep[0], arguments.conf)]
    )
    if arguments.show:
        print("---\n".join(map(to_yaml, configs)), end="")
        return 0
    for config in configs:
        config.run.dir = config.run.dir or _new_folder(config)
        if status := _train(config):
            return status
    return 0


def _train(config: "Config") -> int:
    from pgo2_lightning.runs.results import summary
    from pgo2_lightning.runs.training import Stopped, is_first_rank, train

    # Lightning kills every rank as soon as another exits with an error, so only the first reports.
    try:
        results = train(config)
    except Stopped as stop:
        if is_first_rank():
            command = shlex.join(["pgo2", "train", f"run.dir={config.run.dir}", "resume=true"])
            print(f"Stopped and saved. Go on with: {command}", file=sys.stderr)
            return 128 + stop.signal_number
    except UserError:
        if is_first_rank():
            raise
    else:
        if is_first_rank():
            print(summary(config, results))
    return 0


def _sweep(sweep: list[dict[str, Any]], conf: Path) -> list["Config"]:
    """Every config is checked before the first runs. Each gets a folder named for its values."""
    from pgo2_lightning.runs.compose import compose

    varied = [key for key in sweep[0] if any(run[key] != sweep[0][key] for run in sweep)]
    configs, stamp = [], f"runs/sweep-{datetime.now():%Y%m%d-%H%M%S}"
    for number, settings in enumerate(sweep):
        root = compose(settings | {"resume": False}, conf).run.dir or stamp
        name = "_".join([str(number), *(f"{key}-{settings[key]}" for key in varied)])
        folder = Path(root) / re.sub(r"[^\w.-]+", "-", name.replace(".name-", "-"))[:120]
        configs.append(compose(settings | {"run.dir": str(folder)}, conf))
    if any(config.trainer.devices * config.trainer.num_nodes > 1 for config in configs):
        raise UserError("--multirun runs one rank at a time: each rank would start its own sweep.")
    return configs


def _new_folder(config: "Config") -> str:
    if config.trainer.devices * config.trainer.num_nodes > 1:
        if _FOLDER_VARIABLE in os.environ:
            return os.environ[_FOLDER_VARIABLE]
        if {"LOCAL_RANK", "SLURM_PROCID"} & os.environ.keys() or config.trainer.num_nodes > 1:
            raise UserError("Ranks started by a launcher need one shared run.dir=FOLDER.")
    name = f"{config.task.name}-{config.algo.name}-{datetime.now():%Y%m%d-%H%M%S}"
    os.environ[_FOLDER_VARIABLE] = folder = f"runs/{name}"
    return folder
