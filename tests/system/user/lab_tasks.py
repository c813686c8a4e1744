"""A user's tasks: small problems in which the best action pays only later.

`task.shift=skilled` makes the log a noisy expert's; otherwise it is uniformly random.
"""

import gymnasium as gym
import numpy as np

from pgo2_lightning.data.frames import FrameStacks
from pgo2_lightning.data.spaces import BoxActions, DiscreteActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.evaluation.rollouts import roll_out
from pgo2_lightning.tasks.task import Reference, Start, Task

ENDS = 4
FRAMES = (
    np.kron(np.eye(ENDS + 1), np.full((4, 4), 200))[None]
    * np.kron(np.eye(ENDS + 1), np.ones(4))[:, None]
)
FRAMES = (FRAMES + 20).astype(np.uint8)  # one bright square on the diagonal for each place


class ChainEnv(gym.Env):
    """Either end stops the episode. The left pays 0.2, and the right 1."""

    action_space = gym.spaces.Discrete(3, start=-1)
    observation_space = gym.spaces.Box(0, ENDS, (1,))

    def observe(self):
        return np.array([self.place], np.float32)

    def reset(self, *, seed=None, options=None):
        self.place = 1 + seed % (ENDS - 1)
        return self.observe(), {}

    def step(self, action):
        self.place += int(action)
        reward = {0: 0.2, ENDS: 1.0}.get(self.place, 0.0)
        return self.observe(), reward, reward > 0, False, {}

    def best(self):
        return 1

    def random(self, rng):
        return int(rng.integers(-1, 2))


class PicturesEnv(ChainEnv):
    observation_space = gym.spaces.Box(0, 255, (1, *FRAMES.shape[1:]), np.uint8)

    def observe(self):
        return FRAMES[self.place][None]


class DialEnv(gym.Env):
    """The first action moves a reading that should be 100, and shows in the next reward."""

    action_space = gym.spaces.Box(np.float32([10, -1]), np.float32([30, 0.1]))
    observation_space = gym.spaces.Box(70, 130, (1,))

    def reset(self, *, seed=None, options=None):
        self.reading = 100 + 20 * (-1) ** seed * (0.5 + seed % 3 / 4)
        return np.array([self.reading], np.float32), {}

    def step(self, action):
        reward = -abs(self.reading - 100)
        self.reading = float(np.clip(self.reading + 2 * (action[0] - 20), 70, 130))
        return np.array([self.reading], np.float32), reward, False, False, {}

    def best(self):
        return np.array([np.clip(20 + (100 - self.reading) / 2, 10, 30), 0])

    def random(self, rng):
        return rng.uniform([10, -1], [30, 0.1])


class Chain(Task):
    space, env = DiscreteActions(3, -1), ChainEnv

    def make_env(self):
        return gym.wrappers.TimeLimit(self.env(), 8)

    def starts(self):
        return {"all": [Start(seed) for seed in range(6)]}

    def controllers(self):
        return {"expert": lambda env, observation, rng: env.unwrapped.best()}

    def play(self, episodes, skill):
        rng, env, rows = np.random.default_rng(0), self.make_env(), []
        for episode in range(episodes):
            (observation, _), ended = env.reset(seed=episode), False
            while not ended:
                system = env.unwrapped
                action = system.best() if rng.random() < skill else system.random(rng)
                after, reward, terminated, truncated, _ = env.step(action)
                rows.append((observation, action, reward, after, terminated, truncated))
                observation, ended = after, terminated or truncated
        columns = [np.array(column) for column in zip(*rows, strict=True)]
        return [c.astype(np.float32) if c.dtype == np.float64 else c for c in columns]

    def reference(self, starts):
        return Reference(*(float(self.play(60, skill)[2].sum()) / 60 for skill in (0, 1)))

    def make_log(self):
        return Transitions(*self.play(400, 0.9 if self.config.shift == "skilled" else 0))

    def score(self, act):
        episodes = roll_out(act, self.make_env, self.starts()["all"], 100)
        return self.reference([]).score(np.mean([episode.total() for episode in episodes]))


class Pictures(Chain):
    env = PicturesEnv

    def make_log(self):
        columns = self.play(400, 0.9 if self.config.shift == "skilled" else 0)
        for part in (0, 3):
            places = columns[part][:, 0].diagonal(0, 1, 2).argmax(1) // 4
            columns[part] = FrameStacks(FRAMES, places[:, None])
        return Transitions(*columns)


class Dial(Chain):
    space, env = BoxActions((10, -1), (30, 0.1)), DialEnv


def always_left(observation):
    return -1
