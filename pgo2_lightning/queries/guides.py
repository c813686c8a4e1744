"""What the queries so far say: what is worth asking next, and what to teach at the end."""

from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from pgo2_lightning.data.spaces import DiscreteActions
from pgo2_lightning.data.table import LogTable
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.queries.afterstates import AfterstateCorrection, pays_at_once
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.queries.correction import FEWEST_QUERIES, Correction
from pgo2_lightning.queries.graph import StateGraph
from pgo2_lightning.queries.graph_lessons import graph_lessons
from pgo2_lightning.queries.graph_routes import Way, way_back
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.lessons import Answers, Lessons
from pgo2_lightning.queries.moves import UsualMoves
from pgo2_lightning.queries.support import Support, state_distances
from pgo2_lightning.seeding import stream

_REFIT_EVERY = 4
_MOSTLY = 0.75


class Guide(Protocol):
    """Observations are in the user's units; actions in the networks'."""

    def visit(self, observation: np.ndarray) -> None:
        """The system has been in this state, though nothing was asked there."""

    def record(self, query: Query, so_far: Batch) -> None: ...

    def worth_asking(self, observation: np.ndarray) -> list[int] | None:
        """Discrete actions to choose among, counted from zero."""

    def vary(self, observation: np.ndarray, action: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """A continuous action near this one that would teach more."""
        return action

    def prefers_reset(self, start: np.ndarray, observation: np.ndarray) -> bool: ...

    def lessons(self) -> Lessons: ...


class GraphGuide(Guide):
    """For a finite, deterministic system: keep a map."""

    def __init__(self, offline: ConcavePolicy, table: LogTable, config: OnlineConfig) -> None:
        self.offline, self.routes = offline, config.routes
        self.graph = StateGraph(table, guess=config.spread)

    def visit(self, observation: np.ndarray) -> None:
        self.graph.node(observation)

    def record(self, query: Query, so_far: Batch) -> None:
        space = self.offline.units.space
        assert isinstance(space, DiscreteActions) and isinstance(query.action, int)
        after = None if query.terminated else np.array(query.next_observation, dtype=np.float32)
        state = np.array(query.observation, dtype=np.float32)
        self.graph.record(state, query.action - space.start, query.reward, after)

    def worth_asking(self, observation: np.ndarray) -> list[int] | None:
        with self.graph.supposing(observation) as node:
            way = self._way_back(node)
            return self.graph.worth_asking(node) if way is None else way.firsts

    def prefers_reset(self, start: np.ndarray, observation: np.ndarray) -> bool:
        with self.graph.supposing(start) as first, self.graph.supposing(observation) as node:
            if (way := self._way_back(node)) is not None:
                return (self._way_back(first) or way).steps < way.steps
            return self.graph.nearer_from(first, node)

    def _way_back(self, node: int) -> Way | None:
        """Until one is proved, it is worth more than new ground."""
        return way_back(self.graph, node) if self.routes and not self.graph.returned else None

    def lessons(self) -> Lessons:
        return graph_lessons(self.graph, self.offline)


class RegressionGuide(Guide):
    """For everything else: vary the action, and regress the surprise on it."""

    def __init__(
        self, offline: ConcavePolicy, log: Batch, support: Support, config: OnlineConfig, seed: int
    ) -> None:
        self.offline, self.log, self.support = offline, log, support
        self.config, self.seed = config, seed
        self.queries = log[:0]
        self._latest: tuple[int, Correction | AfterstateCorrection] | None = None
        self.outside: list[bool] = []  # of the log, for each query

    @cached_property
    def moves(self) -> UsualMoves:
        return UsualMoves(self.log)

    @cached_property
    def prompt(self) -> bool:
        units = self.offline.units
        suited = not units.discrete and units.encoder is None
        return self.config.afterstates and suited and pays_at_once(self.offline, self.log)

    def visit(self, observation: np.ndarray) -> None:
        pass

    def record(self, query: Query, so_far: Batch) -> None:
        self.queries = so_far
        self.outside.append(not self.support.covers(so_far.states[-1:]))

    def worth_asking(self, observation: np.ndarray) -> list[int]:
        """All but the actions already asked, near here, more than the others."""
        distances = state_distances(self.offline.units.state_of(observation), self.queries.states)
        asked = (-(2 * distances).square()).exp()[0] @ self.queries.actions
        return (asked < asked.min() + 0.5).nonzero()[:, 0].tolist()

    def vary(self, observation: np.ndarray, action: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Follow the correction so far, and spread the queries evenly around it."""
        state = self.offline.units.state_of(observation)
        if not self.support.covers(state) and self.prompt:
            # Afterstates add up, so a choice that errs the same way each time drifts far.
            own, radius = Answers.of(self.offline, state).actions[0], self.config.explore
            action = action.clamp(own - radius, own + radius)
        correction = self._correction(len(self.queries) // _REFIT_EVERY * _REFIT_EVERY)
        if correction is not None and correction.evidence.doubt is None:
            action = action + correction.improve(state)[1][0]
        # The sequence starts at its centre, so the first query is the strategy's own.
        share = SobolEngine(len(action)).fast_forward(len(self.queries) + 1).draw()[0].to(action)
        centre, radius = action.clamp(low, high), 2 * self.config.explore
        lowest, highest = (centre - radius).clamp(min=low), (centre + radius).clamp(max=high)
        return torch.where(share < 0.5, lowest, highest).lerp(centre, 1 - (2 * share - 1).abs())

    def prefers_reset(self, start: np.ndarray, observation: np.ndarray) -> bool:
        """An episode that began outside the log has little more to teach once it is back in."""
        first, now = (self.offline.units.state_of(state) for state in (start, observation))
        return self.support.covers(now) and not self.support.covers(first)

    def lessons(self) -> Lessons:
        correction = self._correction(len(self.queries))
        if correction is not None:
            return correction.lessons(self.log, stream(self.seed, "lessons"))
        nothing = Answers(self.log.states[:0], self.log.actions[:0], self.log.rewards[:0])
        doubt = f"fewer than {FEWEST_QUERIES} queries cannot show that another action is better"
        return Lessons(nothing, nothing, nothing, doubt)

    def _correction(self, count: int) -> Correction | AfterstateCorrection | None:
        if count < FEWEST_QUERIES:
            return None
        if self._latest is None or self._latest[0] != count:
            rows = self.queries[:count]
            outside, spread = sum(self.outside[:count]) > _MOSTLY * count, self.config.spread
            if outside and self.prompt:
                parts = self.moves, self.support, spread
                self._latest = count, AfterstateCorrection(self.offline, rows, *parts)
            else:
                self._latest = count, Correction(self.offline, rows, self.log, spread, outside)
        return self._latest[1]
