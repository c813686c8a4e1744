"""The tasks by name. Each is imported only when it is used, since most need an extra."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pgo2_lightning.plugins import load_class

if TYPE_CHECKING:
    from pgo2_lightning.tasks.task import Task

TASKS = {
    "gridworld": "gridworld:GridTask",
    "maze2d": "maze2d:MazeTask",
    "walker2d": "walker2d:WalkerTask",
    "breakout": "breakout:BreakoutTask",
    "power": "power:PowerTask",
    "custom": "custom:CustomTask",
}

# `task=NAME` applies these after the algorithm's preset. They size the training, for every
# method alike, and choose nothing about how it learns.
TASK_PRESETS: dict[str, dict[str, Any]] = {
    "breakout": {"offline.batch_size": 32, "offline.steps": 10_000, "evaluation.every": 5000},
}


def task_class(name: str) -> type["Task"]:
    """A built-in task's class, or a user's, named as `module.Class`."""
    from pgo2_lightning.tasks.task import Task

    if name in TASKS:
        return resolve_name(f"pgo2_lightning.tasks.{TASKS[name]}")
    return load_class("task", name, Task)
