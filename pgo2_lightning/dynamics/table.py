"""The table of a finite, deterministic system: the log's transitions, then the queries'."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pgo2_lightning.data.table import LogTable

END = -1  # the successor of a terminal step
MOST_IMAGINED = 2000  # states that only guesses lead to
Edge = tuple[int, int]  # (node, action)
_Key = tuple[int, ...]


class StateGraph:
    """Nodes are distinct observations; the first `logged` are those the log acted in or reached.

    With `guess`, an untried action is expected to make its *modal move*: the change of state
    that it makes in most of the log. A state that a modal move failed to reach is *refuted*,
    and nothing is expected to lead there until something does.
    """

    def __init__(self, table: LogTable, guess: bool) -> None:
        self.table = table
        self.action_count = table.action_count
        self.logged = len(table.states)
        self.states: list[np.ndarray] = []
        self._grain = np.where(np.ptp(table.states, axis=0) > 0, table.states.std(0), 1.0) / 1e4
        self._nodes: dict[_Key, int] = {}
        for state in table.states:
            self._add(state)
        self._low, self._high = table.states.min(0), table.states.max(0)
        edges = list(zip(table.sources.tolist(), table.actions.tolist(), strict=True))
        self.successors = dict(zip(edges, table.successors.tolist(), strict=True))
        self.rewards = dict(zip(edges, table.rewards.tolist(), strict=True))
        self._logged_steps = {
            edge: (self.successors[edge], self.rewards[edge], count)
            for edge, count in zip(edges, table.counts.tolist(), strict=True)
        }
        self.asked: Counter[Edge] = Counter()
        self._earned: dict[tuple[Edge, int], list[float]] = {}
        self._refuted: set[_Key] = set()
        self._moves = self._modal_moves() if guess else {}
        outcomes = [self._check_move(edge) for edge in edges]
        self.reliability = float(np.mean([hit for hit in outcomes if hit is not None] or [False]))
        self._hits: dict[Edge, bool] = {}
        self.returned = False  # whether a query has led from outside the log into it

    def node(self, state: np.ndarray) -> int:
        """The state's node, which is added if it is new."""
        known = self.find(state)
        if known is not None:
            return known
        self._low, self._high = np.minimum(self._low, state), np.maximum(self._high, state)
        return self._add(state)

    @contextmanager
    def supposing(self, state: np.ndarray) -> Iterator[int]:
        """The state's node, added for the length of the block only."""
        count, low, high = len(self.states), self._low, self._high
        try:
            yield self.node(state)
        finally:
            if len(self.states) > count:
                del self._nodes[self.key(self.states.pop())]
            self._low, self._high = low, high

    def find(self, state: np.ndarray) -> int | None:
        return self._nodes.get(self.key(state))

    def key(self, state: np.ndarray) -> _Key:
        return tuple(np.rint(state / self._grain).astype(np.int64).ravel().tolist())

    def record(
        self, state: np.ndarray, action: int, reward: float, after: np.ndarray | None
    ) -> None:
        """Queries overrule the log, unless their mean reward is within the log's own noise."""
        edge = self.node(state), action
        successor = END if after is None else self.node(after)
        earned = self._earned.setdefault((edge, successor), [])
        earned.append(reward)
        self.successors[edge], self.rewards[edge] = successor, float(np.mean(earned))
        if edge in self._logged_steps:
            logged_successor, logged_reward, count = self._logged_steps[edge]
            error = self.table.reward_noise * (1 / len(earned) + 1 / count) ** 0.5
            agrees = abs(self.rewards[edge] - logged_reward) <= 3 * error + 1e-6 * abs(reward)
            if agrees and successor == logged_successor:
                self.rewards[edge] = logged_reward
        else:
            # One lucky try of an action that the log never took must not outbid the log.
            self.rewards[edge] -= 2.5 * self.table.reward_noise / len(earned) ** 0.5
        self.asked[edge] += 1
        self.returned |= END != successor < self.logged <= edge[0]
        if (hit := self._check_move(edge)) is not None:
            self._hits[edge] = hit

    def contradicts_log(self, edge: Edge) -> bool:
        logged = self._logged_steps.get(edge)
        return logged is not None and logged[:2] != (self.successors[edge], self.rewards[edge])

    @property
    def miss_rate(self) -> float:
        """How often the modal move was wrong about a query. No query shapes the modal moves."""
        return 1 - float(np.mean(list(self._hits.values()) or [True]))

    def guess(self, state: np.ndarray, action: int) -> np.ndarray | None:
        """Where the modal move leads, unless there is evidence that it cannot."""
        if action not in self._moves or (len(self._hits) >= 10 and self.miss_rate > 0.7):
            return None
        after = state + self._moves[action]
        if self.find(after) is not None:
            return after
        inside = (after >= self._low - self._grain) & (after <= self._high + self._grain)
        return after if inside.all() and self.key(after) not in self._refuted else None

    def expected(self, state: np.ndarray, action: int) -> np.ndarray | None:
        """The next state, as known or else as guessed. None at an ending, or with no guess."""
        node = self.find(state)
        if node is None or (successor := self.successors.get((node, action))) is None:
            return self.guess(state, action)
        return None if successor == END else self.states[successor]

    def _add(self, state: np.ndarray) -> int:
        self._nodes[self.key(state)] = len(self.states)
        self.states.append(state)
        return len(self.states) - 1

    def _modal_moves(self) -> dict[int, np.ndarray]:
        table, moves = self.table, {}
        for action in range(self.action_count):
            edges = (table.actions == action) & (table.successors != END)
            changes = table.states[table.successors[edges]] - table.states[table.sources[edges]]
            keys = [self.key(change) for change in changes]
            for key, count in Counter(keys).most_common(1):
                if count > len(keys) / 2:
                    moves[action] = changes[keys.index(key)]
        return moves

    def _check_move(self, edge: Edge) -> bool | None:
        """Whether a known edge made its modal move. A miss refutes the expected state."""
        if edge[1] not in self._moves or self.successors[edge] == END:
            return None
        expected = self.states[edge[0]] + self._moves[edge[1]]
        if self.find(expected) == self.successors[edge]:
            return True
        self._refuted.add(self.key(expected))
        return False
