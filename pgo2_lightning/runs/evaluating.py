"""What a run's policy is worth: by rollouts, in its model, or from a log alone."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pgo2_lightning.data.concerns import doubtful_ends
from pgo2_lightning.data.episodes import episode_ends, episode_starts
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.dynamics.simulator import Simulator
from pgo2_lightning.errors import Unsuited, UserError
from pgo2_lightning.evaluation.config import ASKED_EPISODES
from pgo2_lightning.evaluation.fitted_q import FittedQ
from pgo2_lightning.evaluation.intervals import half_width, mean_return
from pgo2_lightning.evaluation.least_squares import LeastSquares
from pgo2_lightning.evaluation.model_estimate import estimate_in, estimate_in_table, unseen_pushes
from pgo2_lightning.evaluation.modelled import acting
from pgo2_lightning.evaluation.rollouts import chosen_starts, roll_out
from pgo2_lightning.networks.encoders import is_image
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.policies.units import discounted_returns
from pgo2_lightning.queries.correction import Corrected
from pgo2_lightning.queries.evidence import FEWEST, Evidence
from pgo2_lightning.queries.modelling import Modelling
from pgo2_lightning.runs.compose import load_config
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.folder import OFFLINE, RunFolder
from pgo2_lightning.runs.loading import open_evidence, open_modelling
from pgo2_lightning.runs.policy_choice import choose_policy
from pgo2_lightning.runs.updating import lessons_of, read_later
from pgo2_lightning.seeding import stream

_OUTSIDE_LIMIT = 0.1  # from this chance of leaving the log on, it cannot tell
_FEW_STARTS, _BLOCKS = 10, 20
_DECAYS = {"lsmc": 1.0, "lstd": 0.0, "lstd-lambda": 0.7}  # each method's λ


def evaluate_run(
    run: str | Path,
    policy_name: str = "current",
    method: str = "auto",
    decay: float | None = None,
    incremental: bool = False,
    data: str | None = None,
) -> dict[str, Any]:
    """Reads the run folder and changes nothing in it. `data` is a second log to judge by."""
    if decay is not None and (method != "lstd-lambda" or not 0 <= decay <= 1):
        raise UserError("--lambda is a number from 0 to 1, and goes with --method lstd-lambda.")
    if incremental and method not in _DECAYS:
        raise UserError(f"--incremental goes with --method {', '.join(_DECAYS)}.")
    folder = RunFolder.trained(run)
    config = load_config(folder.config)
    name, policy = choose_policy(folder, policy_name)
    torch.set_num_threads(config.trainer.threads)
    custom, report = config.task.name == "custom", dict[str, Any](policy=name)
    simulated = not custom or (config.task.env_id and config.evaluation.episodes)
    has_env = not custom or config.task.env_id is not None
    if method == "rollouts" or (method == "auto" and simulated and data is None):
        if data is not None or not has_env:
            raise UserError(
                "--method rollouts needs a run with a task.env_id, and takes no --data."
            )
        config.evaluation.episodes = config.evaluation.episodes or ASKED_EPISODES
        return report | {"method": "rollouts"} | _by_rollouts(policy, config, folder)
    if is_image(policy.units.state_shape):
        remedy = "use --method rollouts" if has_env else "it takes rollouts, and so a task.env_id"
        raise Unsuited(f"A log of images gives no estimate: {remedy}.")
    modelling = open_modelling(folder, config, folder.open_log(), policy)
    modelling.saves = False
    log, evidence = modelling.log, open_evidence(folder)
    if data is not None:
        log = read_later(config, modelling, data)
    if method == "auto":
        # Networks would only blur a finite system's chances.
        corrects = evidence and (modelling.table is not None or name != OFFLINE)
        method = "fitted-q" if modelling.recurs and not corrects else "model"
    if not log.rewards.any():
        reason = "the log has no reward"
        return report | {"method": method, "estimate": None, "reason": reason, "warnings": []}
    report["method"] = method
    if method == "model":
        if data is not None:
            evidence = Evidence(later=lessons_of(log, modelling)[0])
        enough = modelling.has_ensemble and len(evidence) >= FEWEST
        present = modelling.present(evidence) if enough else None
        return report | in_model(modelling, evidence, policy, log, present)
    if policy.lags or policy.guard.rate_limited:
        reason = f"{method} cannot follow a policy that reads its last action or its history"
        return report | {"estimate": None, "reason": reason, "warnings": []}
    warnings = []
    if data is None and name != OFFLINE:
        warnings.append(
            "This policy has learned since the log was written. If the system has changed, this is "
            "its value on the old system, where a correct adaptation looks like a loss."
        )
    settings = log, policy.units.space, policy.units.value.gamma, config.seed
    if method == "fitted-q":
        return report | _from_log(FittedQ(*settings), policy, warnings)
    report["lambda"] = _DECAYS[method] if decay is None else decay
    if report["lambda"] and not policy.units.discrete:
        warnings.append(
            "A continuous action seldom equals the logged one, so the policy's value is in effect "
            "LSTD's. The chosen method does apply to the log's own value."
        )
    evaluation = LeastSquares(*settings, report["lambda"], incremental)
    return report | _from_log(evaluation, policy, warnings)


def in_model(
    modelling: Modelling,
    evidence: Evidence,
    policy: Policy,
    log: Transitions,
    present: Simulator | None,
) -> dict[str, Any]:
    """From that log's starts, in the table with the evidence, or else in the `present` ensemble."""
    starts = _starts(log, policy.units.value.gamma)
    if modelling.table is not None:
        corrected, steps = bool(evidence), evidence.steps()
        found = estimate_in_table(modelling.table, steps, policy, log.observations[starts])
    else:
        corrected, simulator = isinstance(present, Corrected), present or modelling.simulator()
        logged = simulator.wide.steps(Batch.of(log, modelling.units))
        writer = simulator.model if log is modelling.log else simulator
        hidden = torch.zeros(0, len(starts), simulator.layout.modelled)
        if simulator.layout.lags:
            hidden = unseen_pushes(writer, simulator.model, logged, torch.from_numpy(starts))
        act, generator = acting(policy, simulator), stream(modelling.seed, "estimate")
        found = estimate_in(simulator, act, logged.contexts[starts], hidden, generator)
    return {
        "episodes": len(starts),
        "corrected": corrected,
        "estimate": found.estimate and asdict(found.estimate),
        "reason": found.reason,
        "log_estimate": own_value(log, policy.units.value.gamma),
        "breaches": found.breaches if modelling.limits.on_observations else None,
        "warnings": _doubts(log, len(starts)),
    }


def own_value(log: Transitions, gamma: float) -> dict[str, Any]:
    """What its controller earned."""
    starts, blocks = _starts(log, gamma), np.array_split(log.rewards, min(_BLOCKS, len(log)))
    found = mean_return(discounted_returns(log, gamma)[starts], gamma)
    # An episode that was cut off goes on at the mean reward, whose own error so counts too.
    ends = episode_ends(log)[np.searchsorted(episode_ends(log), starts)]
    assumed = (
        np.mean(gamma ** (ends + 1 - starts) * ~log.terminated[ends]) if len(starts) > 1 else 1
    )
    error = half_width(np.array([block.mean() for block in blocks]) / len(blocks))
    error *= float(assumed) / (1 - gamma)
    return asdict(replace(found, low=found.low - error, high=found.high + error))


def _starts(log: Transitions, gamma: float) -> np.ndarray:
    """One every two horizons, if it has few: a month is not to be judged by its first hours."""
    starts = episode_starts(log)
    if len(starts) >= _FEW_STARTS or log.terminated.any():
        return starts
    return np.union1d(starts, np.arange(0, len(log), round(2 / (1 - gamma))))


def _by_rollouts(policy: Policy, config: Config, folder: RunFolder) -> dict[str, Any]:
    from pgo2_lightning.runs.inputs import make_task  # which brings in Lightning

    task, sets, warnings = make_task(config, folder), {}, []
    gamma = policy.units.value.gamma
    for name, starts in chosen_starts(task, config.evaluation.max_starts).items():
        episodes = roll_out(policy, task.make_env, starts, config.evaluation.max_steps)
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


def _from_log(
    evaluation: FittedQ | LeastSquares, policy: Policy, warnings: list[str]
) -> dict[str, Any]:
    fitted, reason = evaluation.of_policy(policy.act), None
    if fitted.outside_support >= _OUTSIDE_LIMIT:
        reason = (
            f"the policy leaves the log's support: in {fitted.outside_support:.0%} of episodes it "
            "takes an action unlike any logged near that state"
        )
    return {
        "episodes": len(evaluation.starts),
        "estimate": None if reason else asdict(fitted.estimate),
        "reason": reason,
        "log_estimate": asdict(evaluation.of_log().estimate),
        "outside_support": fitted.outside_support,
        "warnings": _doubts(evaluation.log, len(evaluation.starts)) + warnings,
    }


def _doubts(log: Transitions, starts: int) -> list[str]:
    few = (
        f"The log has few episode starts ({starts}). The value holds from there, and says little "
        "of other starts."
    )
    return [*doubtful_ends(log), *[few] * (starts < _FEW_STARTS)]
