"""Whether a log's files have changed."""

import hashlib
from pathlib import Path

from pgo2_lightning.data.catalogue import expand


def files_digest(name: str) -> str | None:
    """Of all that `data.path` names. None where it names no file, as a Minari id does."""
    found = {file for path in map(Path, expand(name)) for file in [path, *path.rglob("*")]}
    digests = []
    for path in found:
        if path.is_file() and not path.name.startswith((".", "~$")):
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest() if digests else None
