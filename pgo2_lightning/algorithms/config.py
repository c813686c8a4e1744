from dataclasses import dataclass


@dataclass
class AlgoConfig:
    """What the offline learner does. `algo=NAME` sets the name and applies its preset."""

    name: str = "pgo2"  # pgo2 or pgo2_paper
    gamma: float = 0.99  # the discount
    target_period: int = 10  # T₀: steps between target copies, and between metric updates
    backup: str = "auto"  # max, in_sample, tabular, or auto: chosen from the log's coverage
    wide_coverage: float = 0.5  # below this, auto picks in_sample
    expectile: float = 0.7  # of the in-sample backup
    pull: float | None = None  # toward the prior; 0 for none; null: (1 − coverage) / coverage
    prior_sharpness: float = 1.0  # times coverage: of the prior's advantage weights; 0 clones
    soft_backup: bool = True  # discrete actions, max backup: the pull also softens the maximum
    shared_lr_share: float = 0.05  # Q's updates move the shared part at this share of offline.lr


@dataclass
class OfflineConfig:
    """How long and how fast the offline phase trains."""

    steps: int = 3000  # updates of Q
    batch_size: int = 256  # on each rank
    lr: float = 2e-3  # Adam's learning rate for Q and the prior
    cosine_decay: bool = True  # of every learning rate, to zero
    from_run: str | None = None  # skip this phase, and take that run's offline policy
