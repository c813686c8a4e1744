from dataclasses import dataclass, field
from typing import Any


@dataclass
class AlgoConfig:
    """What the offline learner does. `algo=NAME` sets the name and applies its preset."""

    name: str = "pgo2"  # one of the methods in algorithms.md, or your module.Class
    preset: str = "default"  # or published: the authors' own sizes and rates
    gamma: float = 0.99  # the discount
    target_period: int = 10  # T₀: steps between target copies, and between metric updates
    backup: str = "auto"  # max, in_sample, tabular, or auto: chosen from the log's coverage
    wide_coverage: float = 0.5  # below this, auto picks in_sample
    expectile: float = 0.7  # of the in-sample backup
    pull: float | None = None  # toward the prior; 0 for none; null: (1 − coverage) / coverage
    prior_sharpness: float = 1.0  # times coverage: of the prior's advantage weights; 0 clones
    soft_backup: bool = True  # discrete actions, max backup: the pull also softens the maximum
    shared_lr_share: float = 0.05  # Q's updates move the shared part at this share of offline.lr
    reward_scale: float | None = None  # baselines: on every reward; null: 1 / its root mean square
    critics: int = 2  # baselines: how many Q networks
    tau: float = 0.005  # baselines: how far a target moves toward its network in an update
    actor_lr: float = 3e-4  # baselines: Adam's learning rate for an actor
    exploration: float = 0.1  # baselines that sample no policy: a query's noise, or its ε
    expert: str | None = None  # dagger: your module.function, from an observation to an action
    options: dict[str, Any] = field(default_factory=dict)  # for your own class to read


@dataclass
class OfflineConfig:
    """How long and how fast the offline phase trains."""

    steps: int = 3000  # updates of Q
    batch_size: int = 256  # on each rank
    lr: float = 2e-3  # Adam's learning rate for Q and the prior, or for cloning
    cosine_decay: bool = True  # of every learning rate, to zero
    from_run: str | None = None  # skip this phase, and take that run's offline policy
