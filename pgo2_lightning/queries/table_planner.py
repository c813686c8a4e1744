"""Over a table: ask what is new, let the queries overrule the log, and solve it again.

One query is enough to adapt, so a wrong entry is taken as fact unless it is over three times the
log's largest reward or move.
"""

from dataclasses import replace

import numpy as np

from pgo2_lightning.data.episodes import episode_starts
from pgo2_lightning.data.table import LogTable
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.dynamics.table import END, Edge, StateGraph
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.queries.acceptance import Diagnosis, Gain
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.queries.diagnosis import MOST_FINDINGS, Names
from pgo2_lightning.queries.final_fit import Run
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.planner import Candidate, Planner
from pgo2_lightning.queries.table_search import Way, way_back, way_to_explore
from pgo2_lightning.queries.table_values import actions_of, policy_values, table_targets

_WILD = 3.0  # times the largest logged reward, or move


class TablePlanner(Planner):
    def __init__(
        self,
        offline: ConcavePolicy,
        config: OnlineConfig,
        seed: int,
        table: LogTable,
        log: Transitions,
        names: Names,
    ) -> None:
        super().__init__(offline, config, seed)
        self.graph, self.names = StateGraph(table, guess=config.spread), names
        self.log_starts = table.row_states[episode_starts(log)]
        self.visited: list[int] = []
        self.taken: list[tuple[Edge, float]] = []  # with the reward that each earned
        self.observed: dict[Edge, None] = {}  # in a later log
        self.wild: dict[int, np.ndarray] = {}  # by query: its state, action, move and reward
        self.confirmed: set[int] = set()
        moves = np.abs(log.next_observations - log.observations)[~log.terminated]
        self._limits = _WILD * np.append(moves.max(0, initial=0), np.abs(log.rewards).max())

    def visit(self, observation: np.ndarray) -> None:
        self.visited.append(self.graph.node(observation))

    def record(self, query: Query, so_far: Batch) -> None:
        """A step far wilder than any in the log counts only once it has been seen again."""
        action = int(so_far.actions[-1].argmax())
        state = np.array(query.observation, dtype=np.float32)
        after = None if query.terminated else np.array(query.next_observation, dtype=np.float32)
        outcome = np.append(0 * state if after is None else after - state, query.reward)
        if (np.abs(outcome) > self._limits).any():
            step = np.concatenate([state, [action], outcome])
            alike = {number for number, seen in self.wild.items() if _alike(step, seen)}
            self.wild[query.number] = step
            if not alike:
                return
            self.confirmed |= alike | {query.number}
        self.graph.record(state, action, query.reward, after)
        self.visit(state)
        self.taken.append(((self.visited[-1], action), query.reward))

    def observe(self, later: Transitions, told_before: int) -> None:
        actions = self.offline.units.action_of(later.actions).argmax(1).tolist()
        for row, (state, action) in enumerate(zip(later.observations, actions, strict=True)):
            after = None if later.terminated[row] else later.next_observations[row]
            self.graph.record(state, action, float(later.rewards[row]), after)
            self.visit(state)
            self.observed[self.visited[-1], action] = None

    def worth_asking(self, observation: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        with self.graph.supposing(observation) as node:
            way = self._way_back(node) or way_to_explore(self.graph, node)[1]
        useful = np.intersect1d(allowed, way.firsts)
        return useful if len(useful) else allowed

    def prefers_reset(self, start: np.ndarray, observation: np.ndarray) -> bool:
        with self.graph.supposing(start) as first, self.graph.supposing(observation) as node:
            if (way := self._way_back(node)) is not None:
                return (self._way_back(first) or way).steps < way.steps
            (level, way), (own_level, own) = (way_to_explore(self.graph, n) for n in (first, node))
            return (level, way.steps) < (own_level, own.steps)

    def adapt(
        self, policy: ConcavePolicy, current: ConcavePolicy, run: Run, new_limits: bool = False
    ) -> Candidate:
        candidate, verdict = self.distil(policy, table_targets(self.graph, self.offline), run)
        verdict = replace(verdict, diagnosis=self.diagnosis_so_far())
        if not verdict.accepted:
            return candidate, verdict
        gains = policy_values(self.graph, candidate) - policy_values(self.graph, current)
        # Half from the log's starts, and half from where the queries have been.
        value, sure = (
            (gains[:, self.log_starts].mean(1) + gains[:, self.visited].mean(1)) / 2
        ).tolist()
        said = f"in the corrected table the new policy gains {value:.3g} of discounted return"
        reason = said if value > 0 else f"{said}, so the current one stands"
        gain = Gain(value, min(value, sure), max(value, sure))
        return candidate, replace(verdict, accepted=value > 0, reason=reason, gain=gain)

    def diagnosis_so_far(self) -> Diagnosis:
        graph, findings = self.graph, []
        for edge in filter(graph.contradicts_log, self.observed | dict(self.taken)):
            after = graph.successors[edge]
            result = "ends the episode" if after == END else f"leads to {self._named(after)}"
            findings.append(
                f"At {self._named(edge[0])}, {self.names.actions[edge[1]]} now {result}, "
                f"with reward {graph.rewards[edge]:.3g}."
            )
        suspects = sorted(self.wild.keys() - self.confirmed)
        cost = self._cost() if self.taken else None
        return Diagnosis(bool(findings), findings[:MOST_FINDINGS], suspects, cost)

    def _cost(self) -> float | None:
        """None if the offline policy would have taken a step that no one has."""
        graph, total, node, expected = self.graph, 0.0, END, None
        actions = actions_of(self.offline, graph.states)
        for edge, reward in self.taken:
            node, expected = node if edge[0] == expected else edge[0], graph.successors[edge]
            total -= reward
            if node != END:
                if (own := (node, int(actions[node]))) not in graph.successors:
                    return None
                total, node = total + graph.rewards[own], graph.successors[own]
        return total

    def _named(self, node: int) -> str:
        pairs = zip(self.names.observations, self.graph.states[node], strict=True)
        return ",".join(f"{name}={value:g}" for name, value in pairs)

    def _way_back(self, node: int) -> Way | None:
        """Until one is proved, it is worth more than new ground."""
        wanted = self.config.routes and not self.graph.returned
        return way_back(self.graph, node) if wanted else None


def _alike(step: np.ndarray, other: np.ndarray) -> bool:
    """The same but for the reward, which is within a half."""
    return np.array_equal(step[:-1], other[:-1]) and abs(step[-1] - other[-1]) <= abs(step[-1]) / 2
