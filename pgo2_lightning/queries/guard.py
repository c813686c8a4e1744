"""Whether an adapted policy may replace the offline one."""

from dataclasses import dataclass, field

from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.lessons import Answers

# How far the final fit may stray, on logged states, from the offline policy as the lessons amend
# it: the share of discrete actions that differ, or the mean gap as a share of the range.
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
        finding = f"{drift:.1%} of actions differ"
    else:
        drift, limit = float(change.mean() / 2), _MOST_MOVED
        finding = f"actions differ by {drift:.1%} of their range"
    reason = f"on the log, {finding} from what it and the queries call for (limit {limit:.1%})"
    return Verdict(drift <= limit, reason, figures | {"log_drift": drift})
