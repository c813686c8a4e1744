"""For a start far from the log: find a way back, prove it, and follow it from the states around."""

from functools import cached_property

import torch
from torch import Tensor

from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.routed import RoutedPolicy
from pgo2_lightning.queries.acceptance import Verdict
from pgo2_lightning.queries.distillation import Answers
from pgo2_lightning.queries.planner import Candidate
from pgo2_lightning.queries.routes import Goals, Plan, plan
from pgo2_lightning.queries.trend_planner import TrendPlanner
from pgo2_lightning.seeding import stream

_FAR = 8.0  # steps from the log; from nearer, the offline policy finds its own way
_PATIENCE = 8  # queries without progress, after which a goal counts as blocked
_SAME = 2.0  # steps; a route ends this far from every logged state
_LEAST_HITS = 0.3  # the share of a trail that must follow the trend
_GOALS, _ENTRY = 4096, 24
_AROUND = 3000

Trail = tuple[int, ...]  # the places of queries, each of which began where the last ended


class RoutePlanner(TrendPlanner):
    """It steers until one way back is proved. Later queries show how the offline policy fares."""

    start: Tensor | None = None  # far from the log
    trail: Trail = ()  # since then
    estimates: tuple[float, ...] = ()  # of the steps left, since the goals last changed
    arrived = False
    unsteered: Trail = ()  # since the system was last near that start, once a trail had arrived
    rivals: tuple[Trail, ...] = ()  # those that also reached the log, or an ending

    @cached_property
    def open(self) -> Tensor:
        """The logged states that have not proved to be out of reach."""
        return self.support.states[:_GOALS]

    @cached_property
    def _range(self) -> Tensor:
        return torch.stack(self.log.states.aminmax(dim=0))

    def visit(self, state: Tensor) -> None:
        if self.start is None and self._is_lost(state):
            self.start = state

    def record(self, so_far: Batch) -> None:
        self.queries, last = so_far, so_far[-1:]
        state, following = last.states, last.next_states
        if self.arrived:
            self._watch_rival(last, len(so_far) - 1)
            return
        if not self._goes_on(self.trail, state):
            self.trail, self.estimates = (), ()
            if not self._is_lost(state):
                return
            self.start = state
        self.trail = () if last.terminated else (*self.trail, len(so_far) - 1)
        self.arrived = bool(self.trail) and self.support.covers(following)
        if self.steers(following):
            self._watch_progress(following)

    def steers(self, state: Tensor) -> bool:
        if self.arrived:
            return False
        return self._is_predictable() if self._goes_on(self.trail, state) else self._is_lost(state)

    def steer(self, state: Tensor, action: Tensor) -> Tensor:
        """Left free, a strategy errs the same way step after step, and the errors add up."""
        planned, radius = self._plan(state, _anywhere(self.open)).actions[0], self.config.explore
        return action.clamp(planned - radius, planned + radius)

    def adapt(self, current: ConcavePolicy) -> Candidate | None:
        """None unless the system began far from the log, or if a route would undo an adaptation."""
        if self.start is None or not (current is self.offline or isinstance(current, RoutedPolicy)):
            return None
        objection, metrics = self._objection(), {"route_steps": float(len(self.trail))}
        if objection and self.config.guard:
            return self.offline, Verdict(False, objection, metrics)
        policy = self._routed(self.start)
        if not (objection or self._arrives(policy)):
            objection = "by the model's trend, the new policy would stray from the way back"
        found = (
            f"the queries found a way back to the log in {len(self.trail)} steps; the new policy "
            "follows it, and is unchanged on every logged state"
        )
        return policy, Verdict(not objection, objection or found, metrics)

    def _objection(self) -> str | None:
        if not self.arrived:
            return "the queries found no way back to the log"
        if not self._is_predictable():
            return "the way back to the log did not follow the model's trend"
        paid = self.queries.rewards[list(self.trail)].mean()
        if paid < self.log.rewards.float().sort().values[len(self.log) // 20]:
            return "the way back to the log paid less than 19 in 20 of its steps do"
        if any(self._value(rival) >= self._value(self.trail) for rival in self.rivals):
            return "the queries did as well from that start without the way back to the log"
        return None

    def _value(self, trail: Trail) -> float:
        """Its discounted rewards, and then the offline policy's value."""
        rows, units = self.queries[torch.tensor(trail)], self.offline.units.value
        value = float(units.user_value(Answers.of(self.offline, rows.next_states[-1:]).values))
        value = 0.0 if rows.terminated[-1] else value
        return sum(units.gamma**k * x for k, x in enumerate([*rows.rewards.tolist(), value]))

    def _routed(self, start: Tensor) -> RoutedPolicy:
        """It holds only in balls about the trail, each of which stops short of the whole log.

        Any wider, it would catch the offline policy, which itself strays from the log.
        """
        trail = torch.cat([start, self.queries.next_states[list(self.trail)]])
        end = trail[-1:]
        if not self.arrived:
            end = self.open[self._plan(end, _anywhere(self.open)).goals]
            trail = torch.cat([trail, start.lerp(end, torch.linspace(0, 1, 16).to(end)[:, None])])
        goals = _anywhere(self.open[self.trend.distances(end, self.open)[0].argsort()[:_ENTRY]])
        if self.arrived:
            left = torch.arange(len(trail) - 1, -1, -1).to(trail)
            goals = Goals(torch.cat([goals.states, trail]), torch.cat([goals.steps_left, left]))
        radii = (self._nearest(trail, self.log.states) - _SAME).relu()
        radii = radii if self.config.spread else radii.clamp(max=_SAME)

        generator, scale = stream(self.modelling.seed, "route"), self.trend.per_step
        centres = trail[torch.randint(len(trail), (_AROUND,), generator=generator)]
        lengths = radii.max() * torch.rand(_AROUND, 1, generator=generator).to(start)
        noise = torch.randn(centres.shape, generator=generator).to(start) / start.shape[1] ** 0.5
        around = centres + lengths * noise * torch.where(scale > 0, 1 / scale, 0.0)
        around = around.clamp(*self._bounds(trail))
        states = torch.cat([trail, around[(self.trend.distances(around, trail) < radii).any(1)]])
        actions = self._plan(states, goals).actions
        return RoutedPolicy.over(
            self.offline, scale=scale, waypoints=trail, radii=radii, states=states, actions=actions
        )

    def _arrives(self, policy: RoutedPolicy) -> bool:
        """By the trend, from every waypoint and under its limits, in twice the trail's steps."""
        states, units, controller = policy.waypoints, policy.units, policy.controller()
        bounds = self._bounds(states)
        for _ in range(2 * len(self.trail)):
            going = self._nearest(states, self.support.states) > _FAR
            actions = controller.step((states * units.spread + units.mean).cpu().numpy())
            states = self.trend.after(states, units.action_of(actions)).clamp(*bounds)[going]
            if not len(states):
                return True
            controller.keep(going.tolist())
        return False

    def _watch_progress(self, state: Tensor) -> None:
        found = self._plan(state, _anywhere(self.open))
        self.estimates += (float(found.steps),)
        if len(self.estimates) > _PATIENCE and self.estimates[-1] > self.estimates[-_PATIENCE] - 1:
            goal = self.open[found.goals]
            apart = self.trend.distances(torch.cat([goal, state]), self.open)
            others = self.open[apart[0] > apart[1].min()]
            self.open, self.estimates = others if len(others) else self.open, ()

    def _watch_rival(self, last: Batch, place: int) -> None:
        assert self.start is not None
        if self._goes_on(self.unsteered, last.states):
            self.unsteered += (place,)
        else:
            near = self.trend.distances(self.start, last.states) < _FAR
            self.unsteered = (place,) if near and self._is_lost(last.states) else ()
        if self.unsteered and (last.terminated or self.support.covers(last.next_states)):
            self.rivals, self.unsteered = (*self.rivals, self.unsteered), ()

    def _goes_on(self, trail: Trail, state: Tensor) -> bool:
        """From that trail's end. A state that is read anew by hand may differ a little."""
        if not trail:
            return False
        return float(self.trend.distances(self.queries.next_states[trail[-1]][None], state)) < _SAME

    def _is_predictable(self) -> bool:
        if len(self.trail) < _PATIENCE:
            return True
        return self.trend.hit_rate(self.queries[torch.tensor(self.trail)]) > _LEAST_HITS

    def _is_lost(self, state: Tensor) -> bool:
        if not self.config.routes or self.offline.units.discrete or self.support.covers(state):
            return False
        far = bool(self.trend.reliable and self._nearest(state, self.support.states) > _FAR)
        return far and not self.one_step_suffices

    def _nearest(self, states: Tensor, logged: Tensor) -> Tensor:
        parts = [self.trend.distances(states, part).amin(1) for part in logged.split(2**15)]
        return torch.stack(parts).amin(0)

    def _bounds(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The range of the log, and of those states."""
        return torch.cat([self._range, states]).aminmax(dim=0)

    def _plan(self, states: Tensor, goals: Goals) -> Plan:
        return plan(self.trend, states, goals, *self._bounds(states))


def _anywhere(states: Tensor) -> Goals:
    return Goals(states, states.new_zeros(len(states)))
