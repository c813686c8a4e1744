"""Starting the ranks, joining them before any work, and leaving none behind.

Lightning's launcher starts them only for one fit. A run has three, or none if it is resumed.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from lightning.pytorch.utilities import rank_zero_only
from torch.multiprocessing.spawn import ProcessException, start_processes

from pgo2_lightning import ranks
from pgo2_lightning.callbacks.safe_stop import Stopped
from pgo2_lightning.errors import UserError
from pgo2_lightning.runs.config import Config, TrainerConfig
from pgo2_lightning.runs.sweep import new_folder

if TYPE_CHECKING:
    from pgo2_lightning.runs.inputs import Given

# Set for the ranks that the first one starts: the file through which they find each other.
_MEETING = "PGO2_MEETING"
# Seconds for which a failing rank waits to learn whether another has the better explanation.
_GRACE = 3
# The others wait in a collective while the first rank makes a real try, and torch would give up
# after 10 or 30 minutes. A rank that dies is noticed without this. It is under 2³¹ milliseconds.
_PATIENCE = timedelta(days=21)


def rank_count(config: TrainerConfig) -> int:
    return config.devices * config.num_nodes


def started_by_launcher(config: TrainerConfig) -> bool:
    """By torchrun, or by the first rank."""
    if not {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        return False
    # Ranks that the config knows nothing of would each spend the whole budget of queries.
    return max(rank_count(config), int(os.environ["WORLD_SIZE"])) > 1


def folder_for(config: Config) -> str:
    """`run.dir`, or else a new one, which ranks that a launcher started could not agree on."""
    if not config.run.dir and started_by_launcher(config.trainer):
        raise UserError("Ranks started by a launcher need one shared run.dir=FOLDER.")
    return config.run.dir or new_folder(f"{config.task.name}-{config.algo.name}")


def own_rank(config: TrainerConfig) -> int:
    """Known before the ranks have met."""
    return int(os.environ["RANK"]) if started_by_launcher(config) else 0


def device_of(config: TrainerConfig) -> torch.device:
    if config.accelerator == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", own_rank(config) % config.devices)


def check_devices(config: TrainerConfig) -> None:
    gpus = torch.cuda.device_count()
    wanted = config.accelerator in ("gpu", "cuda") or (config.accelerator == "auto" and gpus)
    if wanted and gpus < config.devices:
        raise UserError(f"trainer.devices={config.devices} on GPUs, but torch finds {gpus}.")
    if config.cuda_graphs and (not wanted or rank_count(config) > 1):
        raise UserError("trainer.cuda_graphs needs trainer.accelerator=gpu, and one rank.")
    if not started_by_launcher(config):
        if config.num_nodes > 1:
            raise UserError("With trainer.num_nodes above 1, start every node with torchrun.")
    elif (started := int(os.environ["WORLD_SIZE"])) != rank_count(config):
        local = int(os.environ.get("LOCAL_WORLD_SIZE", started))
        raise UserError(
            f"The launcher started {started} ranks, and trainer.devices × trainer.num_nodes is "
            f"{rank_count(config)}. Set trainer.devices={local} "
            f"trainer.num_nodes={started // local}."
        )


@contextmanager
def joined(run: Config, given: "Given") -> Iterator[None]:
    """Inside, `ranks` spans every rank. The first enters once the folder holds config and log."""
    config = run.trainer
    rank, count, device = own_rank(config), rank_count(config), device_of(config)
    rank_zero_only.rank = rank  # type: ignore[attr-defined]
    if count == 1:
        yield
        return
    with ExitStack() as stack:
        os.environ["OMP_NUM_THREADS"] = str(config.threads)  # or Lightning picks its own
        meeting = os.environ.get(_MEETING)
        if not started_by_launcher(config):
            meeting = str(Path(stack.enter_context(TemporaryDirectory())) / "ranks")
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
            stack.enter_context(_leading(run, given, meeting))
        options: dict[str, Any] = {"backend": "gloo", "rank": rank, "world_size": count}
        if device.type == "cuda":
            torch.cuda.set_device(device)
            options |= {"backend": "nccl", "device_id": device}
        if meeting:
            options["store"] = dist.FileStore(meeting, count)
        dist.init_process_group(timeout=_PATIENCE, **options)
        try:
            yield
        except Stopped:
            dist.barrier()
            dist.destroy_process_group()
            raise
        dist.destroy_process_group()


@contextmanager
def _leading(config: Config, given: "Given", meeting: str) -> Iterator[None]:
    """The other ranks resume the run that the first has just set up."""
    arguments = replace(config, resume=True), replace(given, log=None), meeting
    others = start_processes(_follow, arguments, rank_count(config.trainer) - 1, join=False)
    leaving = threading.Event()

    def watch() -> None:
        try:
            while not others.join(grace_period=0):
                pass
        except ProcessException as error:
            if leaving.is_set():
                return
            mistake = Path(f"{meeting}.mistake")
            reason = mistake.read_text("utf-8") if mistake.exists() else error.msg.strip()
            print(f"pgo2 train: rank {error.error_index + 1} ended: {reason}", file=sys.stderr)
            # This rank may be blocked in a collective, where no exception could reach it.
            with ranks.working_alone:
                os._exit(2 if mistake.exists() else 1)

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    except Stopped:
        raise
    except BaseException as error:
        if isinstance(error, RuntimeError):
            time.sleep(_GRACE)  # a collective fails this way when another rank has died
        leaving.set()
        for process in others.processes:
            process.kill()
        raise
    finally:
        watcher.join()
        if dist.is_initialized():
            dist.destroy_process_group()


def _follow(index: int, config: Config, given: "Given", meeting: str) -> None:
    from pgo2_lightning.runs.training import train

    if hasattr(os, "setsid"):
        os.setsid()  # Ctrl-C reaches the first rank, which tells the others
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # which torch sends when the first rank dies
    rank, count = str(index + 1), str(rank_count(config.trainer))
    os.environ |= {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, _MEETING: meeting}
    try:
        train(config, given)
    except Stopped:
        pass
    except (UserError, RuntimeError) as error:
        time.sleep(_GRACE)  # if the first rank has failed too, it reports and ends this one
        if isinstance(error, UserError):
            Path(f"{meeting}.mistake").write_text(str(error), "utf-8")
        raise
