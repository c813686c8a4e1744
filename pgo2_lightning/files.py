"""Writing a file so that a crash or a full disk leaves the old one whole."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pgo2_lightning.errors import UserError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a sibling path to write; on success it is flushed to disk and takes `path`'s place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A rename is atomic only within one file system, so the draft lies beside its target.
    draft = path.with_name(f".draft-{os.getpid()}-{path.name}")
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
        if os.name == "posix":
            _flush(path.parent)
    except OSError as error:
        if error.errno is None:
            raise OSError(f"{path}: {error}") from error
        if error.filename in (None, str(draft)):  # a failed write or flush knows no name
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        draft.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_json(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    """Read one of our own JSON files, all of which carry a format version."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from error
    check_format(path, content, newest_format)
    return content


def check_format(path: Path, content: Any, newest_format: int) -> None:
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise UserError(f"{path} was not written by pgo2-lightning: it has no format version.")
    if content["format"] > newest_format:
        raise UserError(
            f"{path} has format {content['format']}, and this release reads up to "
            f"{newest_format}. Upgrade pgo2-lightning."
        )


def share(source: Path, target: Path) -> None:
    """A copy that takes no room where it can. No file of a run is ever changed in place."""
    with replacing(target) as draft:
        try:
            draft.hardlink_to(source)
        except OSError:  # on another file system
            shutil.copyfile(source, draft)
