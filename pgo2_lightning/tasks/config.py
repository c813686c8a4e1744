from dataclasses import dataclass, field
from typing import Any


@dataclass
class TaskConfig:
    """The system to control. `task=NAME` sets the name."""

    name: str = "gridworld"  # gridworld or custom
    layout: int | None = None  # gridworld: the seed of its walls and its log; null means `seed`
    reward: str = "dense"  # gridworld: dense or sparse
    env_id: str | None = None  # custom: a Gymnasium id; `module:id` imports the module first
    env_kwargs: dict[str, Any] = field(default_factory=dict)  # custom: passed to gymnasium.make
    action_low: list[float] | None = None  # custom: bounds of continuous actions
    action_high: list[float] | None = None  # custom: the upper bounds, in the same order
    action_count: int | None = None  # custom: discrete actions 0 to count − 1
    restore_state: bool = True  # on resume; set false if the environment drives real hardware
