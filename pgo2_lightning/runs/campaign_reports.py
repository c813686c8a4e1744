"""What each step of a campaign returns. With `--json`, a command prints these same fields."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Anchor:
    """The logged transition that a query was chosen to resemble."""

    row: int  # as numbered in the user's file
    source: str
    observation: dict[str, float]
    action: dict[str, float]
    distance: float


@dataclass(frozen=True)
class Asked:
    query: int
    action: list[float] | int
    remaining: int  # with this query, which is not spent until it is told
    named_action: dict[str, float]
    observation: dict[str, float]
    limits: dict[str, list[Any]]  # low and high, or allowed
    anchor: Anchor | None  # None under a strategy that matches no row
    unusualness: float  # 0 in the thick of the log, 1 beyond every logged row
    prefers_reset: bool
    replaced: int  # earlier proposals for this query, in another state or under other limits


@dataclass(frozen=True)
class Told:
    query: int
    outcome: str  # recorded, repeated or corrected
    observation: dict[str, float]
    named_action: dict[str, float]
    used: int
    remaining: int
    notes: list[str]


@dataclass(frozen=True)
class Status:
    used: int
    remaining: int
    budget: int
    pending: Asked | None
    policy: str  # the current one's name
    policies: list[dict[str, Any]]
    queries: list[dict[str, Any]]
    observation_names: list[str]
    action_names: list[str]
    notes: list[str]


@dataclass(frozen=True)
class Adapted:
    accepted: bool
    reason: str
    checks: dict[str, float]
    queries: int
    policy: str  # current now
    previous: str  # current before
    notes: list[str]
