from dataclasses import dataclass


@dataclass
class EvaluationConfig:
    """Rollouts that measure the policy. They teach it nothing and spend no queries."""

    episodes: int = 50  # for task=custom; 0 for none, as when the environment is real hardware
    first_seed: int = 1000  # episode i resets with seed first_seed + i
    max_starts: int | None = None  # use only this many of each set of starts; null for all
    max_steps: int = 10_000  # cuts off an episode that has no time limit of its own
    every: int = 2000  # offline updates between evaluations; 0 for the ends of the phases only
