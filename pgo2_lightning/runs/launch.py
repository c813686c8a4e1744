"""Starting the ranks, joining them before any work, and leaving none behind.

Lightning's launcher starts them only at the first fit, which a resumed run may never reach, and
leaves them waiting for half an hour if the first rank dies before they have met.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch.utilities import rank_zero_only

from pgo2_lightning import ranks
from pgo2_lightning.callbacks.safe_stop import Stopped
from pgo2_lightning.errors import UserError
from pgo2_lightning.runs.config import TrainerConfig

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
def joined(config: TrainerConfig, folder: Path) -> Iterator[None]:
    """Inside, `ranks` spans every rank. The first enters once the folder holds config and log."""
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
            stack.enter_context(_leading(count, folder, meeting))
        elif meeting:
            stack.enter_context(_following())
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
def _leading(count: int, folder: Path, meeting: str) -> Iterator[None]:
    """The other ranks resume the run that the first has just set up."""
    command = [sys.executable, "-P", "-m", "pgo2_lightning", "train", "resume=true"]
    shared = os.environ | {"WORLD_SIZE": str(count), "PYTHONPATH": os.pathsep.join(sys.path)}
    others = [
        subprocess.Popen(
            [*command, f"run.dir={folder.absolute()}"],
            env=shared | {"RANK": str(rank), "LOCAL_RANK": str(rank), _MEETING: meeting},
            stdin=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C reaches the first rank, which tells the others
        )
        for rank in range(1, count)
    ]
    leaving = threading.Event()

    def watch(rank: int, process: subprocess.Popen) -> None:
        if (status := process.wait()) and not leaving.is_set():
            print(f"pgo2 train: rank {rank} ended with status {status}.", file=sys.stderr)
            # This rank may be blocked in a collective, where no exception could reach it.
            with ranks.working_alone:
                os._exit(status if status > 0 else 128 - status)

    for rank, process in enumerate(others, 1):
        threading.Thread(target=watch, args=(rank, process), daemon=True).start()
    try:
        yield
    except Stopped:
        raise
    except BaseException as error:
        if isinstance(error, RuntimeError):
            time.sleep(_GRACE)  # a collective fails this way when another rank has died
        leaving.set()
        for process in others:
            process.kill()
        raise
    finally:
        for process in others:
            process.wait()
            assert process.stdin is not None
            process.stdin.close()
        if dist.is_initialized():
            dist.destroy_process_group()


@contextmanager
def _following() -> Iterator[None]:
    def watch() -> None:
        os.read(0, 1)  # returns when the first rank's end of the pipe closes, however it dies
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except (UserError, RuntimeError):
        time.sleep(_GRACE)  # if the first rank has failed too, it reports and ends this one
        raise
