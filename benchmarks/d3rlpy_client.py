"""Asking d3rlpy, which pins an older gymnasium and so lives in the Python of D3RLPY_PYTHON."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pgo2_lightning import load_transitions


@cache
def _server() -> Any:
    command = [os.environ["D3RLPY_PYTHON"], str(Path(__file__).with_name("d3rlpy_side.py"))]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def ask_d3rlpy(**request: Any) -> dict[str, Any]:
    print(json.dumps(request), file=_server().stdin, flush=True)
    return json.loads(_server().stdout.readline())


@cache
def handed_over(path: Path, work: Path) -> dict[str, Any]:
    """The rows that we read from a log, saved for d3rlpy, and our scale for its rewards."""
    log, saved = load_transitions(path), work / f"{path.stem}-{os.getpid()}.npz"
    arrays = {name: part for name, part in vars(log).items() if isinstance(part, np.ndarray)}
    np.savez(saved, allow_pickle=False, **arrays)
    scale = float(np.square(log.rewards, dtype=float).mean() ** -0.5)
    return {"log": str(saved), "reward_scale": scale}
