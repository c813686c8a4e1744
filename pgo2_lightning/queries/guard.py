"""Whether an adapted policy may replace the offline one."""

from dataclasses import dataclass, field

from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.queries.lessons import Answers

# How far the final fit may stray, on logged states, from the offline policy as the lessons amend
# it: the share of discrete actions that differ, or the mean gap as a share of the range.
_MOST_CHANGED = 0.05
_MOST_MOVED = 0.025
# A large lesson is worth a less exact fit: each limit grows by this share of the change intended.
_SLACK = 0.25


@dataclass(frozen=True)
class Verdict:
    accepted: bool
    reason: str
    figures: dict[str, float] = field(default_factory=dict)


def check_on_log(
    adapted: ConcavePolicy, offline: ConcavePolicy, expected: Answers, figures: dict[str, float]
) -> Verdict:
    if not adapted.is_finite():
        return Verdict(False, "the update diverged", figures)
    if not len(expected.states):
        return Verdict(True, "the queries' lessons reach every part of the log", figures)
    drift, intended = _distance(adapted, expected), _distance(offline, expected)
    if adapted.units.discrete:
        limit, finding = _MOST_CHANGED, f"{drift:.1%} of actions differ"
    else:
        limit, finding = _MOST_MOVED, f"actions differ by {drift:.1%} of their range"
    limit += _SLACK * intended
    reason = f"on the log, {finding} from what it and the queries call for (limit {limit:.1%})"
    return Verdict(drift <= limit, reason, figures | {"log_drift": drift})


def _distance(policy: ConcavePolicy, expected: Answers) -> float:
    change = (Answers.of(policy, expected.states).actions - expected.actions).abs()
    return float(change.amax(1).mean() if policy.units.discrete else change.mean() / 2)
