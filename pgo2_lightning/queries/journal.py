"""The record of spent queries: the one thing in a run that cannot be computed again."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from pgo2_lightning.errors import UserError
from pgo2_lightning.files import read_json, write_json
from pgo2_lightning.queries.pictures import Picture

FORMAT = 2
TRACE = ".queried"  # an empty file beside it, by which a lost journal is missed


@dataclass(frozen=True)
class Query:
    """One real step, in the user's units. Numbers start at 1."""

    number: int
    observation: list[Any] | Picture
    action: list[float] | int  # as applied
    reward: float
    next_observation: list[Any] | Picture
    terminated: bool = False
    truncated: bool = False
    anchor_row: int | None = None  # the matched transition's index in the log
    anchor_distance: float | None = None
    label: list[float] | int | None = None  # an expert's action in that state, for DAgger
    # The learner's checkpoint is keyed on a query's repr, so bookkeeping stays out of it.
    proposed: list[float] | int | None = field(default=None, repr=False, compare=False)  # by `ask`
    told_at: str | None = field(default=None, repr=False, compare=False)
    last_action: list[float] | int | None = field(default=None, repr=False, compare=False)
    discarded: bool = field(default=False, repr=False, compare=False)  # spent, and of no use


@dataclass(frozen=True)
class Pending:
    """An action that `ask` proposed, with all that is needed to show it again."""

    number: int
    observation: list[Any]
    limits: dict[str, list[Any]]  # low and high, or allowed
    action: list[float] | int
    anchor_row: int | None
    anchor: dict[str, Any] | None  # as shown to the user
    unusualness: float
    prefers_reset: bool
    safe: bool | None = None  # for the limits on observations, if there are any
    last_action: list[float] | int | None = None  # if the user gave one
    void: bool = False  # the limits or the evidence have changed since


@dataclass
class Journal:
    """Each change replaces the whole file at once, so no crash leaves half an entry."""

    path: Path
    queries: list[Query] = field(default_factory=list)
    environment: list[Any] | None = None  # a simulator's state after the last query
    # For the next queries. The last of each stands, but someone may have acted on any of them.
    pending: list[Pending] = field(default_factory=list)
    corrected: list[Query] = field(default_factory=list)  # as they stood before each correction

    @classmethod
    def open(cls, path: Path) -> "Journal":
        if not path.exists():
            return cls(path)
        content = read_json(path, FORMAT)
        try:
            return cls(
                path,
                [_query(entry) for entry in content["queries"]],
                content["environment"],
                [Pending(**entry) for entry in content.get("pending", [])],
                [_query(entry) for entry in content.get("corrected", [])],
            )
        except (KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged: {error}") from error

    @property
    def sound(self) -> list[Query]:
        return [query for query in self.queries if not query.discarded]

    def proposals(self, number: int) -> list[Pending]:
        return [entry for entry in self.pending if entry.number == number]

    def void_pending(self) -> None:
        """They are not offered again, though a result may still be told for one."""
        self.pending = [replace(entry, void=True) for entry in self.pending]

    def save(self) -> None:
        self.pending = [entry for entry in self.pending if entry.number > len(self.queries)]
        content = {
            "format": FORMAT,
            "queries": [asdict(query) for query in self.queries],
            "environment": self.environment,
            "pending": [asdict(entry) for entry in self.pending],
            "corrected": [asdict(query) for query in self.corrected],
        }
        write_json(self.path, content)
        if self.queries:
            with suppress(OSError):
                self.path.with_name(TRACE).touch()


def _query(entry: dict[str, Any]) -> Query:
    parts: dict[str, Any] = dict(entry)
    parts |= {name: Picture(**part) for name, part in parts.items() if isinstance(part, dict)}
    return Query(**parts)
