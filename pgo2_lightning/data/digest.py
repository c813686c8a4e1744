"""Whether a log's files have changed."""

import glob
import hashlib
from pathlib import Path


def files_digest(name: str) -> str | None:
    """Of all that `data.path` names. None where it names no file, as a Minari id does."""
    listed = name[1:-1].split(",") if name[0] + name[-1] == "[]" else []
    found = set[Path]()
    for piece in [name, *(piece.strip(" '\"") for piece in listed)]:
        path = Path(piece).expanduser()
        matches = [path] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
        found |= {file for match in map(Path, matches) for file in [match, *match.rglob("*")]}
    digests = []
    for path in found:
        if path.is_file() and not path.name.startswith((".", "~$")):
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest() if digests else None
