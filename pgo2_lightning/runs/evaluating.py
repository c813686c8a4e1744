"""What a run's policy is worth: by rollouts, or from the run's log alone."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pgo2_lightning.data.concerns import doubtful_ends
from pgo2_lightning.data.storage import open_log
from pgo2_lightning.errors import Unsuited, UserError
from pgo2_lightning.evaluation.config import ASKED_EPISODES
from pgo2_lightning.evaluation.fitted_q import FittedQ
from pgo2_lightning.evaluation.intervals import mean_return
from pgo2_lightning.evaluation.least_squares import LeastSquares
from pgo2_lightning.evaluation.rollouts import chosen_starts, roll_out
from pgo2_lightning.networks.encoders import is_image
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.runs.compose import load_config
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.folder import OFFLINE, RunFolder
from pgo2_lightning.runs.policy_choice import choose_policy

# From this chance of leaving the log on, the estimate comes with a warning.
_OUTSIDE_LIMIT = 0.1
_FEW_STARTS = 10
_DECAYS = {"lsmc": 1.0, "lstd": 0.0, "lstd-lambda": 0.7}  # each method's λ


def evaluate_run(
    run: Path,
    policy_name: str = "current",
    method: str = "auto",
    decay: float | None = None,
    incremental: bool = False,
) -> dict[str, Any]:
    """Reads the run folder and changes nothing in it."""
    if decay is not None and (method != "lstd-lambda" or not 0 <= decay <= 1):
        raise UserError("--lambda is a number from 0 to 1, and goes with --method lstd-lambda.")
    if incremental and method not in _DECAYS:
        raise UserError(f"--incremental goes with --method {', '.join(_DECAYS)}.")
    folder = RunFolder.trained(run)
    config = load_config(folder.config)
    name, policy = choose_policy(folder, policy_name)
    torch.set_num_threads(config.trainer.threads)
    custom = config.task.name == "custom"
    if method == "rollouts" and custom and config.task.env_id is None:
        raise UserError(f"{run} allows no rollouts: it has no task.env_id.")
    if method == "auto":
        simulated = not custom or (config.task.env_id and config.evaluation.episodes)
        method = "rollouts" if simulated else "fitted-q"
    config.evaluation.episodes = config.evaluation.episodes or ASKED_EPISODES
    report: dict[str, Any] = {"policy": name, "method": method}
    if method == "rollouts":
        return report | _by_rollouts(policy, config, folder)
    if is_image(policy.units.state_shape):
        raise Unsuited(f"--method {method} does not suit images: nearness in pixels means little.")
    log, settings = (
        open_log(folder.log),
        (policy.units.space, policy.units.value.gamma, config.seed),
    )
    if method == "fitted-q":
        return report | _from_log(FittedQ(log, *settings), policy, name)
    report["lambda"] = _DECAYS[method] if decay is None else decay
    report |= _from_log(LeastSquares(log, *settings, report["lambda"], incremental), policy, name)
    if report["lambda"] and not policy.units.discrete:
        report["warnings"].append(
            "A continuous action seldom equals the logged one, so the policy's value is in effect "
            "LSTD's. The chosen method does apply to the log's own value."
        )
    return report


def _by_rollouts(policy: Policy, config: Config, folder: RunFolder) -> dict[str, Any]:
    from pgo2_lightning.runs.inputs import make_task  # which brings in Lightning

    task, sets, warnings = make_task(config, folder), {}, []
    gamma = policy.units.value.gamma
    for name, starts in chosen_starts(task, config.evaluation.max_starts).items():
        episodes = roll_out(policy.act, task.make_env, starts, config.evaluation.max_steps)
        total = float(np.mean([episode.total() for episode in episodes]))
        discounted = np.array([episode.total(gamma) for episode in episodes])
        reference = task.reference(starts)
        sets[name] = {
            "episodes": len(episodes),
            "return": total,
            "score": reference and reference.score(total),
            "estimate": asdict(mean_return(discounted, gamma)),
        }
        if len(episodes) == 1:
            warnings.append("One episode shows no spread, so the interval has no width.")
    return {**next(iter(sets.values())), "starts": sets, "warnings": warnings}


def _from_log(evaluation: FittedQ | LeastSquares, policy: Policy, name: str) -> dict[str, Any]:
    fitted = evaluation.of_policy(policy.act)
    warnings = list(doubtful_ends(evaluation.log))
    if fitted.outside_support >= _OUTSIDE_LIMIT:
        warnings.append(
            f"The policy leaves the log's support: in {fitted.outside_support:.0%} of episodes it "
            "takes an action unlike any logged near that state. The estimate borrows from "
            "other rows there, and the true value may lie far outside the interval."
        )
    if name != OFFLINE:
        warnings.append(
            "This policy has learned from queries, and the log is older than they are. If the "
            "system has changed since, this is the policy's value on the old system, where a "
            "correct adaptation looks like a loss."
        )
    if len(evaluation.starts) < _FEW_STARTS:
        warnings.append(
            f"The log has few episode starts ({len(evaluation.starts)}). The value holds from "
            "there, and says little of other starts."
        )
    return {
        "episodes": len(evaluation.starts),
        "estimate": asdict(fitted.estimate),
        "log_estimate": asdict(evaluation.of_log().estimate),
        "outside_support": fitted.outside_support,
        "warnings": warnings,
    }
