"""Small systems whose best actions are known, with policies trained on their logs."""

from types import SimpleNamespace

import numpy as np
import pytest
from lightning import Trainer

from pgo2_lightning import PGO2
from pgo2_lightning.data.spaces import BoxActions, DiscreteActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.datamodules.offline import OfflineDataModule
from pgo2_lightning.dynamics.config import DynamicsConfig
from pgo2_lightning.losses.config import MetricConfig
from pgo2_lightning.policies.limits import Limits
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.learner import OnlineLearner
from pgo2_lightning.queries.modelling import Modelling
from pgo2_lightning.solvers.config import SolverConfig

SMALL = {"width": 48, "metric_width": 24, "convex_width": 16, "embedding_size": 6}


def trained(log, space, steps, **settings):
    data, solver = OfflineDataModule(log, held_out=0, epoch_steps=None), SolverConfig(iterations=10)
    data.space, offline = space, {"steps": steps, "batch_size": 96, "lr": 5e-3}
    module = PGO2(
        data.spec, algo=settings, model=SMALL, solver=vars(solver), offline=offline, seed=0
    )
    policy = module.policy.limit(Limits())
    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    Trainer(max_epochs=1, accelerator="cpu", **quiet).fit(module, data)

    modelling = Modelling(log, policy, DynamicsConfig(width=48, policy_steps=0), 600, seed=0)

    def learner(**settings):
        config = OnlineConfig(**{"fit_steps": 250, "anchors": 500, "shortlist": 8} | settings)
        return OnlineLearner(policy, modelling, config, MetricConfig(), solver, 0)

    return SimpleNamespace(log=log, policy=policy, learner=learner, modelling=modelling)


def as_log(observations, actions, rewards, next_observations, terminated, truncated=None):
    return Transitions(
        np.array(observations, dtype=np.float32),
        actions,
        np.array(rewards, dtype=np.float32),
        np.array(next_observations, dtype=np.float32),
        np.array(terminated),
        ~np.array(terminated) if truncated is None else truncated,
    )


@pytest.fixture(scope="session")
def train():
    return lambda columns, space, **settings: trained(as_log(*columns), space, **settings)


@pytest.fixture(scope="session")
def valve():
    """One-step episodes. The best setting is 40 + (level − 500) / 4, plus any later shift."""

    def best(level, shift=0.0):
        return 40 + (level - 500) / 4 + shift

    def reward(rng, level, setting, shift=0.0):
        return -((setting - best(level, shift)) ** 2) + rng.normal(0, 5, np.shape(level))

    rng = np.random.default_rng(0)
    levels = rng.uniform(450, 550, (2000, 1))
    settings = (best(levels) + rng.normal(0, 5, levels.shape)).astype(np.float32)
    log = as_log(levels, settings, reward(rng, levels, settings)[:, 0], levels, [True] * 2000)
    system = trained(log, BoxActions((0.0,), (100.0,)), steps=400, gamma=0.9)

    def spend(learner, count, shift, levels=(450, 550)):
        rng = np.random.default_rng(1)
        for number in range(len(learner.queries) + 1, len(learner.queries) + count + 1):
            level = rng.uniform(*levels)
            action = learner.propose([level]).action
            earned = float(reward(rng, level, action[0], shift))
            learner.record(Query(number, [level], action, earned, [level], terminated=True))
            learner.learn()

    system.best, system.spend = best, spend
    return system


@pytest.fixture(scope="session")
def levers():
    """One state and levers that pay 0, 1 and 0, with noise of 0.7. A fourth is never pulled."""
    rng = np.random.default_rng(0)
    pulled, states = rng.integers(3, size=600), np.zeros((600, 1))
    log = as_log(states, pulled, (pulled == 1) + rng.normal(0, 0.7, 600), states, [True] * 600)
    return trained(log, DiscreteActions(4), steps=60, gamma=0.9)


@pytest.fixture(scope="session")
def room():
    """A 6 × 6 room, a step costs 1, and (0, 0) is the exit. The log stays out of one corner.

    . . . . . .
    . . . . . .
    . . . . . .
    . . . # # .
    . . . # u u
    . . . u u u
    """
    moves, walls = [(-1, 0), (0, 1), (1, 0), (0, -1)], {(3, 3), (3, 4), (4, 3)}
    unseen = [(4, 4), (4, 5), (5, 3), (5, 4), (5, 5)]

    def move(cell, action, closed=()):
        after = cell[0] + moves[action][0], cell[1] + moves[action][1]
        free = min(after) >= 0 and max(after) < 6 and after not in {*walls, *closed}
        return after if free else cell

    seen = [cell for cell in np.ndindex(6, 6) if cell not in {*walls, *unseen, (0, 0)}]
    rows = [(c, a, move(c, a)) for c in seen for a in range(4) if move(c, a) not in unseen] * 3
    cells, actions, afters = zip(*rows, strict=True)
    ended = [after == (0, 0) for after in afters]
    log = as_log(cells, np.array(actions), [-1.0] * len(rows), afters, ended)
    system = trained(log, DiscreteActions(4), steps=400, gamma=0.9)

    def spend(learner, count, start, closed=()):
        cell = start
        for number in range(1, count + 1):
            if cell == (0, 0) or learner.prefers_reset(cell):
                cell = start
            action = learner.propose(cell).action
            after = move(cell, action, closed)
            learner.record(Query(number, [*cell], action, -1.0, [*after], after == (0, 0)))
            learner.learn()
            cell = after

    def steps_out(policy, cell, closed=()):
        for steps in range(1, 20):
            cell = move(cell, int(policy.act(cell)), closed)
            if cell == (0, 0):
                return steps
        return None

    system.seen, system.unseen, system.spend, system.steps_out = seen, unseen, spend, steps_out
    return system
