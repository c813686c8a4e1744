"""The content of results.json, and its summary for the terminal.

task, algo, seed, versions   what ran
log        transitions, the mean return, action coverage, PGO²'s backup and pull, the reader's
           notes, and the warnings of `pgo2 inspect`
dynamics   PGO²'s model. Its held-out errors: error_1 (in standard deviations), error_reward,
           error_horizon beside error_no_change, and the misfit (in typical steps). Whether
           training in it improved the policy, with the gain; the history_gain of a policy
           with memory; whether the policy was below_log, and was cloned
offline    return and score from the first set of starts, or null with no rollouts; steps;
           the metrics of all the starts; and their curve
online     the same for the current policy, which it names; the queries spent, and the budget;
           then the last verdict, as `pgo2 adapt --json` gives it
"""

import platform
import shlex
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from pgo2_lightning.algorithms.registry import entry_of
from pgo2_lightning.callbacks.evaluation import Measures
from pgo2_lightning.data.concerns import find_concerns
from pgo2_lightning.data.episodes import episode_returns
from pgo2_lightning.data.rows import counted
from pgo2_lightning.runs.campaign_reports import learned
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.inputs import Inputs
from pgo2_lightning.runs.settings import flatten

_PACKAGES = ("pgo2-lightning", "torch", "lightning", "gymnasium", "numpy")


def header(config: Config, inputs: Inputs) -> dict[str, Any]:
    findings, concerns = inputs.algorithm.findings(), list[str]()
    if config.data.path:
        concerns = find_concerns(inputs.log, inputs.task.space, findings["coverage"])
    if not inputs.task.needs_reward:
        concerns = [concern for concern in concerns if not concern.startswith("Every reward")]
    return {
        "task": config.task.name,
        "algo": config.algo.name,
        "seed": config.seed,
        "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
        "log": {
            "transitions": len(inputs.log),
            "return": float(episode_returns(inputs.log).mean()),
            **findings,
            "notes": list(inputs.log.notes),
            "warnings": concerns,
        },
    }


def phase(measures: Measures, steps: int) -> dict[str, Any]:
    """The first set of starts gives the headline. With no environment there is none."""
    first = next(iter(measures.values()), {})
    return {
        "return": first.get("return"),
        "score": first.get("score"),
        "steps": steps,
        "starts": measures,
    }


def hyperparameters(config: Config, results: dict[str, Any]) -> tuple[dict, dict]:
    """The config and the final figures, for TensorBoard's HParams tab."""
    settings = {
        key: value if isinstance(value, bool | int | float | str) else str(value)
        for key, value in flatten(asdict(config)).items()
    }
    figures = {
        f"result/{name}_{figure}": results[name][figure]
        for name in ("offline", "online")
        for figure in ("return", "score")
        if results[name][figure] is not None
    }
    return settings, figures | {"result/queries": results["online"]["queries"]}


def summary(config: Config, results: dict[str, Any]) -> str:
    log, before, after = results["log"], results["offline"], results["online"]
    lines = [
        f"Log: {log['transitions']:,} transitions, mean return {log['return']:.5g}, "
        f"action coverage {log['coverage']:.2f}"
        + (f"; {log['backup']} backup." if "backup" in log else "."),
        *(f"  {note}" for note in log["notes"]),
        *(f"  Check: {warning}" for warning in log["warnings"]),
        *_of_model(results.get("dynamics")),
    ]
    judged = "accepted" in after
    adapted = judged and bool(after["starts"])  # `pgo2 adapt` measures nothing
    if before["starts"]:
        asked = counted(after["queries"], "query", "queries")
        heading = "control" if config.online.control else f"after {asked}"
        heading = heading if adapted else ""
        lines.append(f"{'':24}{'offline':>10}{heading:>20}".rstrip())
    for starts, figures in before["starts"].items():
        for name in ("return", "score"):
            if figures[name] is not None:
                label = f"{name}, {starts} starts" if len(before["starts"]) > 1 else name
                later = f"{_figure(after['starts'][starts][name]):>20}" if adapted else ""
                lines.append(f"{label:24}{_figure(figures[name]):>10}{later}")
    if judged:
        lines.append(
            f"Update {'accepted' if after['accepted'] else 'declined'}: {after['reason']}."
        )
        lines += learned(after)
    elif (
        entry_of(config.algo).queries == "steps" and config.online.queries and "budget" not in after
    ):
        lines.append(
            f"No environment, so the budget of {config.online.queries} queries is for: "
            f"pgo2 ask {shlex.quote(str(config.run.dir))} --obs=..."
        )
    return "\n".join([*lines, f"Run folder: {config.run.dir}"])


def _of_model(model: dict[str, Any] | None) -> list[str]:
    if not model:
        return []
    line = f"Model: held-out error {model['error_1']:.2g} standard deviations after 1 step"
    if model["horizon"] > 1:
        line += f", and {model['error_horizon']:.2g} after {model['horizon']}"
    if model["history"]:
        line += f"; it reads {counted(model['history'], 'earlier step')}"
    lines = [f"{line}."]
    if model["improved"]:
        lines.append(f"  Training in it gains {model['gain']['value']:.3g} there.")
    if "breaches" in model:
        lines.append(f"  The policy passes a limit in {model['breaches']:.1%} of steps there.")
    if (more := model.get("history_gain")) and more["low"] > 0:
        lines.append(
            f"  A policy with memory would gain another {more['value']:.3g} "
            f"({more['low']:.3g} to {more['high']:.3g}): train with model.history=auto."
        )
    if model.get("below_log"):
        lines.append(
            "  The trained policy does worse there than the log did, so the run keeps a clone of "
            "the log's actions."
            if model["cloned"]
            else "  The policy does worse there than the log did, and a clone of the log no better."
        )
    return lines


def _figure(value: float) -> str:
    """One decimal would show a task whose returns are small as all zeros."""
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"
