"""Observations as a journal keeps them. As a list, one stack of frames would take 200 KB."""

import zlib
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Picture:
    """Reads like a uint8 array."""

    shape: list[int]
    pixels: str  # deflated, in base 64

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        flat = np.frombuffer(zlib.decompress(b64decode(self.pixels)), np.uint8)
        return flat.reshape(self.shape).astype(dtype or np.uint8)


def as_entry(observation: np.ndarray) -> list[Any] | Picture:
    if observation.dtype != np.uint8 or observation.ndim == 1:
        return observation.tolist()
    pixels = b64encode(zlib.compress(observation.tobytes())).decode()
    return Picture(list(observation.shape), pixels)
