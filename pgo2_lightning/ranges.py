"""What each setting may be, beyond its type."""

from collections.abc import Callable
from typing import Any

from pgo2_lightning.errors import UserError, unknown_name

_CHOICES = {
    "task.maze": ("umaze", "medium", "large"),
    "task.reward": ("dense", "sparse"),
    "algo.preset": ("default", "published"),
    "algo.backup": ("auto", "max", "in_sample", "tabular"),
    "offline.precision": ("auto", "fp32", "bf16"),
    "solver.method": ("gradient", "newton"),
    "online.final_fit": ("lessons", "td", "td_queries", "none"),
    "online.distance": ("euclidean", "pseudometric"),
    "trainer.accelerator": ("cpu", "gpu", "cuda", "auto"),
}

# Every other number must be positive.
_RANGES: list[tuple[str, Callable[[float], bool], str]] = [
    ("at least 0 and below 1", lambda x: 0 <= x < 1, "algo.gamma metric.gamma"),
    ("between 0 and 1", lambda x: 0 < x < 1, "algo.expectile algo.lcb.confidence"),
    ("between 0 and 1", lambda x: 0 < x < 1, "algo.dueling_expectile"),
    ("from 1 to 100", lambda x: 1 <= x <= 100, "algo.return_steps"),
    ("between 0 and 1", lambda x: 0 < x < 1, "algo.o2rl.online_share algo.bcq.threshold"),
    ("from 0 to 1", lambda x: 0 <= x <= 1, "algo.bcq.pessimism algo.bear.pessimism"),
    ("from 0 to 1", lambda x: 0 <= x <= 1, "algo.bear.warm_up"),
    ("from 0 to 0.5", lambda x: 0 <= x <= 0.5, "offline.held_out"),
    ("from 2 to 100", lambda x: 2 <= x <= 100, "dynamics.members"),
    ("from 0 to 100", lambda x: 0 <= x <= 100, "dynamics.history model.history"),
    ("from 1 to 1,000", lambda x: 1 <= x <= 1000, "dynamics.horizon"),
    ("from 1 to 1,000", lambda x: 1 <= x <= 1000, "algo.lspi.centres"),
    ("from 0 to 1", lambda x: 0 <= x <= 1, "algo.wide_coverage online.explore"),
    ("from 0 to 1", lambda x: 0 <= x <= 1, "algo.exploration algo.tau online.replay_share"),
    ("from 0 to 10,000", lambda x: 0 <= x <= 10_000, "online.queries"),
    ("from 100 to 10,000,000", lambda x: 100 <= x <= 10_000_000, "task.log_rows"),
    (
        "0 or more",
        lambda x: x >= 0,
        "algo.td3.smoothing algo.td3.alpha algo.iql.sharpness algo.cql.weight algo.cql.gap "
        "algo.bcq.perturbation algo.bear.threshold algo.bear.dual_lr algo.ploff.actor_weight "
        "algo.ploff.critic_weight algo.lcb.strength task.log_seed "
        "seed task.layout algo.pull algo.prior_sharpness algo.shared_lr_share metric.updates "
        "model.fourier_features solver.tolerance online.metric_updates dynamics.policy_steps "
        "algo.value_steps algo.weight_decay "
        "evaluation.episodes evaluation.first_seed evaluation.every",
    ),
]
_RULES = {key: (words, holds) for words, holds, keys in _RANGES for key in keys.split()}


def check_value(key: str, value: Any) -> None:
    if key == "model.history" and value != "auto" and type(value) is not int:
        raise UserError(f"model.history must be auto, or from 0 to 100, not {value}.")
    if key in _CHOICES and value not in _CHOICES[key]:
        raise unknown_name(key, value, _CHOICES[key])
    words, holds = _RULES.get(key, ("above 0", lambda x: x > 0))
    if type(value) in (int, float) and not holds(value):
        raise UserError(f"{key} must be {words}, not {value}.")
