"""A run's own exact copy of its log."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError
from pgo2_lightning.files import check_format, replacing

_FORMAT = 1
_ARRAYS = ("observations", "actions", "rewards", "next_observations", "terminated", "truncated")
_TEXTS = ("observation_names", "action_names", "notes")


def save_log(log: Transitions, path: Path) -> None:
    header = {"format": _FORMAT, "source": log.source, **{key: getattr(log, key) for key in _TEXTS}}
    arrays = {key: getattr(log, key) for key in _ARRAYS}
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), dtype=np.uint8)
    if log.source_rows is not None:
        arrays["source_rows"] = log.source_rows
    with replacing(Path(path)) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def open_log(path: Path) -> Transitions:
    try:
        with Path(path).open("rb") as file, np.load(file, allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes()) if "header" in archive else None
            check_format(path, header, _FORMAT)
            assert header is not None
            fields: dict[str, Any] = {key: archive[key] for key in _ARRAYS}
            fields |= {key: tuple(header[key]) for key in _TEXTS}
            return Transitions(
                **fields, source=header["source"], source_rows=archive.get("source_rows")
            )
    except UserError:
        raise
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is damaged or cut short.") from error
