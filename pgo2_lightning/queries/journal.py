"""The record of spent queries: the one thing in a run that cannot be computed again."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pgo2_lightning.errors import UserError
from pgo2_lightning.files import read_json, write_json

FORMAT = 1


@dataclass(frozen=True)
class Query:
    """One real step, in the user's units. Numbers start at 1."""

    number: int
    observation: list[Any]
    action: list[float] | int  # as applied
    reward: float
    next_observation: list[Any]
    terminated: bool = False
    truncated: bool = False
    anchor_row: int | None = None  # the matched transition's index in the log
    anchor_distance: float | None = None


@dataclass
class Journal:
    """Each change replaces the whole file at once, so no crash leaves half an entry."""

    path: Path
    queries: list[Query] = field(default_factory=list)
    environment: list[Any] | None = None  # a simulator's state after the last query

    @classmethod
    def open(cls, path: Path) -> "Journal":
        if not path.exists():
            return cls(path)
        content = read_json(path, FORMAT)
        try:
            return cls(
                path, [Query(**entry) for entry in content["queries"]], content["environment"]
            )
        except (KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged: {error}") from error

    def save(self) -> None:
        queries = [asdict(query) for query in self.queries]
        write_json(
            self.path, {"format": FORMAT, "queries": queries, "environment": self.environment}
        )
