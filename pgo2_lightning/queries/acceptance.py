"""Whether a candidate may replace the current policy."""

import copy
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pgo2_lightning import ranks
from pgo2_lightning.dynamics.simulator import Act, Simulator
from pgo2_lightning.evaluation.modelled import acting, roll_out
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.queries.distillation import Answers

# How far a fit may stray, on logged states, from the offline policy as its targets amend it: the
# share of discrete actions that differ, or the mean gap as a share of the range.
_MOST_CHANGED = 0.05
_MOST_MOVED = 0.025
# A large change is worth a less exact fit: each limit grows by this share of the change intended.
_SLACK = 0.25
STUDENT = 2.78  # 95% of five members' draws
RARE_BREACH, _GRACE = 0.01, 16  # of the steps; and steps
_LEAST_GAIN = 0.1  # spreads of reward a step, that a wholly distrusted model must promise


class Gain(NamedTuple):
    """The candidate's return less the current policy's, with a 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Diagnosis:
    """What the queries say of the system. `changed` is None where there is no model to tell."""

    changed: bool | None = None
    findings: list[str] = field(default_factory=list)
    suspects: list[int] = field(default_factory=list)  # queries that may have been told wrongly
    cost: float | None = None  # the reward that they gave up, against the offline policy's


@dataclass(frozen=True)
class Verdict:
    accepted: bool
    reason: str
    figures: dict[str, float] = field(default_factory=dict)
    gain: Gain | None = None
    diagnosis: Diagnosis = field(default_factory=Diagnosis)

    def report(self) -> dict[str, Any]:
        """As `adapt --json` and results.json give it."""
        gain = self.gain and self.gain._asdict()
        judged = {"accepted": self.accepted, "reason": self.reason, "checks": self.figures}
        return judged | {"gain": gain} | asdict(self.diagnosis)

    def unguarded(self) -> "Verdict":
        if self.accepted:
            return self
        return replace(self, accepted=True, reason=f"the guard is off; {self.reason}")


class Trial(NamedTuple):
    """One policy's rollouts, as (members, starts)."""

    returns: Tensor
    penalties: Tensor  # in the user's units
    costs: Tensor  # of the limits on observations, likewise
    steps: Tensor
    breaches: float  # the share of the steps that end beyond such a limit


class Comparison(NamedTuple):
    gain: Gain
    breaches: float
    old_breaches: float
    old_return: float

    def passes(self, margin: float = 1.0) -> bool:
        """Limits come before return. `margin` is the share of the interval to be cleared."""
        if self.old_breaches > RARE_BREACH / 2 and self.breaches < self.old_breaches / 2:
            return True
        kept = self.breaches <= max(self.old_breaches, RARE_BREACH / 2)
        return kept and self.gain.value > margin * (self.gain.value - self.gain.low)


class Trials:
    """Every policy meets the same starts, the same members and the same noise."""

    def __init__(
        self, simulator: Simulator, starts: Tensor, steps: int, rng: torch.Generator
    ) -> None:
        self.simulator, self.starts = simulator, simulator.model.each(starts)
        self.unit = simulator.rules.units.value.reward_spread
        self.noises = simulator.noise(rng, steps, *self.starts.shape[:2])

    @torch.no_grad()
    def of(self, act: Act) -> Trial:
        rollout = roll_out(self.simulator, act, self.starts, self.noises)
        penalties, costs = (
            self.unit * rollout.total(x) for x in (rollout.penalties, rollout.costs)
        )
        beyond = self.simulator.excess(rollout.contexts) > 0
        # A start beyond a limit is no policy's fault, for a while.
        excused = beyond.cumprod(1).bool() & (torch.arange(beyond.shape[1]) <= _GRACE)[:, None]
        beyond, steps = (beyond & ~excused)[:, 1:], rollout.reached().sum(1)
        breaches = float(rollout.total(beyond).sum() / steps.sum())
        return Trial(rollout.total(rollout.rewards), penalties, costs, steps, breaches)

    def of_policy(self, policy: ConcavePolicy) -> Trial:
        return self.of(acting_on_cpu(policy.settling(), self.simulator))

    def compare(self, new_policy: ConcavePolicy, old_policy: ConcavePolicy) -> Comparison:
        """The interval holds the members' spread and the starts', and the model's likely error."""
        candidate, current = self.of_policy(new_policy), self.of_policy(old_policy)
        gains = candidate.returns - current.returns
        among_starts = gains.mean(0).var(correction=0) / gains.shape[1]
        half = float(STUDENT * (gains.mean(1).var().nan_to_num() + among_starts / 2).sqrt())
        # The current policy runs on this system already, so part of its risk is no new one.
        steps, distrust = float(candidate.steps.mean()), self.simulator.distrust
        new, old = (float(t.penalties.mean() / t.steps.mean()) for t in (candidate, current))
        half += steps * (max(new - old / 2, 0) + self.unit * _LEAST_GAIN * min(distrust, 1))
        value = float(gains.mean())
        gain = Gain(value, value - half, value + half)
        own = Comparison(gain, candidate.breaches, current.breaches, float(current.returns.mean()))
        return ranks.gather(own)[0]  # machines may round differently


def acting_on_cpu(policy: ConcavePolicy, simulator: Simulator) -> Act:
    return acting(copy.deepcopy(policy).cpu(), simulator)


def check_on_log(
    adapted: ConcavePolicy, offline: ConcavePolicy, expected: Answers, metrics: dict[str, float]
) -> Verdict:
    """For a fit that is meant to leave the policy on those logged states as `expected`."""
    if not adapted.is_finite():
        return Verdict(False, "the update diverged", metrics)
    if not len(expected.states):
        return Verdict(True, "what the queries teach reaches every part of the log", metrics)
    adapted = adapted.to(expected.states.device)
    drift, intended = _distance(adapted, expected), _distance(offline, expected)
    if adapted.units.discrete:
        limit, finding = _MOST_CHANGED, f"{drift:.1%} of actions differ"
    else:
        limit, finding = _MOST_MOVED, f"actions differ by {drift:.1%} of their range"
    limit += _SLACK * intended
    reason = f"on the log, {finding} from what it and the queries call for (limit {limit:.1%})"
    return Verdict(drift <= limit, reason, metrics | {"log_drift": drift})


def _distance(policy: ConcavePolicy, expected: Answers) -> float:
    change = (Answers.of(policy, expected.states).actions - expected.actions).abs()
    return float(change.amax(1).mean() if policy.units.discrete else change.mean() / 2)
