"""Random streams named by what they are for, so that no result depends on what ran before it."""

import random
from hashlib import blake2b
from typing import Any

import numpy as np
import torch


def derive_seed(seed: int, *purpose: str | int) -> int:
    digest = blake2b(repr((seed, *purpose)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def environment_seed(seed: int, *purpose: str | int) -> int:
    """Small enough for NumPy's global generator, and for any environment's reset."""
    return derive_seed(seed, *purpose) % 2**31


def seed_globals(seed: int) -> int:
    """For an environment that draws from `random`, `np.random` or torch."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.manual_seed(seed)
    return seed


def stream(seed: int, *purpose: str | int) -> torch.Generator:
    """A CPU generator: the same draws on every device."""
    return torch.Generator().manual_seed(derive_seed(seed, *purpose))


class Noise:
    """Draws from one stream, put on a device."""

    def __init__(self, generator: torch.Generator, device: torch.device) -> None:
        self.generator, self.device = generator, device
        self._source: dict[str, Any] = {"generator": generator, "device": generator.device}

    def normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, **self._source).to(self.device)

    def uniform(self, *shape: int) -> torch.Tensor:
        """From 0 to 1."""
        return torch.rand(shape, **self._source).to(self.device)

    def integers(self, below: int, *shape: int) -> torch.Tensor:
        return torch.randint(below, shape, **self._source).to(self.device)
