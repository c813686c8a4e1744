"""What every deep method reads its states through."""

from collections.abc import Sequence

import torch
from torch import nn

from pgo2_lightning.errors import UserError
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.plugins import load_plugin

_WINDOWS = ((8, 4), (4, 2), (3, 1))  # DQN's kernels and strides


def is_image(state_shape: Sequence[int]) -> bool:
    return len(state_shape) == 3


def make_encoder(state_shape: tuple[int, ...], config: ModelConfig) -> tuple[nn.Module, int]:
    """The user's encoder, convolutions for images, or else none; and its number of features."""
    encoder: nn.Module = nn.Flatten()
    if config.encoder is not None:
        encoder = load_plugin("model.encoder", config.encoder, nn.Module)(state_shape)
    elif is_image(state_shape):
        encoder = _convolutions(state_shape, config)
    return encoder, _features(encoder, state_shape)


def _convolutions(state_shape: tuple[int, ...], config: ModelConfig) -> nn.Sequential:
    channels = [state_shape[0], *config.conv_channels]
    if not 1 < len(channels) <= len(_WINDOWS) + 1 or min(channels) < 1:
        raise UserError(f"model.conv_channels takes 1 to {len(_WINDOWS)} positive numbers.")
    layers = nn.Sequential()
    for inputs, outputs, window in zip(channels, channels[1:], _WINDOWS, strict=False):
        layers.extend([nn.Conv2d(inputs, outputs, *window), nn.ReLU()])
    layers.append(nn.Flatten())
    size = config.conv_features
    layers.extend([nn.Linear(_features(layers, state_shape), size), nn.LayerNorm(size), nn.ReLU()])
    return layers


@torch.no_grad()
def _features(encoder: nn.Module, state_shape: tuple[int, ...]) -> int:
    return int(encoder(torch.zeros(2, *state_shape)).shape[1])
