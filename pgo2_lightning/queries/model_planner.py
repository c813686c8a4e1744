"""Over the ensemble: ask what teaches most, correct the model, and improve the policy in it."""

import copy
from dataclasses import replace

import numpy as np
from torch import Tensor
from torch.quasirandom import SobolEngine

from pgo2_lightning import ranks
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.dynamics.simulator import Simulator
from pgo2_lightning.dynamics.steps import Steps
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.queries import diagnosis
from pgo2_lightning.queries.acceptance import (
    RARE_BREACH,
    Comparison,
    Diagnosis,
    Verdict,
    acting_on_cpu,
    check_on_log,
)
from pgo2_lightning.queries.afterstates import AfterstatePlanner
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.queries.correction import Corrected, by_pseudometric, too_wide
from pgo2_lightning.queries.design import most_informative
from pgo2_lightning.queries.evidence import FEWEST, Evidence
from pgo2_lightning.queries.final_fit import Run
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.model_fit import ModelFit
from pgo2_lightning.queries.modelling import Modelling
from pgo2_lightning.queries.planner import Candidate, Planner
from pgo2_lightning.queries.route_planner import RoutePlanner
from pgo2_lightning.queries.shield import Shield
from pgo2_lightning.queries.support import Support
from pgo2_lightning.seeding import derive_seed, stream

_CANDIDATES = 64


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
        self.log, self.support, self.names = log, support, names
        self.modelling, self.evidence = modelling, Evidence()
        self.proposed = log[:0]  # the queries, and those whose results are not yet known
        parts = offline, config, log, support, modelling
        self.afterstates, self.routes = AfterstatePlanner(*parts), RoutePlanner(*parts)

    def visit(self, observation: np.ndarray) -> None:
        self.routes.visit(self.offline.units.state_of(observation))

    def record(self, query: Query, so_far: Batch) -> None:
        self.proposed = so_far
        self.evidence.queries.append(query)
        self.afterstates.record(so_far)
        self.routes.record(so_far)

    def observe(self, later: Transitions, told_before: int) -> None:
        self.evidence.later, self.evidence.told_before = later, told_before

    def suppose(self, observation: np.ndarray, action: Tensor) -> None:
        state = self.offline.units.state_of(observation)
        self.proposed += replace(self.log[:1], states=state, actions=action[None])

    def history(self, observation: np.ndarray) -> Tensor:
        if not self.offline.lags:
            return super().history(observation)
        contexts = self._now(observation).contexts
        return contexts[:, self.modelling.ensemble.layout.states :].to(self.log.states.device)

    def shield(
        self, observation: np.ndarray, action: Tensor, others: Tensor
    ) -> tuple[Tensor, bool]:
        simulator = self.modelling.present(self.evidence)
        policy = acting_on_cpu(self.offline, simulator)
        generator = stream(self.seed, "shield", len(self.evidence.queries))
        horizon, now = self.modelling.config.horizon, self._now(observation)
        shield = Shield(simulator, policy, now, horizon, generator)
        chosen, safe = ranks.gather(shield.choose(action.cpu(), others.cpu()))[0]
        return chosen.to(action.device), safe

    def _now(self, observation: np.ndarray) -> Steps:
        layout = self.modelling.ensemble.layout.deepened(self.modelling.rules.lags)
        rows = self.evidence.up_to(observation, self.modelling.units, layout.lags)
        return layout.steps(rows)[-1:]

    def worth_asking(self, observation: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        state, every = self.offline.units.state_of(observation), self.offline.network.every_action()
        best = most_informative(self.offline, state, every[0, allowed], self.proposed)
        return np.array([int(best.argmax())])

    def vary(self, observation: np.ndarray, action: Tensor, low: Tensor, high: Tensor) -> Tensor:
        state = self.offline.units.state_of(observation)
        if self.routes.steers(state):
            return self.routes.steer(state, action).clamp(low, high)
        centre = self.afterstates.steer(state, action).clamp(low, high)
        seed = derive_seed(self.seed, "candidates", len(self.proposed))
        shares = SobolEngine(len(action), scramble=True, seed=seed).draw(_CANDIDATES).to(action)
        radius = 2 * self.config.explore
        lowest, highest = (centre - radius).clamp(min=low), (centre + radius).clamp(max=high)
        return most_informative(self.offline, state, lowest.lerp(highest, shares), self.proposed)

    def prefers_reset(self, start: np.ndarray, observation: np.ndarray) -> bool:
        """An episode that began outside the log has little more to teach once it is back in."""
        first, now = (self.offline.units.state_of(state) for state in (start, observation))
        return self.support.covers(now) and not self.support.covers(first)

    def adapt(
        self, policy: ConcavePolicy, current: ConcavePolicy, run: Run, new_limits: bool = False
    ) -> Candidate:
        obstacle = None
        if len(self.evidence) < (FEWEST if self.config.guard else 1):
            obstacle = f"fewer than {FEWEST} queries cannot tell a change from a wrong entry"
        elif too_wide(self.modelling.ensemble, len(self.evidence)):
            obstacle = "there are too many columns and actions to correct; train on fewer of them"
        if obstacle and new_limits:
            return self._improve(self.modelling.simulator(), policy, current, run)
        if obstacle:
            return policy, Verdict(False, obstacle)
        corrected, differs, found, began_outside = self._diagnose(policy)

        def in_model() -> Candidate | None:
            if not (differs or new_limits) and self.config.guard and current is self.offline:
                metrics = {"misfit": corrected.misfit}
                if corrected.distrust >= 1:
                    reason = f"no change can be made out, and {_too_rough(corrected)}"
                    return policy, Verdict(False, reason, metrics)
                if self.modelling.policy_steps and not began_outside:
                    reason = "the system shows nothing that the log did not, so the policy stands"
                    return policy, Verdict(False, reason, metrics)
            return self._improve(corrected, policy, current, run, began_outside)

        def on_trend() -> Candidate | None:
            if self.offline.lags or new_limits or self.modelling.limits.on_observations:
                return None  # they know nothing of history, or of limits
            if self.routes.start is not None:
                return self.routes.adapt(current)
            if not (targets := self.afterstates.targets()):
                return None
            # These targets hold the log to the offline policy, which would undo an adaptation.
            kept = check_on_log(copy.deepcopy(current), self.offline, targets.check, {}).accepted
            return self.distil(policy, targets, run) if kept else None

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
        metrics = {name: x for verdict in declined for name, x in verdict.figures.items()}
        return policy, Verdict(False, reason, metrics, gain, found)

    def _diagnose(self, policy: ConcavePolicy) -> tuple[Corrected, bool, Diagnosis, bool]:
        """With whether the correction matters, and whether most episodes began outside the log."""
        modelling, units = self.modelling, self.modelling.units
        by_phi = self.config.distance == "pseudometric"
        embed = by_pseudometric(policy, modelling.rows) if by_phi else None
        corrected, suspects = modelling.corrected(self.evidence.rows(units), embed)
        found = diagnosis.diagnose(corrected, logged := modelling.simulator(), units, self.names)
        differs = bool(found.changed)
        found = diagnosis.as_far_as_known(found, corrected, logged, self.support)
        if self.evidence.speaking:
            offline = acting_on_cpu(self.offline.settling(), corrected)
            cost = diagnosis.cost_of_queries(corrected, offline) if corrected.distrust < 1 else None
            found = replace(found, suspects=suspects, cost=cost)
        firsts = corrected.steps.contexts[corrected.steps.age == 0, : corrected.layout.states]
        inside = sum(
            self.support.covers(state[None].to(self.log.states.device)) for state in firsts
        )
        # Machines may round differently, and every rank must take the same course.
        return corrected, *ranks.gather((differs, found, 2 * inside < len(firsts)))[0]

    def _improve(
        self,
        simulator: Simulator,
        policy: ConcavePolicy,
        current: ConcavePolicy,
        run: Run,
        began_outside: bool = False,
    ) -> Candidate:
        parts = simulator, self.modelling, policy, self.offline, self.config.fit_steps
        run(fit := ModelFit(*parts, began_outside=began_outside))
        metrics = {"misfit": simulator.misfit}
        if not fit.policy.is_finite():
            return policy, Verdict(False, "the update diverged", metrics)
        compared = fit.trials.compare(fit.policy, current)
        if self.modelling.limits.on_observations:
            metrics["breaches"] = compared.breaches if compared.passes() else compared.old_breaches
        reason = _judgement(compared, len(fit.trials.noises), simulator)
        return fit.policy, Verdict(compared.passes(), reason, metrics, compared.gain)


def _judgement(compared: Comparison, steps: int, simulator: Simulator) -> str:
    gain, model = compared.gain, "corrected model" if isinstance(simulator, Corrected) else "model"
    said = (
        f"in the {model} the new policy gains {gain.value:.3g} over {steps} steps "
        f"({gain.low:.3g} to {gain.high:.3g})"
    )
    if max(compared.breaches, compared.old_breaches) > RARE_BREACH / 2:
        said += (
            f" and passes a limit in {compared.breaches:.1%} of steps, against "
            f"{compared.old_breaches:.1%}"
        )
    if compared.passes():
        return said
    if simulator.distrust >= 1:
        return f"{said}, and {_too_rough(simulator)}"
    if gain.low <= 0 < gain.value:
        return f"{said}, which may be no gain; more queries, in a row, would narrow that"
    return f"{said}, so the current one stands"


def _too_rough(simulator: Simulator) -> str:
    remedy = "a longer log with more varied actions would help"
    if simulator.misfit > float(simulator.model.misfit.max()):
        remedy = "the new steps do not follow one rule: check them, or look for a new delay"
    return (
        f"the model misses by {simulator.misfit:.0%} of a typical step, too much to trust; {remedy}"
    )
