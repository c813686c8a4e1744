from dataclasses import dataclass


@dataclass
class MetricConfig:
    """Training of the pseudometric (equation 2), in both phases."""

    gamma: float | None = 0.9  # its discount; null means algo.gamma
    lr: float = 1e-3  # Adam's learning rate for Φ, Ψ and the shared part, offline
    updates: int = 2  # gradient steps each time it trains
    batch_size: int = 64  # rows a step; B rows give B² pairs
    sampled_actions: int = 4  # n, on a box; discrete actions are enumerated
