"""For a start far from the log: find a way back, prove it, and teach it to the states around."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.queries.guides import RegressionGuide
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.lessons import Answers, Lessons
from pgo2_lightning.queries.routes import Goals, Plan, plan
from pgo2_lightning.seeding import stream

_FAR = 8.0  # steps from the log; from nearer, the offline policy finds its own way
_PATIENCE = 8  # queries without progress, after which a goal counts as blocked
_SAME = 2.0  # steps
_LEAST_HITS = 0.3  # the share of a trail that must make its usual move
_GOALS, _ENTRY = 4096, 24
_AROUND = 3000


class RouteGuide(RegressionGuide):
    """It steers until one way back is proved. The other queries are the regression's."""

    start: Tensor | None = None  # far from the log
    trail: tuple[int, ...] = ()  # the queries since then
    estimates: tuple[float, ...] = ()  # of the steps left, since the goals last changed
    arrived = False

    @cached_property
    def open(self) -> Tensor:
        """The logged states that have not proved to be out of reach."""
        return self.support.states[:_GOALS].flatten(1)

    @cached_property
    def _range(self) -> tuple[Tensor, Tensor]:
        return self.log.states.flatten(1).aminmax(dim=0)

    def visit(self, observation: np.ndarray) -> None:
        state = self.offline.units.state_of(observation).flatten(1)
        if self.start is None and self._is_lost(state):
            self.start = state

    def record(self, query: Query, so_far: Batch) -> None:
        last = so_far[-1:]
        super().record(query, so_far)
        state, following = last.states.flatten(1), last.next_states.flatten(1)
        if self.arrived:
            return
        if not self._goes_on(state):
            self.trail, self.estimates = (), ()
            if not self._is_lost(state):
                return
            self.start = state
        self.trail = () if query.terminated else (*self.trail, len(so_far) - 1)
        self.arrived = bool(self.trail) and self.support.covers(following)
        if self._steers(following):
            self._watch_progress(following)

    def vary(self, observation: np.ndarray, action: Tensor, low: Tensor, high: Tensor) -> Tensor:
        state = self.offline.units.state_of(observation).flatten(1)
        if not self._steers(state):
            return super().vary(observation, action, low, high)
        planned, radius = self._plan(state, self._anywhere()).actions[0], self.config.explore
        return action.clamp(planned - radius, planned + radius).clamp(low, high)

    def lessons(self) -> Lessons:
        if self.start is None:
            return super().lessons()
        if (doubt := self._doubt()) is not None and self.config.guard:
            local = super().lessons()
            return replace(local, doubt=local.doubt and f"{doubt}, and {local.doubt}")
        generator = stream(self.seed, "route")
        taught = self._route_answers(self.start, generator)
        lessons = Lessons.beside_log(taught, self.offline, self.log, generator)
        return replace(lessons, figures={"route_steps": float(len(self.trail))})

    def _doubt(self) -> str | None:
        if not self.arrived:
            return "the queries found no way back to the log"
        if not self._is_predictable():
            return "the way back to the log did not follow the log's usual moves"
        paid = self.queries.rewards[list(self.trail)].mean()
        if paid < self.log.rewards.float().sort().values[len(self.log) // 20]:
            return "the way back to the log paid less than 19 in 20 of its steps do"
        return None

    def _route_answers(self, start: Tensor, generator: torch.Generator) -> Answers:
        """For states about the trail that lie nearer to it than to the log, or not much farther."""
        trail = torch.cat([start, self.queries.next_states.flatten(1)[list(self.trail)]])
        end = trail[-1:]
        if not self.arrived:
            end = self.open[self._plan(end, self._anywhere()).goals]
            trail = torch.cat([trail, start.lerp(end, torch.linspace(0, 1, 16).to(end)[:, None])])
        entry = self.open[self.moves.distances(end, self.open)[0].argsort()[:_ENTRY]]
        goals = Goals(entry, entry.new_zeros(len(entry)))
        if self.arrived:
            left = torch.arange(len(trail) - 1, -1, -1).to(trail)
            goals = Goals(torch.cat([entry, trail]), torch.cat([goals.steps_left, left]))

        centres = trail[torch.randint(len(trail), (_AROUND,), generator=generator)]
        reach = self._to_log(start) * torch.rand(_AROUND, 1, generator=generator).to(start)
        noise = torch.randn(centres.shape, generator=generator).to(start) / start.shape[1] ** 0.5
        step = torch.where(self.moves.per_step > 0, 1 / self.moves.per_step, 0.0)
        around = (centres + self.config.spread * reach * noise * step).clamp(*self._bounds(trail))
        to_log = self._to_log(around)
        near = self.moves.distances(around, trail).amin(1) < 1.5 * to_log
        states = around[near & (to_log > _FAR / 4)]
        found = self._plan(states, goals)

        shape, units = self.log.states.shape[1:], self.offline.units.value
        there = units.user_value(Answers.of(self.offline, end.view(-1, *shape)).values)
        usual = self.log.rewards.median() / (1 - units.gamma)
        values = units.value(usual + units.gamma**found.steps * (there - usual))
        return Answers(states.view(-1, *shape), found.actions, values)

    def _watch_progress(self, state: Tensor) -> None:
        found = self._plan(state, self._anywhere())
        self.estimates += (float(found.steps),)
        if len(self.estimates) > _PATIENCE and self.estimates[-1] > self.estimates[-_PATIENCE] - 1:
            goal = self.open[found.goals]
            apart = self.moves.distances(torch.cat([goal, state]), self.open)
            others = self.open[apart[0] > apart[1].min()]
            self.open, self.estimates = others if len(others) else self.open, ()

    def _steers(self, state: Tensor) -> bool:
        if self.arrived:
            return False
        return self._is_predictable() if self._goes_on(state) else self._is_lost(state)

    def _goes_on(self, state: Tensor) -> bool:
        """From the trail's end. A state that is read anew by hand may differ a little."""
        if not self.trail:
            return False
        end = self.queries.next_states[self.trail[-1]].flatten()[None]
        return float(self.moves.distances(end, state)) < _SAME

    def _is_predictable(self) -> bool:
        walked = self.queries[torch.tensor(self.trail, dtype=torch.int64)]
        return len(walked) < _PATIENCE or self.moves.hit_rate(walked) > _LEAST_HITS

    def _is_lost(self, state: Tensor) -> bool:
        if self.support.covers(state) or not self.moves.reliable:
            return False
        return float(self._to_log(state)) > _FAR and not self.prompt

    def _to_log(self, states: Tensor) -> Tensor:
        logged = self.support.states.flatten(1)
        return torch.cat([self.moves.distances(part, logged).amin(1) for part in states.split(256)])

    def _anywhere(self) -> Goals:
        return Goals(self.open, self.open.new_zeros(len(self.open)))

    def _bounds(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The range of the log, and of those states."""
        return torch.cat([torch.stack(self._range), states]).aminmax(dim=0)

    def _plan(self, states: Tensor, goals: Goals) -> Plan:
        return plan(self.moves, states, goals, *self._bounds(states))
