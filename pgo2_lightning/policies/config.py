from dataclasses import dataclass, field
from typing import Any


@dataclass
class LimitsConfig:
    """They bind every query, policy and export. `pgo2 limits` changes them later.

    Bounds lie inside the task's. A discrete action counts by its number; text, and several discrete
    actions, take only a fallback. The fallback is approached at `max_change`.
    """

    low: Any = None  # of the actions: one number, one for each column, or limits.low.NAME=
    high: Any = None  # likewise
    max_change: Any = None  # likewise: the largest change from one action to the next
    fallback: Any = None  # the action for a bad reading, or where none is predicted safe
    observation_low: dict[str, Any] = field(default_factory=dict)  # limits.observation_low.NAME=
    observation_high: dict[str, Any] = field(default_factory=dict)  # likewise; null lifts one
