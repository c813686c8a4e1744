"""One new Lightning Trainer for each phase."""

import io
import logging
import pickle
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy

from pgo2_lightning import ranks
from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.tensor_files import read_tensors, write_tensors
from pgo2_lightning.runs.config import TrainerConfig
from pgo2_lightning.runs.launch import device_of

CHECKPOINT_FORMAT = 1

_BESIDE_THE_POINT = (
    "this fit will run with no optimizer",
    "resuming from a checkpoint that ended before",  # our streams resume by step number
    "in eval mode at the start of training",  # Q must be the same function in every phase
    "GPU available but not used",
    "LeafSpec",
    "broadcast_buffers",
)


class _VersionedCheckpoints(TorchCheckpointIO):
    """Lightning's own save is atomic only if the temporary folder shares a file system."""

    def save_checkpoint(self, checkpoint: dict, path: Any, storage_options: Any = None) -> None:
        for name, state in checkpoint.get("callbacks", {}).items():
            _check_readable(name, state)
        write_tensors(Path(path), checkpoint | {"format": CHECKPOINT_FORMAT})

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_tensors(Path(path), CHECKPOINT_FORMAT)


def _check_readable(name: str, state: Any) -> None:
    """Now, rather than on the day that the run has to be resumed."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    try:
        torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{name}.state_dict() must hold only tensors and plain Python values, "
            "so that the checkpoint loads without unpickling."
        ) from error


class _Joined(LightningEnvironment):
    """Tells Lightning of ranks that have already met."""

    def __init__(self, devices: int) -> None:
        super().__init__()
        self._devices = devices

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return ranks.index() % self._devices

    def node_rank(self) -> int:
        return ranks.index() // self._devices

    def teardown(self) -> None:
        """Lightning would delete WORLD_SIZE, which the next phase still needs."""


def make_trainer(
    config: TrainerConfig, folder: Path, logger: Logger, callbacks: Sequence[Callback], every: int
) -> Trainer:
    """`every` is the number of steps between writes of what callbacks pass to `self.log`."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for words in _BESIDE_THE_POINT:
        warnings.filterwarnings("ignore", message=f".*{words}")
    # By default a GPU's convolutions sum in any order, and round float32 to ten bits.
    torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32 = True, False
    trainer = Trainer(
        accelerator=device_of(config).type,
        devices=config.devices,
        num_nodes=config.num_nodes,
        strategy=DDPStrategy(broadcast_buffers=False) if ranks.count() > 1 else "auto",
        plugins=[_VersionedCheckpoints(), _Joined(config.devices)],
        logger=logger,
        callbacks=list(callbacks),
        default_root_dir=folder,
        max_epochs=1,
        log_every_n_steps=every,
        use_distributed_sampler=False,
        enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
        enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
        enable_model_summary=False,
    )
    # SafeStop handles SIGTERM. Lightning's handler, which has no public switch, exits with
    # status 0 and no checkpoint, and starts a collective that deadlocks the ranks.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer
