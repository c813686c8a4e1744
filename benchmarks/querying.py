"""Spending queries and scoring the result in one process, for studies that alter the learner."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import gymnasium as gym
import numpy as np

from pgo2_lightning.evaluation.rollouts import roll_out
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.base import Learner
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.pictures import as_entry
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.folder import OFFLINE, RunFolder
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
    reset_seed: Callable[[int], int],
) -> Iterator[int]:
    """Each query's number, from 1, once the learner has learned from it."""
    observation = None
    for number in count(1):
        if observation is None or learner.prefers_reset(observation):
            observation = np.array(env.reset(seed=reset_seed(number))[0])
        action = choose(observation)
        after, reward, terminated, truncated, _ = env.step(action)
        step = as_entry(observation), np.asarray(action).tolist(), float(reward), as_entry(after)
        learner.record(Query(number, *step, bool(terminated), bool(truncated)))
        learner.learn()
        observation = None if terminated or truncated else np.array(after)
        yield number


def adapted(learner: Learner, folder: RunFolder) -> Policy:
    policy, verdict = learner.finalise()
    return policy if verdict.accepted else Policy.load(folder.policy(OFFLINE))
