"""Over the ensemble: ask what teaches most, correct the model, and improve the policy in it."""

import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from pgo2_lightning import ranks
from pgo2_lightning.dynamics.ensemble import Ensemble
from pgo2_lightning.dynamics.simulator import Simulator
from pgo2_lightning.dynamics.trend import Trend
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.queries import diagnosis
from pgo2_lightning.queries.acceptance import Diagnosis, Gain, Verdict, acting, check_on_log
from pgo2_lightning.queries.afterstates import AfterstatePlanner
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.queries.correction import Corrected, by_pseudometric, too_wide
from pgo2_lightning.queries.design import most_informative
from pgo2_lightning.queries.final_fit import Run
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.model_fit import ModelFit, episode_starts, trials_in
from pgo2_lightning.queries.modelling import Modelling
from pgo2_lightning.queries.planner import Candidate, Planner
from pgo2_lightning.queries.route_planner import RoutePlanner
from pgo2_lightning.queries.support import Support
from pgo2_lightning.seeding import derive_seed, stream

_CANDIDATES = 64
_FEWEST = 5  # queries


class ModelPlanner(Planner):
    """Far outside the log the networks know nothing, and two planners on the trend stand in."""

    def __init__(
        self,
        offline: ConcavePolicy,
        config: OnlineConfig,
        seed: int,
        log: Batch,
        support: Support,
        names: diagnosis.Names,
        modelling: Modelling,
    ) -> None:
        super().__init__(offline, config, seed)
        self.log, self.queries, self.support, self.names = log, log[:0], support, names
        self.modelling = modelling
        self.outside: list[bool] = []  # of the log, for each query
        parts = offline, config, seed, log, support, lambda: self.trend
        self.afterstates = AfterstatePlanner(*parts)
        self.routes = RoutePlanner(*parts, lambda: self.afterstates.suited)

    @property
    def model(self) -> Ensemble:
        return self.modelling.ensemble

    @cached_property
    def trend(self) -> Trend:
        return copy.deepcopy(self.model.trend).to(self.log.states.device)

    def visit(self, observation: np.ndarray) -> None:
        self.routes.visit(self.offline.units.state_of(observation))

    def record(self, query: Query, so_far: Batch) -> None:
        self.queries = so_far
        self.outside.append(not self.support.covers(so_far.states[-1:]))
        self.routes.record(so_far)

    def worth_asking(self, observation: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        state, every = self.offline.units.state_of(observation), self.offline.network.every_action()
        best = most_informative(self.offline, state, every[0, allowed], self.queries)
        return np.array([int(best.argmax())])

    def vary(self, observation: np.ndarray, action: Tensor, low: Tensor, high: Tensor) -> Tensor:
        state = self.offline.units.state_of(observation)
        if self.routes.steers(state):
            return self.routes.steer(state, action).clamp(low, high)
        centre = self.afterstates.steer(state, action, self.queries, self.outside).clamp(low, high)
        seed = derive_seed(self.seed, "candidates", len(self.queries))
        shares = SobolEngine(len(action), scramble=True, seed=seed).draw(_CANDIDATES).to(action)
        radius = 2 * self.config.explore
        lowest, highest = (centre - radius).clamp(min=low), (centre + radius).clamp(max=high)
        return most_informative(self.offline, state, lowest.lerp(highest, shares), self.queries)

    def prefers_reset(self, start: np.ndarray, observation: np.ndarray) -> bool:
        """An episode that began outside the log has little more to teach once it is back in."""
        first, now = (self.offline.units.state_of(state) for state in (start, observation))
        return self.support.covers(now) and not self.support.covers(first)

    def adapt(self, policy: ConcavePolicy, current: ConcavePolicy, run: Run) -> Candidate:
        if len(self.queries) < _FEWEST and self.config.guard:
            reason = f"fewer than {_FEWEST} queries cannot tell a change from a wrong entry"
            return policy, Verdict(False, reason)
        if too_wide(self.model, len(self.queries)):
            reason = "there are too many columns and actions to correct; train on fewer of them"
            return policy, Verdict(False, reason)
        offline, current = (copy.deepcopy(each).cpu() for each in (self.offline, current))
        corrected, found, began_outside = self._diagnose(policy, offline)
        # Machines may round differently, and every rank must take the same course.
        found, corrected.misfit = ranks.gather((found, corrected.misfit))[0]

        def in_model() -> Candidate | None:
            return self._improve(corrected, found, began_outside, policy, offline, current, run)

        def on_trend() -> Candidate | None:
            targets = self.routes.targets() or self.afterstates.targets(self.queries, self.outside)
            # These targets hold the log to the offline policy, which would undo an adaptation.
            if (
                not targets
                or not check_on_log(
                    copy.deepcopy(current), self.offline, targets.check, {}
                ).accepted
            ):
                return None
            return self.distil(policy, targets, run)

        declined: list[Verdict] = []
        for attempt in (in_model, on_trend) if corrected.distrust < 1 else (on_trend, in_model):
            if (candidate := attempt()) is None:
                continue
            verdict = ranks.gather(candidate[1])[0]
            if verdict.accepted or not self.config.guard:
                return candidate[0], replace(verdict, diagnosis=found)
            declined.append(verdict)
            if verdict.gain and not corrected.distrust and verdict.gain.high <= 0:
                break
        reason = ", and ".join(verdict.reason for verdict in declined)
        gain = next((verdict.gain for verdict in declined if verdict.gain), None)
        figures = {name: x for verdict in declined for name, x in verdict.figures.items()}
        return policy, Verdict(False, reason, figures, gain, found)

    def _diagnose(
        self, policy: ConcavePolicy, offline: ConcavePolicy
    ) -> tuple[Corrected, Diagnosis, bool]:
        """Last comes whether most of the queries' episodes began outside the log."""
        log, units = self.log.to("cpu"), offline.units
        embed = by_pseudometric(policy, log) if self.config.distance == "pseudometric" else None

        def fit(rows: Batch) -> Corrected:
            return Corrected(self.model, units, log, rows, stream(self.seed, "correction"), embed)

        rows = self.queries.to("cpu")  # no weight on a column that never varied has been trained
        rows = replace(
            rows, states=units.varied(rows.states), next_states=units.varied(rows.next_states)
        )
        corrected, kept, suspects = diagnosis.without_slips(fit, rows)
        changed = diagnosis.changed_columns(corrected, Simulator(self.model, log, log[:0]))
        findings = diagnosis.findings(corrected, changed, units, self.names)
        findings += diagnosis.changed_endings(corrected)
        trusted = corrected.distrust < 1
        cost = diagnosis.cost_of_queries(corrected, acting(offline)) if trusted else None
        outside = torch.tensor(self.outside)[kept][-len(corrected.steps) :]
        firsts = outside[corrected.steps.age == 0]
        found = Diagnosis(bool(findings), findings, suspects, cost)
        return corrected, found, 2 * int(firsts.sum()) > len(firsts)

    def _improve(
        self,
        corrected: Corrected,
        found: Diagnosis,
        began_outside: bool,
        policy: ConcavePolicy,
        offline: ConcavePolicy,
        current: ConcavePolicy,
        run: Run,
    ) -> Candidate:
        figures = {"misfit": corrected.misfit}
        asked, lags = corrected.steps, corrected.layout.lags
        beginnings = episode_starts(asked, lags)
        elsewhere = beginnings if began_outside else beginnings[:0]
        if not found.changed and self.config.guard:
            if corrected.distrust >= 1:
                reason = f"the queries show no change, and {_too_rough(corrected)}"
                return policy, Verdict(False, reason, figures)
            if self.modelling.policy_steps and not began_outside:
                reason = "the queries show nothing that the log did not, so the policy stands"
                return policy, Verdict(False, reason, figures)
        logged = corrected.layout.steps(self.log.to("cpu"))
        trials = trials_in(corrected, logged, elsewhere, corrected.unit, self.seed)
        whole = asked.age >= min(lags, int(asked.age.max()))
        pools = [logged.contexts, episode_starts(logged, lags), asked.contexts[whole], beginnings]
        settings = self.config.fit_steps, self.modelling.config.horizon, self.seed
        run(fit := ModelFit(policy, offline, trials, pools, *settings))
        if not fit.policy.is_finite():
            return policy, Verdict(False, "the update diverged", figures)
        gain = fit.gain_over(current)
        reason = _judgement(gain, len(trials.noises), corrected)
        return fit.policy, Verdict(gain.low > 0, reason, figures, gain)


def _judgement(gain: Gain, steps: int, corrected: Corrected) -> str:
    said = (
        f"in the corrected model the new policy gains {gain.value:.3g} over {steps} steps "
        f"({gain.low:.3g} to {gain.high:.3g})"
    )
    if gain.low > 0:
        return said
    if corrected.distrust >= 1:
        return f"{said}, and {_too_rough(corrected)}"
    if gain.value > 0:
        return f"{said}, which may be no gain; more queries, in a row, would narrow that"
    return f"{said}, so the current one stands"


def _too_rough(corrected: Corrected) -> str:
    remedy = "a longer log with more varied actions would help"
    if corrected.misfit > float(corrected.model.misfit.max()):
        remedy = "the queries do not follow one rule: check them, or look for a new delay"
    return (
        f"the model misses by {corrected.misfit:.0%} of a typical step, too much to trust; {remedy}"
    )
