"""Whether an adapted policy may replace the offline one."""

from dataclasses import dataclass, field

from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.lessons import Answers

# How far actions may stray where the queries taught nothing: the share of discrete actions that
# change, or the mean change of continuous ones as a share of their range.
_MOST_CHANGED = 0.05
_MOST_MOVED = 0.025


@dataclass(frozen=True)
class Verdict:
    accepted: bool
    reason: str
    figures: dict[str, float] = field(default_factory=dict)


def check_on_log(adapted: Policy, expected: Answers, figures: dict[str, float]) -> Verdict:
    if not all(parameter.isfinite().all() for parameter in adapted.parameters()):
        return Verdict(False, "the update diverged", figures)
    if not len(expected.states):
        return Verdict(True, "the queries' lessons reach every part of the log", figures)
    change = (Answers.of(adapted, expected.states).actions - expected.actions).abs()
    if adapted.units.discrete:
        drift, limit = float(change.amax(1).mean()), _MOST_CHANGED
        finding = f"{drift:.1%} of actions changed"
    else:
        drift, limit = float(change.mean() / 2), _MOST_MOVED
        finding = f"actions moved by {drift:.1%} of their range"
    reason = f"{finding} on logged states that the queries say nothing of (limit {limit:.1%})"
    return Verdict(drift <= limit, reason, figures | {"log_drift": drift})
