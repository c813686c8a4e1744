"""The sections' facts as a few sentences: what can be said, and what cannot."""

import math
from typing import Any

from pgo2_lightning.data.rows import counted
from pgo2_lightning.queries.evidence import FEWEST

_HEADLINES = {
    "better": "The policy is expected to do better than the present controller.",
    "worse": "The policy is expected to do worse than the present controller.",
    "unclear": "It is not clear whether the policy is better than the present controller.",
    None: "This run cannot tell whether the policy is better than the present controller.",
}


def figure(value: Any, digits: int = 4) -> str:
    """With no exponent, unless it is tiny or huge. Text stays as it is."""
    if value is None or isinstance(value, str):
        return "–" if value is None else value
    if not 1e-5 <= abs(value) < 1e12:
        return f"{value + 0:.{digits}g}".replace("-", "−") if value else "0"
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    text = f"{value:,.{decimals}f}".replace("-", "−")
    return text.rstrip("0").rstrip(".") if decimals else text


def interval(estimate: dict[str, float]) -> str:
    value, low, high = (figure(estimate[key], 3) for key in ("value", "low", "high"))
    return f"{value} ({low} to {high})" if low != high else f"{value} (no spread was measured)"


def verdict(facts: dict[str, Any]) -> dict[str, Any]:
    found, change, asked = facts["comparison"], facts["change"], facts["queries"]
    ours, later, points = found["estimate"], found["later"], []
    if ours is None:
        points.append(f"There is no estimate of its score: {found['reason']}.")
    elif found["outcome"] is None:
        points.append(
            f"In a model of the system it scores {interval(ours)}. The present controller has no "
            f"score since the system changed; before that it scored {interval(found['log'])}."
        )
    else:
        source = later["source"] if later else "the log"
        points.append(
            f"In a model of the system it scores {interval(ours)}. In {source} the controller "
            f"scored {interval(later or found['log'])}. Higher is better."
        )
    if change["changed"]:
        points.append(f"The system has changed since the first log: {change['findings'][0]}")
        if facts["policies"]["behind"]:
            points.append("The policy has not learned from the latest of that evidence.")
    elif change["changed"] is not None:
        points.append("The system shows no change since the first log.")
    if found["offline"]:
        points.append(
            f"Had it learned from the first log alone, it would score {interval(found['offline'])}."
        )
    if not facts["limits"]["trained"]:
        points.append("The policy is not known to keep the limits on readings. Do not use it yet.")
    elif ours and found["breaches"]:
        points.append(f"In the model it passes a limit in {found['breaches']:.1%} of steps.")
    if asked["used"]:
        points.append(f"{asked['used']:,} of {asked['budget']:,} real tries have been spent.")
    if change["suspects"]:
        points.append(f"{counted(len(change['suspects']), 'try', 'tries')} may be entered wrongly.")
    if warnings := facts["data"]["warnings"]:
        points.append(f"The log has {counted(len(warnings), 'warning')} to check.")
    return {"outcome": found["outcome"], "headline": _HEADLINES[found["outcome"]], "points": points}


def unknowns(facts: dict[str, Any]) -> list[str]:
    found, model, asked = facts["comparison"], facts["model"], facts["queries"]
    tested = bool(asked["used"] or facts["data"]["later"])
    doubts = {
        "How the policy does on the real system. A model cannot show that, so "
        "begin with a supervised trial.": True,
        "Whether the system still behaves as it did in the log. No try and no later log has "
        "tested that.": not tested,
        f"Whether the system has changed. That takes a model, and a later log or at least {FEWEST} "
        "tries.": tested and facts["change"]["changed"] is None,
        "What the present controller scores on the changed system. A recent log would show "
        "that.": facts["change"]["changed"] and found["log"] and not found["later"],
        "Whether the model is right. Its errors on the log are too large to trust its "
        "predictions.": model.get("trusted") is False,
        "What happens outside the ranges that the log covers, such as at start-up or in a "
        "fault.": True,
        "Any cost that the reward leaves out, such as wear or energy.": facts["data"]["rewarded"],
        "Whether what the log shows is good control. With no reward, the policy can only "
        "imitate it.": not facts["data"]["rewarded"],
        "Whether the limits on readings hold on the real system. They rest on the model, and "
        "replace no interlock.": facts["limits"]["observations"],
    }
    return [doubt for doubt, applies in doubts.items() if applies]
