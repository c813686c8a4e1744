"""The code that this user has agreed to run on this machine.

Trust is in a name together with its settings, since a harmless class may be told to load or write
any file. It is kept outside every run, so that no folder can bring its own.
"""

import hashlib
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from pprint import saferepr
from tempfile import mkdtemp
from typing import Any, NamedTuple

from pgo2_lightning.errors import Untrusted

_STORE = "PGO2_TRUST"
_vouched: set[str] = set()


class Code(NamedTuple):
    name: str
    settings: Mapping[str, Any] = {}

    def __str__(self) -> str:
        """Equal for equal settings in any order, and fit for a terminal."""
        return repr(self.name) + (f" with {saferepr(self.settings)}" if self.settings else "")


def store() -> Path:
    home = os.environ.get("XDG_CONFIG_HOME") or os.environ.get("APPDATA") or "~/.config"
    return Path(os.environ.get(_STORE) or Path(home, "pgo2-lightning", "trusted")).expanduser()


def vouch(codes: Iterable[Code]) -> None:
    """For what the user has named, and no run's file. Each is recorded when it is first used."""
    _vouched.update(map(str, codes))


def is_trusted(code: Code) -> bool:
    return str(code) in _vouched or os.path.isfile(_record(code))  # noqa: PTH113 (never raises)


def require(key: str, code: Code) -> None:
    """Call this before importing anything by name."""
    if not is_trusted(code):
        raise Untrusted(f"{key} names {code}")
    keep(code)


def keep(code: Code) -> None:
    """`grant`, where a home folder that cannot be written must not stop a run."""
    try:
        grant(code)
    except OSError as error:
        logging.getLogger(__name__).warning(
            "Trust will last for this command only: %s. Set %s to a folder of yours.", error, _STORE
        )
        os.environ[_STORE] = mkdtemp(prefix="pgo2-trust-")  # which the other ranks inherit
        grant(code)


def grant(code: Code) -> None:
    """One file each, so that no two processes need a lock. Its text is for the user alone."""
    if not (record := _record(code)).exists():
        record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        record.write_text(f"{code}\n", encoding="utf-8")
    _vouched.discard(str(code))


def _record(code: Code) -> Path:
    return store() / f"v1-{hashlib.sha256(str(code).encode()).hexdigest()}.txt"
