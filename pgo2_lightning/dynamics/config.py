from dataclasses import dataclass


@dataclass
class DynamicsConfig:
    """pgo2's model of the system, and the training of the offline policy inside it."""

    members: int = 5  # of the ensemble
    width: int = 96  # of each member's two hidden layers
    history: int | None = None  # earlier steps that it reads; null: as many as held-out rows need
    steps: int | None = None  # updates of the ensemble; null: offline.steps, up to 3,000
    policy_steps: int | None = None  # updates of the offline policy in it; null: a fifth of those
    horizon: int = 16  # model steps in one update of a policy, offline and online
