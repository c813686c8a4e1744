"""Mixed precision: products in bfloat16, and weights, outputs and losses in float32."""

import torch


def has_bf16(device: torch.device) -> bool:
    """In hardware. Elsewhere torch emulates it, more slowly than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def mixed_precision(device: torch.device, enabled: bool) -> torch.autocast:
    # A cached cast would outlive the optimizer's step that changes its weight.
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)
