"""Random streams named by what they are for, so that no result depends on what ran before it."""

from hashlib import blake2b

import torch


def derive_seed(seed: int, *purpose: str | int) -> int:
    digest = blake2b(repr((seed, *purpose)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def stream(seed: int, *purpose: str | int) -> torch.Generator:
    """A CPU generator: the same draws on every device."""
    return torch.Generator().manual_seed(derive_seed(seed, *purpose))
