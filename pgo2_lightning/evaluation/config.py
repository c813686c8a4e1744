from dataclasses import dataclass

ASKED_EPISODES = 50  # where a command asks for rollouts, and the config gives no number


@dataclass
class EvaluationConfig:
    """Rollouts that measure the policy. They teach it nothing and spend no queries."""

    episodes: int = 0  # for task=custom, each in an environment of its own; only for a simulator
    first_seed: int = 1000  # episode i resets with seed first_seed + i
    max_starts: int | None = None  # use only this many of each set of starts; null for all
    max_steps: int = 10_000  # cuts off an episode that has no time limit of its own
    every: int = 2000  # offline updates between evaluations; 0 for the ends of the phases only
