"""One new Lightning Trainer for each phase."""

import inspect
import io
import logging
import pickle
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.profilers import Profiler
from lightning.pytorch.strategies import DDPStrategy, Strategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from pgo2_lightning import ranks
from pgo2_lightning.algorithms.base import CHECKPOINT_FORMAT, refuse_true_precision
from pgo2_lightning.errors import UserError
from pgo2_lightning.plugins import is_path, load_plugin
from pgo2_lightning.policies.tensor_files import read_tensors, write_tensors
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.keys import unknown_key
from pgo2_lightning.runs.launch import device_of

_BESIDE_THE_POINT = (
    "this fit will run with no optimizer",
    "in eval mode at the start of training",  # Q must be the same function in every phase
    "GPU available but not used",
    "LeafSpec",
    "Total length of `StepStream`",  # no rows are held out
    "broadcast_buffers",
    "find_unused_parameters=True was specified",
)
# The arguments whose values may be classes.
_BASES = {"logger": Logger, "profiler": Profiler, "strategy": Strategy, "plugins": object}
_OURS = {"default_root_dir": "run.dir=FOLDER", "callbacks": "callbacks.NAME=module.Class"}


class Board(TensorBoardLogger):
    """Counts the steps of what is passed to `self.log` from 1, as the run's own metrics do."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "tensorboard", "", default_hp_metric=False)
        self.skipped_steps = 0

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        # Lightning adds the epoch, always 0 here, to the metrics whose step it chose itself.
        if "epoch" in metrics and step is not None:
            metrics = {name: value for name, value in metrics.items() if name != "epoch"}
            step += self.skipped_steps + 1
        super().log_metrics(metrics, step)

    def save(self) -> None:
        """No hparams.yaml: the folder has config.yaml."""
        if self._experiment is not None:
            self._experiment.flush()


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


def trainer_arguments(config: Config, objects: Mapping[str, Any]) -> dict[str, Any]:
    """The `trainer.*` that go straight to Lightning, checked, with the classes they name built."""
    folder, known = Path(config.run.dir or "").absolute(), inspect.signature(Trainer).parameters
    arguments: dict[str, Any] = config.trainer.extra | dict(objects)
    for name, value in dict(arguments).items():
        key = f"trainer.{name}"
        if name in _OURS:
            raise UserError(f"A run sets {key} itself. Use {_OURS[name]}.")
        if name not in known:
            raise unknown_key(key, [f"trainer.{argument}" for argument in known])
        if value is None:
            del arguments[name]
        elif name in _BASES:
            built = [_built(key, spec, _BASES[name], folder) for spec in _listed(value)]
            arguments[name] = built if isinstance(value, list) else built[0]
    loggers = [
        Board(folder) if one is True else one for one in _listed(arguments.get("logger", True))
    ]
    arguments["logger"] = [logger for logger in loggers if logger is not False]
    if not all(isinstance(logger, Logger) for logger in arguments["logger"]):
        raise UserError("trainer.logger must be true, false, or a module.Class; or a list of them.")
    if (
        config.trainer.extra or objects
    ):  # so that Lightning's refusals come before the folder is made
        make_trainer(config, [], 1, arguments)
    return arguments


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _built(key: str, spec: Any, base: type, folder: Path) -> Any:
    if not (isinstance(spec, dict) or (isinstance(spec, str) and is_path(spec))):
        return spec
    return load_plugin(key, spec, base, defaults={"save_dir": str(folder)})()


def make_trainer(
    config: Config, callbacks: Sequence[Callback], log_every: int, arguments: Mapping[str, Any]
) -> Trainer:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    if arguments.get("profiler"):  # whose summary is an INFO
        logging.getLogger("lightning.pytorch.profilers").setLevel(logging.INFO)
    for words in _BESIDE_THE_POINT:
        warnings.filterwarnings("ignore", message=f".*{words}")
    # By default a GPU's convolutions sum in any order, and round float32 to ten bits.
    torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32 = True, False
    ours: dict[str, Any] = {
        "accelerator": device_of(config.trainer).type,
        "devices": config.trainer.devices,
        "num_nodes": config.trainer.num_nodes,
        "strategy": DDPStrategy(broadcast_buffers=False) if ranks.count() > 1 else "auto",
        "default_root_dir": config.run.dir,
        "max_epochs": 1,
        "log_every_n_steps": log_every,
        "limit_val_batches": 0,
        "num_sanity_val_steps": 0,
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
        "enable_model_summary": False,
        "enable_autolog_hparams": False,  # the run logs its whole config when it ends
    }
    if config.offline.held_out:
        ours |= {"limit_val_batches": 1, "check_val_every_n_epoch": None}
        ours["val_check_interval"] = log_every
    if arguments.get("enable_progress_bar") is False:
        callbacks = [callback for callback in callbacks if not isinstance(callback, ProgressBar)]
    plugins = [*_listed(arguments.get("plugins", [])), _VersionedCheckpoints()]
    plugins.append(_Joined(config.trainer.devices))
    ours |= {**arguments, "plugins": plugins, "callbacks": list(callbacks)}
    try:
        trainer = Trainer(**ours)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"Lightning refuses these trainer.* settings: {error}") from error
    refuse_true_precision(trainer)
    if trainer.gradient_clip_val or trainer.accumulate_grad_batches != 1:
        raise UserError(
            "With several optimizers, Lightning neither clips nor accumulates gradients. Clip them "
            "in a callback's on_before_optimizer_step, or raise offline.batch_size."
        )
    # SafeStop handles SIGTERM. Lightning's handler, which has no public switch, exits with
    # status 0 and no checkpoint, and starts a collective that deadlocks the ranks.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer
