"""A run's own exact copy of its log."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pgo2_lightning.data.codebook import Codebook
from pgo2_lightning.data.frames import FrameStacks
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError
from pgo2_lightning.files import check_format, replacing

_FORMAT = 1
_ARRAYS = ("observations", "actions", "rewards", "next_observations", "terminated", "truncated")
_TEXTS = ("observation_names", "action_names", "notes")
_OPTIONAL = ("source_rows", "times")
_STACKED = ("observations", "next_observations")


def _arrays(log: Transitions) -> dict[str, Any]:
    """Frames are kept once, and each stack as its places among them."""
    arrays = {key: getattr(log, key) for key in _ARRAYS}
    if isinstance(stacks := arrays["observations"], FrameStacks):
        arrays |= {key: arrays[key].places for key in _STACKED} | {"frames": stacks.frames}
    return arrays


def log_digest(log: Transitions) -> str:
    """Equal for two logs of the same transitions, wherever they came from."""
    digest = hashlib.sha256()
    for array in _arrays(log).values():
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def save_log(log: Transitions, path: Path) -> None:
    header = {"format": _FORMAT, "source": log.source, "digest": log_digest(log)}
    header |= {key: getattr(log, key) for key in _TEXTS}
    header["codebook"] = log.codebook.to_dict()
    arrays = _arrays(log)
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), dtype=np.uint8)
    arrays |= {key: array for key in _OPTIONAL if (array := getattr(log, key)) is not None}
    with replacing(Path(path)) as draft, draft.open("wb") as file:
        (np.savez_compressed if "frames" in arrays else np.savez)(file, **arrays)


def open_log(path: Path) -> Transitions:
    with _opened(path) as (header, archive):
        fields: dict[str, Any] = {key: archive[key] for key in _ARRAYS}
        if (frames := archive.get("frames")) is not None:
            fields |= {key: FrameStacks(frames, fields[key]) for key in _STACKED}
        fields |= {key: tuple(header[key]) for key in _TEXTS}
        fields |= {key: archive.get(key) for key in _OPTIONAL}
        codebook = Codebook.from_dict(header.get("codebook"))
        return Transitions(**fields, source=header["source"], codebook=codebook)


def stored_digest(path: Path) -> str:
    with _opened(path) as (header, _):
        return header.get("digest") or log_digest(open_log(path))


@contextmanager
def _opened(path: Path) -> Iterator[tuple[dict[str, Any], Any]]:
    try:
        with Path(path).open("rb") as file, np.load(file, allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes()) if "header" in archive else None
            check_format(path, header, _FORMAT)
            assert header is not None
            yield header, archive
    except UserError:
        raise
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is damaged or cut short.") from error
