"""One new Lightning Trainer for each phase."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy

from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.tensor_files import read_tensors, write_tensors
from pgo2_lightning.runs.config import TrainerConfig

CHECKPOINT_FORMAT = 1


class _VersionedCheckpoints(TorchCheckpointIO):
    """Lightning's own save is atomic only if the temporary folder shares a file system."""

    def save_checkpoint(self, checkpoint: dict, path: Any, storage_options: Any = None) -> None:
        write_tensors(Path(path), checkpoint | {"format": CHECKPOINT_FORMAT})

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_tensors(Path(path), CHECKPOINT_FORMAT)


def check_devices(config: TrainerConfig) -> None:
    gpus = torch.cuda.device_count()
    if config.accelerator in ("gpu", "cuda") and gpus < config.devices:
        raise UserError(f"trainer.devices={config.devices} on GPUs, but torch finds {gpus}.")


def make_trainer(
    config: TrainerConfig, folder: Path, logger: Logger, callbacks: Sequence[Callback]
) -> Trainer:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # Our streams resume by step number, which Lightning cannot see.
    warnings.filterwarnings("ignore", message=".*resuming from a checkpoint that ended before.*")
    warnings.filterwarnings("ignore", message=".*LeafSpec.*")
    on_gpu = config.accelerator != "cpu" and torch.cuda.is_available()
    several = config.devices * config.num_nodes > 1
    return Trainer(
        accelerator="cuda" if on_gpu else "cpu",
        devices=config.devices,
        num_nodes=config.num_nodes,
        strategy=DDPStrategy(broadcast_buffers=False) if several else "auto",
        plugins=[_VersionedCheckpoints()],
        logger=logger,
        callbacks=list(callbacks),
        default_root_dir=folder,
        max_epochs=1,
        log_every_n_steps=1,
        use_distributed_sampler=False,
        enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
        enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
        enable_model_summary=False,
    )
