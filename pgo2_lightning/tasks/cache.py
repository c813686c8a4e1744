"""Generated logs and measured references, kept on disk so that each is made once."""

import hashlib
import json
import os
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from pgo2_lightning.files import replacing
from pgo2_lightning.tasks.task import Reference

Arrays = dict[str, np.ndarray]


def cache_folder() -> Path:
    return Path(os.environ.get("PGO2_CACHE") or "~/.cache/pgo2-lightning").expanduser()


def cached(name: str, recipe: Mapping[str, Any], make: Callable[[], Arrays]) -> Arrays:
    """What `make` returns. `recipe` holds every setting that it depends on, and names the file."""
    digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:12]
    path = cache_folder() / f"{name}-{digest}.npz"
    path.parent.mkdir(parents=True, exist_ok=True)
    # The other ranks, and a benchmark's other workers, wait for the first to finish.
    with FileLock(path.with_suffix(".lock")):
        absent_or_damaged = FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile
        with suppress(*absent_or_damaged), path.open("rb") as file, np.load(file) as archive:
            return dict(archive)
        arrays = make()
        with replacing(path) as draft, draft.open("wb") as output:
            np.savez_compressed(output, allow_pickle=False, **arrays)
        return arrays


def cached_reference(
    name: str, recipe: Mapping[str, Any], measure: Callable[..., Reference], starts: list[tuple]
) -> Reference:
    """The mean of `measure` over the starts. It takes seconds, and every run of a seed needs it."""

    def make() -> Arrays:
        return {"means": np.mean([measure(*start) for start in starts], axis=0)}

    found = cached(f"{name}-reference", {**recipe, "starts": repr(starts)}, make)
    return Reference(*found["means"].tolist())
