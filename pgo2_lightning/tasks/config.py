from dataclasses import dataclass, field
from typing import Any


@dataclass
class TaskConfig:
    """The system to control. `task=NAME` sets the name."""

    name: str = "gridworld"  # maze2d, walker2d, breakout, power, custom, or your module.Class
    layout: int | None = None  # gridworld: the seed of its walls and its log; null means `seed`
    reward: str = "dense"  # gridworld: dense or sparse
    maze: str = "medium"  # maze2d: umaze, medium or large
    shift: str | None = None  # how the starts differ from the log; null for the domain's default
    log_seed: int | None = None  # of a generated log and its starts; null means `seed`
    log_rows: int | None = None  # rows to generate, before the shift; null for the benchmark's
    env_id: str | None = None  # custom: a Gymnasium id; `module:id` imports the module first
    env_kwargs: dict[str, Any] = field(default_factory=dict)  # custom: passed to gymnasium.make
    action_low: list[float] | None = None  # custom: lower bounds, or the first discrete values
    action_high: list[float] | None = None  # custom: the upper bounds, in the same order
    action_count: list[int] | None = None  # custom: how many values each discrete action has
    restore_state: bool | None = None  # put a simulator back on resume; null: unless task=custom

    def restores(self) -> bool:
        return self.name != "custom" if self.restore_state is None else self.restore_state
