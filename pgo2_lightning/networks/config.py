from dataclasses import dataclass, field
from typing import Any


@dataclass
class ModelConfig:
    """Shapes of the networks."""

    width: int = 128  # of the state paths of Q's own part and of the prior; of a baseline's layers
    depth: int = 2  # a baseline's hidden layers
    metric_width: int = 64  # of the state paths of the shared part, Φ's own part and Ψ
    convex_width: int = 32  # of the layers that the action passes through
    convex_depth: int = 2  # how many such layers
    embedding_size: int = 16  # K, the outputs of Φ and of Ψ
    fourier_features: int | None = None  # on Q's own path; null: 32 for the tabular backup, else 0
    fourier_scale: float = 12.0  # the highest of them, in radians per standard deviation
    shared: bool = True  # Q reads the same bundle as Φ; false gives it one of its own
    centred: bool = True  # on a box, Q's own part reads the action's offset from the prior's
    dueling: bool = True  # under the in-sample backup, Q is a state value plus an advantage
    conv_channels: list[int] = field(default_factory=lambda: [16, 32])  # on images; 1 to 3 layers
    conv_features: int = 256  # what the convolutions hand on
    encoder: Any = None  # your nn.Module, from a batch of standardised states to feature rows
    history: Any = 0  # earlier steps that the policy reads; auto: as many as the dynamics model
