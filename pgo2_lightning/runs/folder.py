"""The run folder: where each thing is kept, who may write, and which policy is current."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from pgo2_lightning.errors import UserError, unknown_name
from pgo2_lightning.files import read_json, write_json

FORMAT = 1
OFFLINE = "offline"
_FIRST_VERSION = {"name": OFFLINE, "queries": 0, "corrections": 0, "steps": 0, "reason": ""}
_SILENT_WAIT = 5.0  # seconds


@dataclass(frozen=True)
class PolicyHistory:
    """Every policy that the run has had, oldest first. None is ever overwritten."""

    current: str
    versions: list[dict[str, Any]]  # each with its name, queries and the verdict's reason
    earlier: list[str] = field(default_factory=list)  # what a rollback returns to, last first

    def version(self, name: str) -> dict[str, Any]:
        known = {version["name"]: version for version in self.versions}
        if name not in known:
            raise unknown_name("policy", name, known)
        return known[name]

    def switched(self, name: str) -> "PolicyHistory":
        """With that policy current. Returning to an earlier one undoes the steps since."""
        trail = [*self.earlier, self.current]
        earlier = trail[: trail.index(name)] if name in trail else trail
        return PolicyHistory(name, self.versions, earlier)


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
        self._history = self.path / "policies" / "history.json"

    @classmethod
    def trained(cls, path: str | PathLike[str]) -> "RunFolder":
        """A folder whose offline phase has finished."""
        folder = cls(path)
        if not folder.config.is_file():
            raise UserError(f"{path} is not a run folder: it has no config.yaml.")
        if not folder.policy(OFFLINE).exists():
            raise UserError(
                f"{path} has not finished its offline training. "
                f"Finish it with: pgo2 train run.dir={path} resume=true"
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
        for pattern in (*patterns, "checkpoints/.draft-*", "policies/.draft-*"):
            for draft in self.path.glob(pattern):
                draft.unlink(missing_ok=True)

    def is_unused(self) -> bool:
        ours = (".lock", ".draft-")
        return not self.path.exists() or all(p.name.startswith(ours) for p in self.path.iterdir())

    def policy(self, name: str | None = None) -> Path:
        """A policy's file; by default the current one's."""
        return self.path / "policies" / f"{name or self.history().current}.pt"

    def history(self) -> PolicyHistory:
        if not self._history.exists():
            return PolicyHistory(OFFLINE, [_FIRST_VERSION.copy()])
        content = read_json(self._history, FORMAT)
        return PolicyHistory(content["current"], content["versions"], content.get("earlier", []))

    def write_history(self, history: PolicyHistory) -> None:
        write_json(self._history, {"format": FORMAT, **vars(history)})

    def budget(self) -> int:
        """`online.queries`, read without the wait for Hydra."""
        try:
            return int(yaml.safe_load(self.config.read_bytes())["online"]["queries"])
        except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{self.config} is damaged: cannot read online.queries.") from error

    def read_spaces(self) -> dict[str, Any]:
        return read_json(self.spaces, FORMAT)

    def read_results(self) -> dict[str, Any]:
        return read_json(self.results, FORMAT) if self.results.exists() else {}

    def write_results(self, results: dict[str, Any]) -> None:
        write_json(self.results, results | {"format": FORMAT})
