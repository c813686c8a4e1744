"""Algorithm 2, with no Lightning in it: propose, record, learn, finalise."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor
from torch.quasirandom import SobolEngine

from pgo2_lightning import ranks
from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.losses.config import MetricConfig
from pgo2_lightning.networks.encoders import is_image
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.acceptance import check_on_log
from pgo2_lightning.queries.anchors import AnchorIndex
from pgo2_lightning.queries.base import Learner, Proposal
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.queries.diagnosis import Names
from pgo2_lightning.queries.distillation import Answers
from pgo2_lightning.queries.final_fit import FinalFit, Run, TemporalDifferenceFit
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.metric_update import MetricUpdate
from pgo2_lightning.queries.model_planner import ModelPlanner
from pgo2_lightning.queries.modelling import Modelling
from pgo2_lightning.queries.planner import Candidate, Planner
from pgo2_lightning.queries.strategies import Choice, QueryContext, make_strategy
from pgo2_lightning.queries.support import Support
from pgo2_lightning.queries.table_planner import TablePlanner
from pgo2_lightning.seeding import derive_seed, stream
from pgo2_lightning.solvers.config import SolverConfig

_MOST_IMAGES = 10_000
_OTHERS = 16  # actions to try, where the one wanted is not safe


class OnlineLearner(Learner):
    """On images it holds the encoder still, and works on the features of evenly spaced rows."""

    policy: ConcavePolicy

    def __init__(
        self,
        offline: ConcavePolicy,
        modelling: Modelling,
        online: OnlineConfig,
        metric: MetricConfig,
        solver: SolverConfig,
        seed: int,
    ) -> None:
        log, images = modelling.log, is_image(offline.units.state_shape)
        self.offline = offline = offline.with_encoder_held(images)
        super().__init__(copy.deepcopy(offline), log, online, seed)
        self.strategy = make_strategy(online.strategy)
        self._stride = len(log) // _MOST_IMAGES + 1 if images else 1
        rows = np.arange(0, len(log), self._stride) if images else None
        self._logged = Batch.of(log, offline.units, rows)
        self.support = Support(self._logged.states, seed)
        self._solver = solver
        self.update = MetricUpdate(self.policy, self._logged, online, metric)
        self.planner, names = Planner(offline, online, seed), Names.of(log, offline.units)
        if modelling.table is not None:
            self.planner = TablePlanner(offline, online, seed, modelling.table, log, names)
        elif modelling.has_ensemble:
            parts = self._logged, self.support, names, modelling
            self.planner = ModelPlanner(offline, online, seed, *parts)
        self._fit_steps = 0

    @cached_property
    def anchors(self) -> AnchorIndex:
        """Made when a strategy first searches it, which the default one never does."""
        parts = self.policy.network, self._logged.states, self.config, self._solver, self.seed
        return AnchorIndex(*parts)

    @property
    def steps(self) -> int:
        """Gradient steps of the metric updates, and of the final fit once it is judged."""
        return self.learned * self.config.metric_updates + self._fit_steps

    @property
    def proposes_by_learning(self) -> bool:
        return self.strategy.reads_metric or self.config.distance == "pseudometric"

    def propose(
        self,
        observation: np.ndarray,
        low: np.ndarray | None = None,
        high: np.ndarray | None = None,
        allowed: list[int] | None = None,
    ) -> Proposal:
        observation = np.asarray(observation, dtype=np.float32)
        units, space, choices = self.offline.units, self.offline.units.space, None
        if isinstance(space, BoxActions):
            low = np.array(space.low) if low is None else low
            high = np.array(space.high) if high is None else high
        else:
            choices = np.array(
                allowed := allowed or [*range(space.start, space.start + space.count)]
            )
            if self.config.avoid_repeats:
                choices = (
                    self.planner.worth_asking(observation, choices - space.start) + space.start
                )
        count = len(self.queries) + self.supposed
        rng = np.random.default_rng(derive_seed(self.seed, "strategy", count))
        context = QueryContext(
            *(observation, choices, low, high, self.policy, self.log, tuple(self.queries), rng),
            *(lambda: self.anchors, self.support, self.offline, self.planner.history(observation)),
        )
        choice = self.strategy.choose(context)
        choice = choice if isinstance(choice, Choice) else Choice(choice)
        action = context.checked(choice.action, type(self.strategy).__name__)
        if low is not None and high is not None and self.config.avoid_repeats:
            varied = self.planner.vary(observation, *map(units.action_of, (action, low, high)))
            action = units.user_action(varied).cpu().numpy().astype(float).clip(low, high)
        safe = None
        if self.offline.guard.limits.on_observations:
            action, safe = self._shielded(observation, action, low, high, allowed)
        unusualness = self.support.unusualness(units.state_of(observation))
        row = None if choice.anchor_row is None else choice.anchor_row * self._stride
        return Proposal(action.tolist(), row, *choice[2:], unusualness, safe)

    def _shielded(
        self, observation: np.ndarray, action: np.ndarray, low: Any, high: Any, allowed: Any
    ) -> tuple[np.ndarray, bool]:
        """Where no action is safe: as near to the fallback as may be, or else the least risky."""
        units, fallback = self.offline.units, self.offline.guard.limits.fallback
        if units.discrete:
            others = np.array(allowed)
        else:
            shares = SobolEngine(len(low), scramble=True, seed=0).draw(_OTHERS - 2).numpy()
            others = np.concatenate([[low, high], low + shares * (high - low)])
        chosen, safe = self.planner.shield(observation, *map(units.action_of, (action, others)))
        action = units.user_action(chosen).cpu().numpy()
        if not safe and fallback:
            nearest = others[np.abs(others - fallback).argmin()] if units.discrete else fallback
            action = np.asarray(nearest)
        return (action if units.discrete else np.clip(np.array(action, float), low, high)), safe

    def suppose(self, observation: np.ndarray, action: list[float] | int) -> None:
        super().suppose(observation, action)
        self.planner.suppose(observation, self.offline.units.action_of(action))

    def observe(self, later: Transitions, told_before: int) -> None:
        self.planner.observe(later, told_before)

    def prefers_reset(self, observation: np.ndarray) -> bool:
        if not self.queries or not self.config.avoid_repeats:
            return False
        start = self.queries[0]
        for before, query in zip(self.queries, self.queries[1:], strict=False):
            if (
                before.terminated
                or before.truncated
                or query.observation != before.next_observation
            ):
                start = query
        first = np.array(start.observation, dtype=np.float32)
        return self.planner.prefers_reset(first, np.asarray(observation, dtype=np.float32))

    def visit(self, observation: np.ndarray) -> None:
        self.planner.visit(observation)

    def record(self, query: Query) -> None:
        super().record(query)
        self.planner.record(query, self.asked)

    def learn(self) -> dict[str, Tensor]:
        self.learned += 1
        if not self.config.metric_updates:
            return {}
        generator = stream(self.seed, "query", self.learned, 0)
        self._forget_anchors()
        return self.update(self.asked[: self.learned], generator)

    def finalise(
        self, run: Run = FinalFit.run, current: Policy | None = None, new_limits: bool = False
    ) -> Candidate:
        self._fit_steps = 0

        def counted(fit: FinalFit) -> None:
            self._fit_steps += fit.steps
            run(fit)

        if self.config.final_fit == "lessons" or new_limits:
            rival = current if isinstance(current, ConcavePolicy) else self.offline
            policy, verdict = self.planner.adapt(self.policy, rival, counted, new_limits)
        else:
            policy, verdict = self._as_printed(counted)
        verdict = verdict if self.config.guard else verdict.unguarded()
        # Machines may round differently, and every rank must take the same course.
        return policy.with_encoder_held(False), ranks.gather(verdict)[0]

    def _as_printed(self, run: Run) -> Candidate:
        policy, kind = copy.deepcopy(self.policy), self.config.final_fit
        if kind != "none":
            rows = self._logged + self.asked if kind == "td" else self.asked
            run(fit := TemporalDifferenceFit(policy, self.config, self.seed, rows))
            policy = fit.policy
        expected = Answers.of(self.offline, self._logged.states[:: len(self._logged) // 1024 + 1])
        return policy, check_on_log(policy, self.offline, expected, {})

    def state(self) -> dict[str, Any]:
        return {
            "weights": self.policy.state_dict(),
            "optimizer": self.update.optimizer.state_dict(),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.policy.load_state_dict(state["weights"])
        self.update.load_state(state["optimizer"])
        self._forget_anchors()

    def _forget_anchors(self) -> None:
        if "anchors" in vars(self):
            self.anchors.forget()
