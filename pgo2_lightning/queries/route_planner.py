"""For a start far from the log: find a way back, prove it, and teach it to the states around."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.queries.distillation import Answers, Targets
from pgo2_lightning.queries.routes import Goals, Plan, plan
from pgo2_lightning.queries.trend_planner import TrendPlanner
from pgo2_lightning.seeding import stream

_FAR = 8.0  # steps from the log; from nearer, the offline policy finds its own way
_PATIENCE = 8  # queries without progress, after which a goal counts as blocked
_SAME = 2.0  # steps
_LEAST_HITS = 0.3  # the share of a trail that must follow the trend
_GOALS, _ENTRY = 4096, 24
_AROUND = 3000


class RoutePlanner(TrendPlanner):
    """It steers by the model's trend, until one way back is proved."""

    queries: Batch
    start: Tensor | None = None  # far from the log
    trail: tuple[int, ...] = ()  # the queries since then
    estimates: tuple[float, ...] = ()  # of the steps left, since the goals last changed
    arrived = False

    @cached_property
    def open(self) -> Tensor:
        """The logged states that have not proved to be out of reach."""
        return self.support.states[:_GOALS]

    @cached_property
    def _range(self) -> tuple[Tensor, Tensor]:
        return self.log.states.aminmax(dim=0)

    def visit(self, state: Tensor) -> None:
        if self.start is None and self._is_lost(state):
            self.start = state

    def record(self, so_far: Batch) -> None:
        self.queries, last = so_far, so_far[-1:]
        state, following = last.states, last.next_states
        if self.arrived:
            return
        if not self._goes_on(state):
            self.trail, self.estimates = (), ()
            if not self._is_lost(state):
                return
            self.start = state
        self.trail = () if last.terminated else (*self.trail, len(so_far) - 1)
        self.arrived = bool(self.trail) and self.support.covers(following)
        if self.steers(following):
            self._watch_progress(following)

    def steer(self, state: Tensor, action: Tensor) -> Tensor:
        """Left free, a strategy errs the same way step after step, and the errors add up."""
        planned, radius = self._plan(state, self._anywhere()).actions[0], self.config.explore
        return action.clamp(planned - radius, planned + radius)

    def targets(self) -> Targets | None:
        """None unless the system has begun far from the log."""
        if self.start is None:
            return None
        generator = stream(self.modelling.seed, "route")
        taught = self._route_answers(self.start, generator)
        targets = Targets.beside_log(taught, self.offline, self.log, generator)
        metrics = {"route_steps": float(len(self.trail))}
        return replace(targets, objection=self._objection(), metrics=metrics)

    def _objection(self) -> str | None:
        if not self.arrived:
            return "the queries found no way back to the log"
        if not self._is_predictable():
            return "the way back to the log did not follow the model's trend"
        paid = self.queries.rewards[list(self.trail)].mean()
        if paid < self.log.rewards.float().sort().values[len(self.log) // 20]:
            return "the way back to the log paid less than 19 in 20 of its steps do"
        return None

    def _route_answers(self, start: Tensor, generator: torch.Generator) -> Answers:
        """For states about the trail that lie nearer to it than to the log, or not much farther."""
        trail = torch.cat([start, self.queries.next_states[list(self.trail)]])
        end = trail[-1:]
        if not self.arrived:
            end = self.open[self._plan(end, self._anywhere()).goals]
            trail = torch.cat([trail, start.lerp(end, torch.linspace(0, 1, 16).to(end)[:, None])])
        entry = self.open[self.trend.distances(end, self.open)[0].argsort()[:_ENTRY]]
        goals = Goals(entry, entry.new_zeros(len(entry)))
        if self.arrived:
            left = torch.arange(len(trail) - 1, -1, -1).to(trail)
            goals = Goals(torch.cat([entry, trail]), torch.cat([goals.steps_left, left]))

        centres = trail[torch.randint(len(trail), (_AROUND,), generator=generator)]
        reach = self._to_log(start) * torch.rand(_AROUND, 1, generator=generator).to(start)
        noise = torch.randn(centres.shape, generator=generator).to(start) / start.shape[1] ** 0.5
        step = torch.where(self.trend.per_step > 0, 1 / self.trend.per_step, 0.0)
        around = (centres + self.config.spread * reach * noise * step).clamp(*self._bounds(trail))
        to_log = self._to_log(around)
        near = self.trend.distances(around, trail).amin(1) < 1.5 * to_log
        states = around[near & (to_log > _FAR / 4)]
        found = self._plan(states, goals)

        units = self.offline.units.value
        there = units.user_value(Answers.of(self.offline, end).values)
        usual = self.log.rewards.median() / (1 - units.gamma)
        values = units.value(usual + units.gamma**found.steps * (there - usual))
        return Answers(states, found.actions, values)

    def _watch_progress(self, state: Tensor) -> None:
        found = self._plan(state, self._anywhere())
        self.estimates += (float(found.steps),)
        if len(self.estimates) > _PATIENCE and self.estimates[-1] > self.estimates[-_PATIENCE] - 1:
            goal = self.open[found.goals]
            apart = self.trend.distances(torch.cat([goal, state]), self.open)
            others = self.open[apart[0] > apart[1].min()]
            self.open, self.estimates = others if len(others) else self.open, ()

    def steers(self, state: Tensor) -> bool:
        if self.arrived:
            return False
        return self._is_predictable() if self._goes_on(state) else self._is_lost(state)

    def _goes_on(self, state: Tensor) -> bool:
        """From the trail's end. A state that is read anew by hand may differ a little."""
        if not self.trail:
            return False
        end = self.queries.next_states[self.trail[-1]][None]
        return float(self.trend.distances(end, state)) < _SAME

    def _is_predictable(self) -> bool:
        if len(self.trail) < _PATIENCE:
            return True
        return self.trend.hit_rate(self.queries[torch.tensor(self.trail)]) > _LEAST_HITS

    def _is_lost(self, state: Tensor) -> bool:
        if not self.config.routes or self.offline.units.discrete or self.support.covers(state):
            return False
        far = bool(self.trend.reliable) and float(self._to_log(state)) > _FAR
        return far and not self.one_step_suffices

    def _to_log(self, states: Tensor) -> Tensor:
        logged = self.support.states
        return torch.cat([self.trend.distances(part, logged).amin(1) for part in states.split(256)])

    def _anywhere(self) -> Goals:
        return Goals(self.open, self.open.new_zeros(len(self.open)))

    def _bounds(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The range of the log, and of those states."""
        return torch.cat([torch.stack(self._range), states]).aminmax(dim=0)

    def _plan(self, states: Tensor, goals: Goals) -> Plan:
        return plan(self.trend, states, goals, *self._bounds(states))
