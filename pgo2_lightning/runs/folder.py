"""The run folder: where each thing is kept, who may write, and which policy is current."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pgo2_lightning.errors import UserError
from pgo2_lightning.files import read_json, write_json

FORMAT = 1
OFFLINE = "offline"


@dataclass(frozen=True)
class PolicyHistory:
    """Every policy that the run has had, oldest first. None is ever overwritten."""

    current: str
    versions: list[dict[str, Any]]  # each with its name, queries and the verdict's reason


class RunFolder:
    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self.config = self.path / "config.yaml"
        self.log = self.path / "log.npz"
        self.spaces = self.path / "spaces.json"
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
        try:
            lock.acquire(timeout=wait)
        except Timeout as error:
            raise UserError(f"Another command is still working on {self.path}.") from error
        try:
            yield
        finally:
            lock.release()

    def is_unused(self) -> bool:
        ours = (".lock", ".draft-")
        return not self.path.exists() or all(p.name.startswith(ours) for p in self.path.iterdir())

    def policy(self, name: str | None = None) -> Path:
        """A policy's file; by default the current one's."""
        return self.path / "policies" / f"{name or self.history().current}.pt"

    def history(self) -> PolicyHistory:
        if not self._history.exists():
            return PolicyHistory(OFFLINE, [{"name": OFFLINE, "queries": 0, "reason": ""}])
        content = read_json(self._history, FORMAT)
        return PolicyHistory(content["current"], content["versions"])

    def write_history(self, history: PolicyHistory) -> None:
        write_json(self._history, {"format": FORMAT, **vars(history)})

    def read_results(self) -> dict[str, Any]:
        return read_json(self.results, FORMAT) if self.results.exists() else {}

    def write_results(self, results: dict[str, Any]) -> None:
        write_json(self.results, results | {"format": FORMAT})
