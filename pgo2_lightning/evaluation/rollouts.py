"""Running a policy in an environment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress

import gymnasium as gym
import numpy as np

from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.tasks.task import Start, Task

Act = Callable[[np.ndarray], np.ndarray]
_AT_ONCE = 64


@dataclass
class Episode:
    observations: list[np.ndarray]  # one more than the rewards, if `whole`
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    whole: bool = True  # if not, only the first and the latest observation are kept

    def total(self, gamma: float = 1.0) -> float:
        return float(np.dot(self.rewards, gamma ** np.arange(len(self.rewards))))


def chosen_starts(task: Task, most: int | None) -> dict[str, list[Start]]:
    """At most that many of each set, evenly spaced through it."""
    return {
        name: [starts[place * len(starts) // count] for place in range(count)]
        for name, starts in task.starts().items()
        for count in [min(most or len(starts), len(starts))]
    }


def roll_out(
    actor: Policy | Act, make_env: Callable[[], gym.Env], starts: Sequence[Start], max_steps: int
) -> list[Episode]:
    """One episode a start. They run side by side, so that each step is one batched solve."""
    envs = [make_env() for _ in starts[:_AT_ONCE]]
    episodes = []
    for first in range(0, len(starts), _AT_ONCE):
        running = [
            (env, Episode([env.reset(seed=start.seed, options=start.options)[0]]))
            for env, start in zip(envs, starts[first:], strict=False)
        ]
        episodes += [episode for _, episode in running]
        for episode in episodes[1:]:  # a film of each would take gigabytes
            episode.whole = np.ndim(episode.observations[0]) < 2
        controller = actor.controller() if isinstance(actor, Policy) else None
        act = actor if controller is None else controller.step
        for _ in range(max_steps):
            actions = act(np.stack([episode.observations[-1] for _, episode in running]))
            going = [_step(*pair, action) for pair, action in zip(running, actions, strict=True)]
            running = list(compress(running, going))
            if controller is not None:
                controller.keep(going)
            if not running:
                break
    for env in envs:
        env.close()
    return episodes


def _step(env: gym.Env, episode: Episode, action: np.ndarray) -> bool:
    observation, reward, terminated, truncated, _ = env.step(action)
    if not episode.whole:
        del episode.observations[1:]
    episode.observations.append(observation)
    episode.rewards.append(float(reward))
    episode.terminated = bool(terminated)
    return not (terminated or truncated)
