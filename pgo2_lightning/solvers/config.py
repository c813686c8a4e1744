from dataclasses import dataclass


@dataclass
class SolverConfig:
    """How max Q and equation 3 are solved on a box. Discrete actions are enumerated."""

    method: str = "gradient"  # gradient or newton, for targets and anchors
    train_iterations: int = 5  # for each bootstrap target
    iterations: int = 20  # for each action of a policy, each anchor, each start of equation 3
    tolerance: float = 1e-6  # an anchor's solve stops once every row's gap is below this
