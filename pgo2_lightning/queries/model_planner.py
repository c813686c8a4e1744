"""Over the ensemble: ask what teaches most, correct the model, and improve the policy in it."""

import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from pgo2_lightning.dynamics.ensemble import Ensemble
from pgo2_lightning.dynamics.simulator import Simulator
from pgo2_lightning.dynamics.trend import Trend
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.queries import diagnosis
from pgo2_lightning.queries.acceptance import Diagnosis, Gain, Verdict, acting
from pgo2_lightning.queries.afterstates import AfterstatePlanner
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.queries.correction import Corrected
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
_MOST_SUSPECTS = 0.1  # of the queries; more than that are no slips, but something unmodelled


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
        offline, current = (copy.deepcopy(each).cpu() for each in (self.offline, current))
        log = self.log.to("cpu")
        corrected, kept, suspects = self._corrected(copy.deepcopy(policy).cpu(), log)
        changed = diagnosis.changed_columns(corrected, Simulator(self.model, log, log[:0]))
        found = Diagnosis(
            bool(changed.any()),
            diagnosis.findings(corrected, changed, offline.units, self.names),
            suspects,
            None
            if corrected.distrust >= 1
            else diagnosis.cost_of_queries(corrected, acting(offline)),
        )
        outside = torch.tensor(self.outside)[kept][-len(corrected.steps) :]

        def in_model() -> Candidate | None:
            return self._improve(corrected, found, outside, policy, offline, current, run)

        def on_trend() -> Candidate | None:
            targets = self.routes.targets()
            targets = targets or self.afterstates.targets(self.queries, self.outside)
            return targets and self.distil(policy, targets, run)

        declined: list[Candidate] = []
        for attempt in (in_model, on_trend) if corrected.distrust < 1 else (on_trend, in_model):
            if (candidate := attempt()) is None:
                continue
            if candidate[1].accepted or not self.config.guard:
                return candidate[0], replace(candidate[1], diagnosis=found)
            declined.append(candidate)
            if candidate[1].gain and not corrected.distrust and candidate[1].gain.high <= 0:
                break
        reason = ", and ".join(verdict.reason for _, verdict in declined)
        gain = next((verdict.gain for _, verdict in declined if verdict.gain), None)
        figures = {name: x for _, verdict in declined for name, x in verdict.figures.items()}
        return policy, Verdict(False, reason, figures, gain, found)

    def _corrected(self, policy: ConcavePolicy, log: Batch) -> tuple[Corrected, Tensor, list[int]]:
        """Fitted again without its outliers; the queries that it kept; and the suspects."""
        network, states = policy.network.requires_grad_(False), self.model.layout.states
        queries = self.queries.to("cpu")

        def phi(contexts: Tensor, actions: Tensor) -> Tensor:
            features = network.encode(contexts[..., :states].flatten(0, -2))
            return network.phi(features)(actions.flatten(0, -2)[:, None]).view(
                *actions.shape[:-1], -1
            )

        def fitted(rows: Batch) -> Corrected:
            embed = None
            if self.config.distance == "pseudometric":
                some = log[:: len(log) // 1024 + 1]
                unit = phi(some.states, some.actions).var(0).mean().sqrt() + 1e-9
                embed = lambda contexts, actions: phi(contexts, actions) / unit  # noqa: E731
            generator = stream(self.seed, "correction")
            return Corrected(self.model, policy.units, log, rows, generator, embed)

        corrected = fitted(queries)
        wild = diagnosis.outliers(corrected)
        wild = torch.nn.functional.pad(wild, (len(queries) - len(wild), 0))
        # A wrong reading also spoils the next queries, which begin with it or have it as history.
        numbers = (wild.nonzero()[:, 0] + 1).tolist()
        reach = self.model.layout.lags + 1
        suspects = [n for n in numbers if not any(0 < n - other <= reach for other in numbers)]
        if (
            not numbers
            or wild.float().mean() > _MOST_SUSPECTS + (reach + 1) / len(queries)
            or wild.all()
        ):
            return corrected, torch.ones_like(wild), []
        return fitted(queries[(~wild).nonzero()[:, 0]]), ~wild, suspects

    def _improve(
        self,
        corrected: Corrected,
        found: Diagnosis,
        outside: Tensor,
        policy: ConcavePolicy,
        offline: ConcavePolicy,
        current: ConcavePolicy,
        run: Run,
    ) -> Candidate:
        figures = {"misfit": corrected.misfit}
        asked, lags = corrected.steps, corrected.layout.lags
        beginnings = episode_starts(asked, lags)
        elsewhere = (
            beginnings
            if outside[asked.age == 0].float().mean().nan_to_num() > 0.5
            else beginnings[:0]
        )
        if not found.changed and self.config.guard:
            if corrected.distrust >= 1:
                reason = f"the queries show no change, and {_too_rough(corrected)}"
                return policy, Verdict(False, reason, figures)
            if self.modelling.policy_steps and not len(elsewhere):
                reason = "the queries show nothing that the log did not, so the policy stands"
                return policy, Verdict(False, reason, figures)
        logged = corrected.layout.steps(self.log.to("cpu"))
        trials = trials_in(corrected, logged, elsewhere, corrected.unit, self.seed)
        whole = asked.age >= min(lags, int(asked.age.max()))
        pools = [logged.contexts, episode_starts(logged, lags), asked.contexts[whole], beginnings]
        steps = self.config.fit_steps
        run(
            fit := ModelFit(
                policy, offline, trials, pools, steps, self.modelling.config.horizon, self.seed
            )
        )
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
