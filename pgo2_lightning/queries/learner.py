"""Algorithm 2, with no Lightning in it: propose, record, learn, finalise."""

import copy
import hashlib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning import ranks
from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.data.table import tabulate
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.losses.config import MetricConfig
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.policies.tensor_files import read_tensors, write_tensors
from pgo2_lightning.queries.anchors import AnchorIndex
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.queries.final_fit import FinalFit, LessonFit, TemporalDifferenceFit
from pgo2_lightning.queries.guard import Verdict, check_on_log
from pgo2_lightning.queries.guides import GraphGuide, Guide, RegressionGuide
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.lessons import Answers, Lessons
from pgo2_lightning.queries.metric_update import MetricUpdate
from pgo2_lightning.queries.strategies import Choice, QueryContext, make_strategy
from pgo2_lightning.queries.support import Support
from pgo2_lightning.seeding import derive_seed, stream
from pgo2_lightning.solvers.config import SolverConfig

FORMAT = 1


class Proposal(NamedTuple):
    action: list[float] | int  # in the user's units
    anchor_row: int | None
    anchor_distance: float | None
    lower_bound: float | None  # on that distance
    unusualness: float  # of the state: 0 in the thick of the log, 1 beyond every logged row


class OnlineLearner:
    """Its state is a function of the offline policy, the queries and the seed alone.

    So `propose` and `prefers_reset` change nothing, and a checkpoint only saves time.
    """

    def __init__(
        self,
        offline: Policy,
        log: Transitions,
        online: OnlineConfig,
        metric: MetricConfig,
        solver: SolverConfig,
        seed: int,
    ) -> None:
        self.offline, self.log, self.config, self.seed = offline, log, online, seed
        self.policy = copy.deepcopy(offline)
        self.queries: list[Query] = []
        self.learned = 0
        self.strategy = make_strategy(online.strategy)
        self._logged = Batch.of(log, offline.units)
        self._asked = self._logged[:0]
        self.support = Support(self._logged.states, seed)
        self.anchors = AnchorIndex(self.policy.network, self._logged.states, online, solver, seed)
        self.update = MetricUpdate(self.policy, offline, self._logged, online, metric)
        table = tabulate(log, offline.units.space)
        self.guide: Guide = (
            GraphGuide(offline, table, online)
            if table is not None and table.deterministic
            else RegressionGuide(offline, self._logged, self.support, online, seed)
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
        """The next query's action, within any limits given, which must lie inside the space."""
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
        return Proposal(action.tolist(), *choice[1:], unusualness)

    def prefers_reset(self, observation: np.ndarray) -> bool:
        """Whether going back to where this episode began would serve better than going on."""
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

    def record(self, query: Query) -> None:
        units = self.offline.units
        self.queries.append(query)
        self._asked = self._asked + Batch(
            units.state_of(query.observation),
            units.action_of([query.action]),
            units.mean.new_tensor([query.reward]),
            units.state_of(query.next_observation),
            torch.tensor([query.terminated], device=units.mean.device),
        )
        self.guide.record(query, self._asked)

    def learn(self) -> dict[str, Tensor]:
        """Update the metric on the first recorded query that it has not yet learned from."""
        self.learned += 1
        if not self.config.metric_updates:
            return {}
        generator = stream(self.seed, "query", self.learned, ranks.index())
        figures = self.update(self._asked[: self.learned], generator)
        return figures | {"solver/anchor_drift": torch.tensor(self.anchors.refresh())}

    def begin_final_fit(self) -> FinalFit:
        kind, settings = self.config.final_fit, (self.policy, self.config, self.seed)
        if kind in ("td", "td_queries"):
            rows = self._logged + self._asked if kind == "td" else self._asked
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
            expected = Answers.of(self.offline, self._logged.states[:: len(self.log) // 1024 + 1])
        adapted = fit.policy.to(expected.states.device)
        verdict = check_on_log(adapted, self.offline, expected, figures)
        if self.config.guard or verdict.accepted:
            return verdict
        return replace(verdict, accepted=True, reason=f"the guard is off; {verdict.reason}")

    def finalise(self) -> tuple[Policy, Verdict]:
        """The whole final fit at once: the adapted policy, and whether to use it."""
        fit = self.begin_final_fit()
        for step in range(fit.steps):
            fit.step(step)
        return fit.policy, self.judge(fit)

    def _objection(self) -> str | None:
        if self._lessons is None or not self.config.guard:
            return None
        if self._lessons.doubt is None and not len(self._lessons.taught.states):
            return "no query found a better action than the offline policy's"
        return self._lessons.doubt

    def save(self, path: Path) -> None:
        content = {
            "format": FORMAT,
            "learned": self.learned,
            "queries": self._fingerprint(self.learned),
            "weights": self.policy.state_dict(),
            "optimizer": self.update.optimizer.state_dict(),
            "anchor_weights": self.anchors.cached_network.state_dict(),
        }
        write_tensors(path, content)

    def restore(self, path: Path) -> None:
        """On a new learner, skip what a checkpoint has learned, if it was these same queries."""
        if not path.exists():
            return
        content = read_tensors(path, FORMAT)
        if content["queries"] == self._fingerprint(content["learned"]):
            self.learned = content["learned"]
            self.policy.load_state_dict(content["weights"])
            self.update.optimizer.load_state_dict(content["optimizer"])
            self.anchors.cached_network.load_state_dict(content["anchor_weights"])

    def _fingerprint(self, count: int) -> str:
        return hashlib.sha256(repr(self.queries[:count]).encode()).hexdigest()
