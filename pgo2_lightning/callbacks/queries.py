"""Spending the query budget on an environment."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from lightning import Callback, LightningModule, Trainer, seed_everything

from pgo2_lightning import ranks
from pgo2_lightning.algorithms.online import QueryPhase
from pgo2_lightning.data.formula import RewardFormula
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError
from pgo2_lightning.queries.base import Learner, Proposal
from pgo2_lightning.queries.entries import Columns
from pgo2_lightning.queries.journal import Journal, Query
from pgo2_lightning.queries.limits import QueryLimits
from pgo2_lightning.queries.pictures import as_entry
from pgo2_lightning.queries.telling import reward_by
from pgo2_lightning.seeding import derive_seed, environment_seed
from pgo2_lightning.tasks.snapshots import restore_snapshot, take_snapshot
from pgo2_lightning.tasks.task import Controller, Task


class OnlineQueries(Callback):
    """Every rank helps to choose a query. Rank 0 alone acts, journals the result and shares it.

    A query already in the journal is read from there, and never asked again.
    """

    def __init__(
        self,
        task: Task,
        journal: Journal,
        restore_state: bool,
        expert: Controller | None = None,
        formula: RewardFormula | None = None,
        vet: Callable[[dict[str, Any]], None] = lambda values: None,
    ) -> None:
        """`vet` raises for an observation or a reward that cannot be believed."""
        self.formula, self.vet = formula, vet
        self.task = task
        self.journal = journal
        self.restore_state = restore_state
        self.expert = expert
        self._env: gym.Env | None = None
        self._observation: np.ndarray | None = None  # None when the next query needs a reset

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        assert isinstance(module, QueryPhase)
        learner = module.learner
        if batch.step < len(learner.queries):
            return
        observation = ranks.from_first(lambda: self._observe(learner))
        module.proposal = proposal = self._propose(learner, observation)

        def act() -> Query:
            assert self._env is not None
            number = len(self.journal.queries) + 1
            if proposal.safe is False:
                print(f"Query {number}: no action is predicted safe.", file=sys.stderr)
            label = self._label(learner, observation)
            _seed_globals(learner, "step")
            after, reward, terminated, truncated, _ = self._env.step(proposal.action)
            if not np.isfinite(np.append(after, float(reward))).all():
                self._fall_back(learner, proposal.action)
                raise UserError(
                    f"Query {number}: the environment answered action {proposal.action} "
                    f"with reward {reward} and observation {after}, which are not all finite."
                )
            query = Query(
                number=number,
                observation=as_entry(observation),
                action=proposal.action,
                reward=float(reward),
                next_observation=as_entry(after),
                terminated=bool(terminated),
                truncated=bool(truncated),
                anchor_row=proposal.anchor_row,
                anchor_distance=proposal.anchor_distance,
                label=label,
            )
            if self.formula is not None:
                query = replace(query, reward=reward_by(self.formula, query, learner.queries))
            try:
                self.vet(
                    {f"Query {number}'s answer": query.next_observation, "Its reward": query.reward}
                )
            except UserError:
                self.journal.queries.append(replace(query, discarded=True))
                self.journal.environment = None
                self.journal.save()
                self._fall_back(learner, query.action)
                raise
            self.journal.queries.append(query)
            self.journal.environment = take_snapshot(self._env) if self.restore_state else None
            self.journal.save()
            self._observation = None if terminated or truncated else np.array(after)
            return query

        learner.record(ranks.from_first(act))

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._env is not None:
            self._env.close()
        self._env = None

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self.teardown(trainer, pl_module, "fit")

    def _propose(self, learner: Learner, observation: np.ndarray) -> Proposal:
        if not learner.policy.guard.narrows:
            return learner.propose(observation)
        limits = learner.policy.guard.limits
        last = self.journal.queries[-1].action if self.journal.queries else limits.start
        columns = Columns.named((0,), (), learner.log.action_names, self.task.space)
        box = QueryLimits().resolve(columns, limits, ranks.gather(last)[0])
        if "allowed" in box:
            return learner.propose(observation, allowed=box["allowed"])
        return learner.propose(observation, np.array(box["low"]), np.array(box["high"]))

    def _fall_back(self, learner: Learner, last: list[float] | int) -> None:
        """One step toward the fallback, before the run stops on a bad reading."""
        policy = learner.policy
        if policy.guard.limits.fallback and self._env is not None:
            self._env.step(policy.controller(last).step(np.full(policy.units.state_shape, np.nan)))

    def _label(self, learner: Learner, observation: np.ndarray) -> list[float] | int | None:
        if self.expert is None:
            return None
        assert self._env is not None
        rng = np.random.default_rng(_seed_globals(learner, "label"))
        columns = Columns.named(observation.shape, (), learner.log.action_names, self.task.space)
        return columns.action(self.expert(self._env, observation, rng), "The expert's action")

    def _observe(self, learner: Learner) -> np.ndarray:
        if self._env is None:
            self._env = self._pick_up(learner)
        if self._observation is None or learner.prefers_reset(self._observation):
            seed = _seed_globals(learner, "reset")
            # A copy: the environment may write its next observation into the same array.
            self._observation = np.array(self._env.reset(seed=seed)[0])
            self.vet({"The environment's first observation": as_entry(self._observation)})
        return self._observation

    def _pick_up(self, learner: Learner) -> gym.Env:
        """A new environment, in the state that the journal's last query left, if that can be."""
        seed_everything(environment_seed(learner.seed, "make"), verbose=False)
        env = self.task.make_env()
        if not learner.queries:
            return env
        last = learner.queries[-1]
        ended = last.terminated or last.truncated
        if self.restore_state and self.journal.environment is not None:
            first = np.asarray(env.reset(seed=0)[0])
            if restore_snapshot(env, self.journal.environment):
                self._observation = None if ended else np.array(last.next_observation, first.dtype)
                return env
            env.close()
            env = self.task.make_env()
        if self.restore_state and not ended:
            print(
                f"This environment's state could not be restored, so query {last.number + 1} "
                "begins a new episode. No query is repeated.",
                file=sys.stderr,
            )
        return env


def _seed_globals(learner: Learner, purpose: str) -> int:
    """Many environments draw from `random` or `np.random`, whose state no snapshot holds."""
    seed = environment_seed(learner.seed, purpose, len(learner.queries))
    return seed_everything(seed, verbose=False)


class ControlQueries(Callback):
    """The no-new-data control: the learner sees the start state, and its queries are log rows."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def show_start(self, learner: Learner) -> None:
        seed = seed_everything(environment_seed(learner.seed, "reset", 0), verbose=False)
        with self.task.make_env() as env:
            learner.visit(env.reset(seed=seed)[0])

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        assert isinstance(module, QueryPhase)
        learner = module.learner
        if batch.step == len(learner.queries):
            learner.record(control_query(learner.log, learner.seed, batch.step))


def control_query(log: Transitions, seed: int, step: int) -> Query:
    row = derive_seed(seed, "control", step) % len(log)
    return Query(
        number=step + 1,
        observation=as_entry(log.observations[row]),
        action=log.actions[row].tolist(),
        reward=float(log.rewards[row]),
        next_observation=as_entry(log.next_observations[row]),
        terminated=bool(log.terminated[row]),
    )
