from pathlib import Path

import numpy as np
import pytest
import torch

from pgo2_lightning.data.spaces import DiscreteActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.datamodules.spec import Spec
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.runs.compose import compose, parse
from pgo2_lightning.runs.methods import make_algorithm
from pgo2_lightning.seeding import Noise, stream


@pytest.fixture
def build():
    """A method on a log, with no Trainer."""

    def algorithm(log, space, settings):
        return make_algorithm(
            compose(parse(settings.split())[0], Path("none")), Spec.of(log, space)
        )

    return algorithm


@pytest.fixture
def train():
    def run(algorithm, steps=None):
        noise = Noise(stream(0, "test"), torch.device("cpu"))
        for step in range(algorithm.steps if steps is None else steps):
            batch = algorithm.logged.sample(algorithm.given.offline.batch_size, noise.generator)
            algorithm.update(algorithm.scaled(batch), noise, step)
        return algorithm

    return run


@pytest.fixture
def ask():
    """Teach a method the rows of another log, as queries."""

    def run(algorithm, answers):
        asked = Batch.of(answers, algorithm.units)
        asked.rows.add_(len(algorithm.given.log))
        for count in range(1, len(asked) + 1):
            algorithm.learn_online(asked[:count], Noise(stream(count), torch.device("cpu")))

    return run


class MDP:
    """Random and small. The last successor ends the episode."""

    def __init__(self, seed, gamma, states=4, actions=3):
        self.rng, self.gamma, self.space = (
            np.random.default_rng(seed),
            gamma,
            DiscreteActions(actions),
        )
        self.moves = self.rng.dirichlet(np.ones(states + 1), (states, actions))
        self.rewards = self.rng.uniform(-1, 1, (states, actions))
        self.observations = self.rng.normal(size=(states + 1, 2)).astype(np.float32)

    def log(self, rows, noise=0.0, horizon=5):
        """A uniform policy's, in episodes that start in state 0."""
        steps, state, age = [], 0, 0
        actions, draws = self.rng.integers(self.space.count, size=rows), self.rng.random(rows)
        totals = self.moves.cumsum(-1)
        for action, draw in zip(actions.tolist(), draws.tolist(), strict=True):
            after, age = int(totals[state, action].searchsorted(draw)), age + 1
            ended = after == len(self.moves)
            steps.append((state, after, ended, not ended and age == horizon))
            state, age = (0, 0) if ended or age == horizon else (after, age)
        self.states, self.afters, terminated, truncated = map(np.array, zip(*steps, strict=True))
        truncated[-1] = not terminated[-1]
        rewards = self.rewards[self.states, actions] + self.rng.uniform(-noise, noise, rows)
        before, after = self.observations[self.states], self.observations[self.afters]
        return Transitions(
            before,
            actions,
            np.float32(rewards),
            after,
            terminated,
            truncated,
            ("x", "y"),
            ("move",),
        )

    def become(self, log):
        """Take the latest log's frequencies for the truth."""
        counts, rewards = np.zeros_like(self.moves), np.zeros_like(self.rewards)
        np.add.at(counts, (self.states, log.actions, self.afters), 1)
        np.add.at(rewards, (self.states, log.actions), log.rewards)
        self.moves, self.rewards = counts / counts.sum(-1, keepdims=True), rewards / counts.sum(-1)

    def q(self, policy):
        """Of a table of action probabilities, by one linear solve."""
        flows = (self.moves[..., :-1, None] * policy).reshape(policy.size, policy.size)
        matrix = np.eye(policy.size) - self.gamma * flows
        return np.linalg.solve(matrix, self.rewards.flatten()).reshape(policy.shape)

    def best_q(self):
        q = self.rewards
        for _ in range(20):
            q = self.q(np.eye(self.space.count)[q.argmax(1)])
        return q

    def q_of(self, algorithm):
        count = self.space.count
        states = algorithm.units.state(torch.tensor(self.observations[:-1]))
        actions = torch.eye(count).repeat(len(states), 1)
        with torch.no_grad():
            q = algorithm.q_values(states.repeat_interleave(count, 0), actions)
        return q.view(-1, count).numpy()


@pytest.fixture
def mdp():
    return MDP
