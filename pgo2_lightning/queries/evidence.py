"""What is known of the system since its log: the queries, and any later log."""

from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import torch

from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.units import Units
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.trails import leading_to, trails

FEWEST = 5  # queries, to tell a change from a wrong entry


@dataclass
class Evidence:
    """The newest source speaks: the later log, until enough queries have followed it."""

    queries: list[Query] = field(default_factory=list)
    later: Transitions | None = None  # the stretches that were kept of it
    told_before: int = 0  # the number of the last query before it

    def __len__(self) -> int:
        return len(self.speaking or self.later or ())

    @property
    def speaking(self) -> list[Query]:
        """The queries that count, with each unit's together. None do, if the later log speaks."""
        since = [query for query in self.queries if query.number > self.told_before]
        if self.later is not None and len(since) < FEWEST:
            return []
        return [since[place] for place in chain(*trails(since))]

    def rows(self, units: Units) -> Batch:
        if speaking := self.speaking:
            return as_rows(speaking, units)
        assert self.later is not None
        return _varied(Batch.of(self.later, units), units)

    def steps(self) -> list[tuple[Any, ...]]:
        """All of it, oldest first: each state, action, reward and next state, or None at an end."""
        later = self.later
        rows = [
            (q.observation, q.action, q.reward, q.next_observation, q.terminated)
            for q in self.queries
        ]
        if later is not None:
            columns = later.observations, later.actions, later.rewards, later.next_observations
            place = sum(query.number <= self.told_before for query in self.queries)
            rows[place:place] = zip(*columns, later.terminated, strict=True)
        return [(*step, None if ended else after) for *step, after, ended in rows]

    def up_to(self, observation: np.ndarray, units: Units, lags: int) -> Batch:
        """The last few queries on the way to that state, and then a row that begins in it."""
        last = leading_to(self.queries, observation) or next(reversed(self.queries), None)
        way = [] if last is None or last.truncated else self.queries[: self.queries.index(last) + 1]
        way = [way[place] for place in chain(*trails(way))][-lags - 1 :]
        state, action = observation.tolist(), units.user_action(torch.zeros(units.action_size))
        return as_rows([*way, Query(0, state, action.tolist(), 0.0, state)], units)


def as_rows(queries: list[Query], units: Units) -> Batch:
    states, following = (
        units.state(torch.tensor([getattr(query, name) for query in queries], dtype=torch.float32))
        for name in ("observation", "next_observation")
    )
    actions = units.action_of([query.action for query in queries])
    rewards = torch.tensor([float(query.reward) for query in queries])
    ended, numbers = map(
        torch.tensor, zip(*((q.terminated, q.number) for q in queries), strict=True)
    )
    return _varied(Batch(states, actions, rewards, following, ended, numbers), units)


def _varied(rows: Batch, units: Units) -> Batch:
    """No weight on a column that never varied has been trained."""
    states, following = units.varied(rows.states), units.varied(rows.next_states)
    return Batch(states, rows.actions, rows.rewards, following, rows.terminated, rows.rows)
