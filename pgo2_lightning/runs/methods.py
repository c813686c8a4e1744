"""Building a run's algorithm, and the expert that DAgger asks."""

from dataclasses import replace
from typing import Any

from pgo2_lightning.algorithms.base import CHECKPOINT_FORMAT, Algorithm
from pgo2_lightning.algorithms.baseline import Baseline
from pgo2_lightning.algorithms.continued import ContinuedTraining
from pgo2_lightning.algorithms.registry import algorithm_class, entry_of
from pgo2_lightning.algorithms.setup import Setup
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.datamodules.spec import Spec
from pgo2_lightning.errors import Unsuited, UserError
from pgo2_lightning.plugins import load_object
from pgo2_lightning.policies.tensor_files import read_tensors
from pgo2_lightning.policies.units import Units
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.folder import RunFolder
from pgo2_lightning.tasks.task import Controller, Task


def make_algorithm(config: Config, spec: Spec) -> Algorithm:
    """Untrained, with weights that depend on the seed alone."""
    return algorithm_class(config.algo)(Setup.of(spec, config)).eval()


def restored(config: Config, spec: Spec, checkpoint: dict[str, Any]) -> Algorithm:
    """Its scalers may come from an earlier log, if the caller's own Trainer fitted it twice."""
    setup = Setup.of(spec, config)
    if "hyper_parameters" in checkpoint:
        saved = Setup.from_hparams(checkpoint["hyper_parameters"], {})
        setup = replace(setup, spec=replace(saved.spec, log=spec.log), units=saved.units)
    return algorithm_class(config.algo)(setup).eval().restore(checkpoint)


def continue_training(
    folder: RunFolder, config: Config, log: Transitions, units: Units
) -> ContinuedTraining:
    checkpoint = read_tensors(folder.offline_checkpoint, CHECKPOINT_FORMAT)
    algorithm = restored(config, Spec.of(log, units.space), checkpoint).to(units.mean.device)
    if not isinstance(algorithm, Baseline):
        raise UserError(f"algo={config.algo.name} must subclass Baseline to learn from queries.")
    for adam in algorithm.adams:  # which moves its moments to the parameters' device
        adam.load_state_dict(adam.state_dict())
    return ContinuedTraining(algorithm, config.online)


def find_expert(config: Config, task: Task) -> Controller | None:
    """Who labels the queries, if this method learns from labels."""
    path = config.algo.expert
    if entry_of(config.algo).queries != "labels":
        if path is not None:
            raise UserError("algo.expert applies only with algo=dagger.")
        return None
    if not task.has_env:
        raise Unsuited("algo=dagger needs an environment in which to ask its expert: task.env_id.")
    if path is not None:
        if not callable(expert := load_object("algo.expert", path)):
            raise UserError(f"algo.expert: '{path}' is not a function.")
        return lambda env, observation, rng: expert(observation.copy())
    if "expert" not in task.controllers():
        raise Unsuited("algo=dagger needs an expert, and this task has none. Set algo.expert.")
    return task.controllers()["expert"]
