"""Spending queries and scoring the result in one process, for studies that alter the learner."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from pgo2_lightning.evaluation.rollouts import roll_out
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.base import Learner
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.pictures import as_entry
from pgo2_lightning.runs.config import Config
from pgo2_lightning.seeding import environment_seed
from pgo2_lightning.tasks.task import Task


def score(task: Task, config: Config, policy: Policy) -> float:
    starts = task.starts()["unseen"]
    episodes = roll_out(policy.act, task.make_env, starts, config.evaluation.max_steps)
    reference = task.reference(starts)
    assert reference is not None
    return round(reference.score(float(np.mean([each.total() for each in episodes]))), 1)


def spend(
    learner: Learner,
    env: gym.Env,
    choose: Callable[[np.ndarray], Any],
    budgets: Sequence[int],
    offline: Policy,
) -> dict[int, Policy]:
    """The policy that a run would end with at each budget. Resets are seeded as a run's are."""
    observation, policies = None, {}
    for number in range(1, max(budgets) + 1):
        if observation is None or learner.prefers_reset(observation):
            seed = environment_seed(learner.seed, "reset", number - 1)
            observation = np.array(env.reset(seed=seed)[0])
        action = choose(observation)
        after, reward, terminated, truncated, _ = env.step(action)
        step = as_entry(observation), np.asarray(action).tolist(), float(reward), as_entry(after)
        learner.record(Query(number, *step, bool(terminated), bool(truncated)))
        learner.learn()
        observation = None if terminated or truncated else np.array(after)
        if number in budgets:
            policy, verdict = learner.finalise()
            policies[number] = policy if verdict.accepted else offline
    return policies
