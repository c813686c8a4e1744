"""What a run's settings may be, beyond their types."""

from operator import attrgetter

from pgo2_lightning.algorithms.registry import ALGORITHMS
from pgo2_lightning.errors import UserError, unknown_name
from pgo2_lightning.plugins import is_path
from pgo2_lightning.ranges import check_value
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.keys import KEYS
from pgo2_lightning.tasks.registry import TASKS

_CUSTOM_ONLY = ("env_id", "env_kwargs", "action_low", "action_high", "action_count")


def check_values(config: Config) -> None:
    for kind, name, known in (
        ("task", config.task.name, TASKS),
        ("algo", config.algo.name, ALGORITHMS),
    ):
        if name not in known and not is_path(name):
            raise unknown_name(kind, name, known)
    for key in KEYS:
        if not key.startswith("limits."):
            check_value(key, attrgetter(key)(config))


def check(config: Config) -> None:
    check_values(config)
    if config.task.name != "custom":
        for name in _CUSTOM_ONLY:
            if getattr(config.task, name):
                raise UserError(f"task.{name} applies only with task=custom.")
