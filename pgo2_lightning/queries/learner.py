"""Algorithm 2, with no Lightning in it: propose, record, learn, finalise."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from pgo2_lightning import ranks
from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.data.table import tabulate
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.losses.config import MetricConfig
from pgo2_lightning.networks.encoders import is_image
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.queries.anchors import AnchorIndex
from pgo2_lightning.queries.base import Learner, Proposal
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.queries.final_fit import FinalFit, LessonFit, TemporalDifferenceFit
from pgo2_lightning.queries.guard import Verdict, check_on_log
from pgo2_lightning.queries.guides import GraphGuide, Guide, RegressionGuide
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.lessons import Answers, Lessons
from pgo2_lightning.queries.metric_update import MetricUpdate
from pgo2_lightning.queries.route_guide import RouteGuide
from pgo2_lightning.queries.strategies import Choice, QueryContext, make_strategy
from pgo2_lightning.queries.support import Support
from pgo2_lightning.seeding import derive_seed, stream
from pgo2_lightning.solvers.config import SolverConfig

_MOST_IMAGES = 10_000


class OnlineLearner(Learner):
    """On images it holds the encoder still, and works on the features of evenly spaced rows."""

    policy: ConcavePolicy

    def __init__(
        self,
        offline: ConcavePolicy,
        log: Transitions,
        online: OnlineConfig,
        metric: MetricConfig,
        solver: SolverConfig,
        seed: int,
    ) -> None:
        images = is_image(offline.units.state_shape)
        self.offline = offline = offline.with_encoder_held(images)
        super().__init__(copy.deepcopy(offline), log, online, seed)
        self.strategy = make_strategy(online.strategy)
        self._stride = len(log) // _MOST_IMAGES + 1 if images else 1
        rows = np.arange(0, len(log), self._stride) if images else None
        self._logged = Batch.of(log, offline.units, rows)
        self.support = Support(self._logged.states, seed)
        self.anchors = AnchorIndex(self.policy.network, self._logged.states, online, solver, seed)
        self.update = MetricUpdate(self.policy, offline, self._logged, online, metric)
        table = tabulate(log, offline.units.space)
        steers = online.routes and not (images or offline.units.discrete)
        regressing = RouteGuide if steers else RegressionGuide
        self.guide: Guide = (
            GraphGuide(offline, table, online)
            if table is not None and table.deterministic
            else regressing(offline, self._logged, self.support, online, seed)
        )
        self._lessons: Lessons | None = None
        self._fit_steps = 0

    @property
    def steps(self) -> int:
        """Gradient steps of the metric updates, and of the final fit once it is judged."""
        return self.learned * self.config.metric_updates + self._fit_steps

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
            choices = np.array(allowed or range(space.start, space.start + space.count))
            wanted = self.guide.worth_asking(observation) if self.config.avoid_repeats else None
            useful = np.intersect1d(choices, np.array(wanted or [], dtype=int) + space.start)
            choices = useful if len(useful) else choices
        rng = np.random.default_rng(derive_seed(self.seed, "strategy", len(self.queries)))
        context = QueryContext(
            *(observation, choices, low, high, self.policy, self.log, tuple(self.queries), rng),
            *(self.anchors, self.support),
        )
        choice = self.strategy.choose(context)
        choice = choice if isinstance(choice, Choice) else Choice(choice)
        action = context.checked(choice.action, type(self.strategy).__name__)
        if low is not None and high is not None and self.config.avoid_repeats:
            varied = self.guide.vary(observation, *map(units.action_of, (action, low, high)))
            action = units.user_action(varied).cpu().numpy().astype(float).clip(low, high)
        unusualness = self.support.unusualness(units.state_of(observation))
        row = None if choice.anchor_row is None else choice.anchor_row * self._stride
        return Proposal(action.tolist(), row, *choice[2:], unusualness)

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
        return self.guide.prefers_reset(first, np.asarray(observation, dtype=np.float32))

    def visit(self, observation: np.ndarray) -> None:
        self.guide.visit(observation)

    def record(self, query: Query) -> None:
        super().record(query)
        self.guide.record(query, self.asked)

    def learn(self) -> dict[str, Tensor]:
        self.learned += 1
        if not self.config.metric_updates:
            return {}
        generator = stream(self.seed, "query", self.learned, ranks.index())
        self.anchors.forget()
        return self.update(self.asked[: self.learned], generator)

    def begin_final_fit(self) -> FinalFit:
        kind, settings = self.config.final_fit, (self.policy, self.config, self.seed)
        if kind in ("td", "td_queries"):
            rows = self._logged + self.asked if kind == "td" else self.asked
            return TemporalDifferenceFit(*settings, rows)
        if kind == "lessons":
            self._lessons = self.guide.lessons()
            if self._objection() is None and len(self._lessons.taught.states):
                return LessonFit(*settings, self._lessons)
        return FinalFit(*settings)

    def judge(self, fit: FinalFit) -> Verdict:
        """Whether the finished fit's policy should replace the offline one."""
        self._fit_steps = fit.steps
        figures = self._lessons.figures if self._lessons else {}
        if (objection := self._objection()) is not None:
            return Verdict(False, objection, figures)
        if self._lessons is not None:
            expected = self._lessons.check
        else:
            expected = Answers.of(
                self.offline, self._logged.states[:: len(self._logged) // 1024 + 1]
            )
        adapted = fit.policy.to(expected.states.device)
        verdict = check_on_log(adapted, self.offline, expected, figures)
        if self.config.guard or verdict.accepted:
            return verdict
        return replace(verdict, accepted=True, reason=f"the guard is off; {verdict.reason}")

    def finalise(
        self, run: Callable[[FinalFit], None] = FinalFit.run
    ) -> tuple[ConcavePolicy, Verdict]:
        fit = self.begin_final_fit()
        if fit.steps:
            run(fit)
        verdict = self.judge(fit)
        return fit.policy.with_encoder_held(False), verdict

    def _objection(self) -> str | None:
        if self._lessons is None or not self.config.guard:
            return None
        if self._lessons.doubt is None and not len(self._lessons.taught.states):
            return "no query found a better action than the offline policy's"
        return self._lessons.doubt

    def state(self) -> dict[str, Any]:
        return {
            "weights": self.policy.state_dict(),
            "optimizer": self.update.optimizer.state_dict(),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.policy.load_state_dict(state["weights"])
        self.update.optimizer.load_state_dict(state["optimizer"])
        self.anchors.forget()
