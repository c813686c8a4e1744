from dataclasses import dataclass, field
from typing import Any

# Under every baseline's own preset: their authors' constant rates.
_BASELINE = {"offline.lr": 3e-4, "offline.cosine_decay": False, "offline.steps": 10_000}


@dataclass(frozen=True)
class Entry:
    """A method: its classes as `module:Class` within this package, and its settings."""

    box: str | None  # for continuous actions; None if it has no such form
    discrete: str | None
    preset: dict[str, Any] = field(default_factory=dict)
    published: dict[str, Any] = field(default_factory=dict)  # on top, by `algo.preset=published`
    limit: str = ""  # why one of the forms is missing
    queries: str = "steps"  # what a query gives it: steps, labels (an expert's), or nothing


def baseline(settings: dict[str, Any] | None = None) -> dict[str, Any]:
    return _BASELINE | (settings or {})
