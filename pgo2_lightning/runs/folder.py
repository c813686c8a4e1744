"""The run folder: where each thing is kept, who may write, and which policy is current."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from pgo2_lightning.data.storage import open_log, stored_digest
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError, unknown_name
from pgo2_lightning.files import read_json, write_json
from pgo2_lightning.queries.journal import TRACE, Journal

FORMAT = 1
OFFLINE = "offline"
_FIRST_VERSION = {"name": OFFLINE, "queries": 0, "corrections": 0, "steps": 0, "reason": ""}
_SILENT_WAIT = 5.0  # seconds

_parsed = lru_cache(maxsize=1)(yaml.safe_load)


@dataclass(frozen=True)
class PolicyHistory:
    """Every policy that the run has had, oldest first. None is ever overwritten."""

    current: str
    versions: list[dict[str, Any]]  # each with its name, queries and the verdict's reason
    earlier: list[str] = field(default_factory=list)  # what a rollback returns to, last first
    updates: list[dict[str, Any]] = field(default_factory=list)  # the later logs, oldest first

    @property
    def update_number(self) -> int:
        """Of the last that no rollback has withdrawn, counted from 1; or 0."""
        return max((n for n, u in enumerate(self.updates, 1) if not u["withdrawn"]), default=0)

    @property
    def last_update(self) -> dict[str, Any] | None:
        return self.updates[self.update_number - 1] if self.update_number else None

    def version(self, name: str) -> dict[str, Any]:
        known = {version["name"]: version for version in self.versions}
        if name not in known:
            raise unknown_name("policy", name, known)
        return known[name]

    def switched(self, name: str) -> "PolicyHistory":
        """With that policy current. Returning to an earlier one undoes the steps since."""
        trail = [*self.earlier, self.current]
        earlier = trail[: trail.index(name)] if name in trail else trail
        return replace(self, current=name, earlier=earlier)

    def rolled_back(self, name: str) -> "PolicyHistory":
        """The same, with the later logs that came after that policy withdrawn."""
        kept = self.version(name).get("updates", 0)
        updates = [
            update | {"withdrawn": n > kept or (update["withdrawn"] and n != kept)}
            for n, update in enumerate(self.updates, 1)
        ]
        return replace(self.switched(name), updates=updates)

    def noting(self, name: str, **facts: Any) -> "PolicyHistory":
        versions = [v | facts if v["name"] == name else v for v in self.versions]
        return replace(self, versions=versions)


class RunFolder:
    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self.config = self.path / "config.yaml"
        self.log = self.path / "log.npz"
        self.spaces = self.path / "spaces.json"
        self.dynamics = self.path / "dynamics.pt"
        self.journal = self.path / "journal.json"
        self.results = self.path / "results.json"
        self.plots = self.path / "plots"
        self.offline_checkpoint = self.path / "checkpoints" / "offline.ckpt"
        self.online_checkpoint = self.path / "checkpoints" / "online.pt"
        self.history_file = self.path / "policies" / "history.json"

    @classmethod
    def trained(cls, path: str | PathLike[str]) -> "RunFolder":
        """A folder whose offline phase has finished."""
        folder = cls(path)
        if not folder.config.is_file():
            raise UserError(f"{path} is not a run folder: it has no config.yaml.")
        if not folder.policy(OFFLINE).exists():
            raise UserError(
                f"{path} has not finished its offline training. "
                f"Finish it with: pgo2 train {shlex.quote(f'run.dir={path}')} resume=true"
            )
        return folder

    @contextmanager
    def locked(self, wait: float = 0) -> Iterator[None]:
        """The system frees the lock when its holder dies, however it dies."""
        lock = FileLock(self.path / ".lock")
        with suppress(Timeout):
            lock.acquire(timeout=min(wait, _SILENT_WAIT))
        if not lock.is_locked and wait > _SILENT_WAIT:
            logging.getLogger(__name__).warning("Waiting for another command on %s.", self.path)
            with suppress(Timeout):
                lock.acquire(timeout=wait - _SILENT_WAIT)
        if not lock.is_locked:
            raise UserError(f"Another command is still working on {self.path}.")
        try:
            self._remove_drafts()
            yield
        finally:
            lock.release()

    def _remove_drafts(self) -> None:
        """Only the lock's holder writes these files, so their drafts are a killed command's."""
        files = (self.config, self.log, self.spaces, self.dynamics, self.journal, self.results)
        patterns = [f".draft-*-{path.name}" for path in files]
        for pattern in (*patterns, "checkpoints/.draft-*", "policies/.draft-*", "updates/.draft-*"):
            for draft in self.path.glob(pattern):
                draft.unlink(missing_ok=True)

    def is_unused(self) -> bool:
        ours = (".lock", ".draft-")
        return not self.path.exists() or all(p.name.startswith(ours) for p in self.path.iterdir())

    def policy(self, name: str | None = None) -> Path:
        """A policy's file; by default the current one's."""
        return self.path / "policies" / f"{name or self.history().current}.pt"

    def update(self, number: int) -> Path:
        """The rows that were kept of a later log."""
        return self.path / "updates" / f"{number}.npz"

    def open_journal(self) -> Journal:
        """A run that has lost it must not spend its budget a second time."""
        if not self.journal.exists() and (
            (self.path / TRACE).exists() or self.read_results().get("online", {}).get("queries")
        ):
            raise UserError(
                f"{self.journal} is missing, and it is the only record of the queries. Restore it "
                "from a backup, or start another run with "
                + shlex.quote(f"offline.from_run={self.path}")
            )
        return Journal.open(self.journal)

    def open_log(self) -> Transitions:
        """Everything else in the run was made from it, so it must be the one that it began with."""
        log = open_log(self.log)
        if self.read_spaces().get("digest", digest := stored_digest(self.log)) != digest:
            raise UserError(f"{self.log} is not the log that this run was trained on. Restore it.")
        return log

    def history(self) -> PolicyHistory:
        if not self.history_file.exists():
            return PolicyHistory(OFFLINE, [_FIRST_VERSION.copy()])
        content = read_json(self.history_file, FORMAT)
        later = content.get("earlier", []), content.get("updates", [])
        return PolicyHistory(content["current"], content["versions"], *later)

    def write_history(self, history: PolicyHistory) -> None:
        write_json(self.history_file, {"format": FORMAT, **vars(history)})

    def setting(self, key: str, absent: Any = None) -> Any:
        """One of the config's, read without the wait for Hydra."""
        try:
            value = _parsed(self.config.read_bytes())
            for name in key.split("."):
                value = value.get(name, absent)
        except (yaml.YAMLError, AttributeError) as error:
            raise UserError(f"{self.config} is damaged: cannot read {key}.") from error
        return value

    def budget(self) -> int:
        if type(budget := self.setting("online.queries")) is not int:
            raise UserError(f"{self.config} is damaged: cannot read online.queries.")
        return budget

    def read_spaces(self) -> dict[str, Any]:
        return read_json(self.spaces, FORMAT)

    def read_results(self) -> dict[str, Any]:
        return read_json(self.results, FORMAT) if self.results.exists() else {}

    def write_results(self, results: dict[str, Any]) -> None:
        write_json(self.results, results | {"format": FORMAT})
