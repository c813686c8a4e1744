"""Say whether a log is fit to learn from.

It takes the same data.* and task.* settings as `pgo2 train`:

    pgo2 inspect log.csv --plot log.png
    pgo2 inspect log.csv data.columns.actions=valve task.action_low=[0] task.action_high=[100]
"""

import argparse
import json
import math
import textwrap
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, cast

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.spaces import ActionSpace, BoxActions, DiscreteActions
from pgo2_lightning.errors import UserError, unknown_name
from pgo2_lightning.tasks.config import TaskConfig

_MOST_COLUMNS = 40
_LISTS = (
    "data.columns.observations",
    "data.columns.actions",
    "data.columns.next_observations",
    "task.action_low",
    "task.action_high",
)


@dataclass
class _Settings:
    data: DataConfig = field(default_factory=DataConfig)
    task: TaskConfig = field(default_factory=TaskConfig)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", metavar="FILE", help="a file, a Minari folder or id, or a D4RL name")
    # With nargs="*", argparse would reject the settings that follow a flag.
    settings = parser.add_argument("settings", nargs="+", default=[], metavar="KEY=VALUE")
    settings.required = False
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw it to a .png, .svg or .pdf")


def run(arguments: argparse.Namespace) -> None:
    from pgo2_lightning.data.loading import load_configured
    from pgo2_lightning.data.summary import summarise

    if arguments.plot:
        from pgo2_lightning.data.plot import check_plot_path, plot_log

        check_plot_path(arguments.plot)
    data, space = _configure(arguments.settings)
    data.path = arguments.log
    log = load_configured(data, space)
    summary = summarise(log, space)
    if arguments.plot:
        plot_log(log, space, arguments.plot)
    if arguments.json:
        print(json.dumps(summary, indent=1))
    else:
        print("\n".join(_report(summary)))


def _configure(settings: list[str]) -> tuple[DataConfig, ActionSpace | None]:
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException
    from yaml import YAMLError

    config = OmegaConf.structured(_Settings)
    keys = list(_keys(asdict(_Settings())))
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals:
            raise UserError(f"A setting is KEY=VALUE, not {setting!r}.")
        key = "task.name" if key == "task" else key
        if key not in keys and not key.startswith("task.env_kwargs"):
            raise unknown_name("key", key, keys)
        if key in _LISTS and not text.startswith("[") and text != "null":
            text = f"[{text}]"
        try:
            config = OmegaConf.merge(config, OmegaConf.from_dotlist([f"{key}={text}"]))
            OmegaConf.resolve(config)
        except (OmegaConfBaseException, YAMLError) as error:
            raise UserError(f"{setting}: {str(error).splitlines()[0]}") from error
    chosen = cast(_Settings, OmegaConf.to_object(config))
    return chosen.data, _space(chosen.task)


def _keys(tree: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{key}.")
        else:
            yield prefix + key


def _space(task: TaskConfig) -> ActionSpace | None:
    if task.env_id is not None:
        import gymnasium as gym

        try:
            with gym.make(task.env_id, **task.env_kwargs) as env:
                space = env.action_space
        except (gym.error.Error, ImportError, TypeError) as error:
            raise UserError(f"task.env_id={task.env_id}: {error}") from error
        if isinstance(space, gym.spaces.Discrete):
            return DiscreteActions(int(space.n), int(space.start))
        if isinstance(space, gym.spaces.Box) and space.is_bounded():
            return BoxActions(tuple(space.low.ravel().tolist()), tuple(space.high.ravel().tolist()))
        raise UserError(f"task.env_id={task.env_id}: {space} is neither discrete nor a finite box.")
    low, high = task.action_low or [], task.action_high or []
    if task.action_count is not None:
        if low or high or task.action_count < 1:
            raise UserError("task.action_count must be 1 or more, and excludes action bounds.")
        return DiscreteActions(task.action_count)
    if len(low) != len(high) or not all(
        -math.inf < least <= most < math.inf for least, most in zip(low, high, strict=True)
    ):
        raise UserError(
            "task.action_low and task.action_high need a finite number for each action, "
            "with the low one first."
        )
    return BoxActions(tuple(low), tuple(high)) if low else None


def _report(summary: dict[str, Any]) -> Iterator[str]:
    yield summary["source"]
    yield f"  transitions  {summary['transitions']:,}"
    yield (
        f"  episodes     {summary['episodes']:,} "
        f"({summary['terminated']:,} terminated, {summary['truncated']:,} cut short)"
    )
    yield f"  actions      {_action_space(summary['action_space'])}"
    yield (
        f"  coverage     {summary['action_coverage']:.2f} "
        "(1: a uniform random action at every state; 0: always the same one)"
    )
    yield ""
    yield from _table(summary)
    for title, key in (("How it was read", "notes"), ("What looks wrong", "warnings")):
        if summary[key]:
            yield f"\n{title}"
        for sentence in summary[key]:
            yield textwrap.fill(
                sentence,
                100,
                initial_indent="  - ",
                subsequent_indent="    ",
                break_on_hyphens=False,
            )
    if not summary["warnings"]:
        yield "\nNothing looks wrong."


def _action_space(space: dict[str, Any]) -> str:
    text = space["kind"]
    if text == "discrete":
        text += f", {space['start']} to {space['start'] + space['count'] - 1}"
    if space["given"]:
        return text
    return f"{text} (a guess: set task.action_low and task.action_high, or task.action_count)"


def _table(summary: dict[str, Any]) -> Iterator[str]:
    lines = [
        (key.replace("_", " "), summary[key]) for key in ("episode_length", "return", "reward")
    ]
    for key in ("actions", "observations"):
        lines.append((key, None))
        for column in summary[key][:_MOST_COLUMNS]:
            name = column["name"]
            lines.append((f"  {name if name.isprintable() else repr(name)}", column))
        if hidden := len(summary[key][_MOST_COLUMNS:]):
            lines.append((f"  and {hidden:,} more", None))
    width = max(len(label) for label, _ in lines)
    figures = ("min", "mean", "max", "std")
    yield " " * width + "".join(f"{figure:>13}" for figure in figures)
    for label, column in lines:
        cells = "".join(f"{column[figure]:13.6g}" for figure in figures) if column else ""
        yield f"{label:<{width}}{cells}".rstrip()
