"""Files of tensors and plain values: written atomically, read without unpickling code."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from pgo2_lightning.errors import UserError
from pgo2_lightning.files import check_format, replacing


def write_tensors(path: Path, content: dict[str, Any]) -> None:
    # Through a Python file, a full disk is an OSError rather than torch's RuntimeError.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with replacing(path) as draft:
        draft.write_bytes(buffer.getvalue())


def read_tensors(path: Path, newest_format: int) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise UserError(f"{path} is damaged, or holds more than weights.") from error
    check_format(path, content, newest_format)
    return content
