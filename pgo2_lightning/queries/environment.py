"""Where the answers to queries come from, when no person gives them."""

import sys
from dataclasses import replace
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from pgo2_lightning import ranks
from pgo2_lightning.data.formula import RewardFormula
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.limits import Seen
from pgo2_lightning.queries.base import Learner, Proposal
from pgo2_lightning.queries.entries import Columns
from pgo2_lightning.queries.journal import Journal, Query
from pgo2_lightning.queries.limits import QueryLimits, refuse_absurd
from pgo2_lightning.queries.pictures import as_entry
from pgo2_lightning.queries.telling import reward_by
from pgo2_lightning.seeding import derive_seed, environment_seed, seed_globals
from pgo2_lightning.tasks.snapshots import restore_snapshot, take_snapshot
from pgo2_lightning.tasks.task import Controller, Task


class QuerySource(Protocol):
    def ask(self, learner: Learner) -> Proposal | None:
        """Have the learner record one more query."""

    def close(self) -> None: ...


class EnvironmentQueries:
    """Every rank helps to choose a query. Rank 0 alone acts, journals the result and shares it.

    Given what has been `seen`, an answer absurdly far from it is discarded, and stops the run.
    """

    def __init__(
        self,
        task: Task,
        journal: Journal,
        restore_state: bool = False,
        expert: Controller | None = None,
        formula: RewardFormula | None = None,
        seen: Seen | None = None,
    ) -> None:
        self.task, self.journal, self.restore_state = task, journal, restore_state
        self.expert, self.formula, self.seen = expert, formula, seen
        self._env: gym.Env | None = None
        self._observation: np.ndarray | None = None  # None when the next query needs a reset

    def ask(self, learner: Learner) -> Proposal:
        observation = ranks.from_first(lambda: self._observe(learner))
        proposal = self._propose(learner, observation)
        learner.record(query := ranks.from_first(lambda: self._act(learner, observation, proposal)))
        if ranks.index():  # so that each rank's next proposal counts from the same last action
            self.journal.queries.append(query)
        return proposal

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
        self._env = None

    def _act(self, learner: Learner, observation: np.ndarray, proposal: Proposal) -> Query:
        assert self._env is not None
        number = len(self.journal.queries) + 1
        if proposal.safe is False:
            print(f"Query {number}: no action is predicted safe.", file=sys.stderr)
        label = self._label(learner, observation)
        _seed_globals(learner, "step")
        after, reward, terminated, truncated, _ = self._env.step(proposal.action)
        if not np.isfinite(np.append(after, float(reward))).all():
            here = as_entry(observation)  # the try is spent, though it has no answer
            self._journal(Query(number, here, proposal.action, 0.0, here, discarded=True), None)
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
            answer = {f"Query {number}'s answer": query.next_observation}
            self._vet(learner, answer | {"Its reward": query.reward})
        except UserError:
            self._journal(replace(query, discarded=True), None)
            self._fall_back(learner, query.action)
            raise
        self._journal(query, take_snapshot(self._env) if self.restore_state else None)
        self._observation = None if terminated or truncated else np.array(after)
        return query

    def _journal(self, query: Query, snapshot: Any) -> None:
        self.journal.queries.append(query)
        self.journal.environment = snapshot
        self.journal.save()

    def _vet(self, learner: Learner, values: dict[str, Any]) -> None:
        if self.seen is not None:
            remedy = "go on with pgo2 ask and pgo2 tell, which take --confirm"
            seen = self.seen.widened_by(learner.queries)
            refuse_absurd(seen, self._columns(learner), values, remedy)

    def _columns(self, learner: Learner) -> Columns:
        log = learner.log
        names = log.observation_names, log.action_names
        return Columns.named(log.observations.shape[1:], *names, self.task.space)

    def _propose(self, learner: Learner, observation: np.ndarray) -> Proposal:
        if not learner.policy.guard.narrows:
            return learner.propose(observation)
        limits = learner.policy.guard.limits
        last = self.journal.queries[-1].action if self.journal.queries else limits.start
        box = QueryLimits().resolve(self._columns(learner), limits, last)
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
        action = self.expert(self._env, observation, rng)
        return self._columns(learner).action(action, "The expert's action")

    def _observe(self, learner: Learner) -> np.ndarray:
        if self._env is None:
            self._env = self._pick_up(learner)
        if self._observation is None or learner.prefers_reset(self._observation):
            seed = _seed_globals(learner, "reset")
            # A copy: the environment may write its next observation into the same array.
            self._observation = np.array(self._env.reset(seed=seed)[0])
            self._vet(learner, {"The environment's first observation": as_entry(self._observation)})
        return self._observation

    def _pick_up(self, learner: Learner) -> gym.Env:
        """A new environment, in the state that the journal's last query left, if that can be."""
        seed_globals(environment_seed(learner.seed, "make"))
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
    return seed_globals(environment_seed(learner.seed, purpose, len(learner.queries)))


class ControlQueries:
    """The no-new-data control: the learner sees the start state, and its queries are log rows."""

    def __init__(self, task: Task, learner: Learner) -> None:
        seed = seed_globals(environment_seed(learner.seed, "reset", 0))
        with task.make_env() as env:
            learner.visit(env.reset(seed=seed)[0])

    def ask(self, learner: Learner) -> None:
        learner.record(control_query(learner.log, learner.seed, len(learner.queries)))

    def close(self) -> None:
        """Its environment is closed already."""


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
