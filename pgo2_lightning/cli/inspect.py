"""Say whether a log is fit to learn from.

It takes the same data.* and task.* settings as `pgo2 train`:

    pgo2 inspect log.csv --plot log.png
    pgo2 inspect log.csv data.columns.actions=valve task.action_low=[0] task.action_high=[100]
"""

import argparse
import json
import textwrap
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.spaces import ActionSpace

_MOST_COLUMNS = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", metavar="FILE", help="a file, a Minari folder or id, or a D4RL name")
    # With nargs="*", argparse would reject the settings that follow a flag.
    settings = parser.add_argument("settings", nargs="+", default=[], metavar="KEY=VALUE")
    settings.required = False
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw it to a .png, .svg or .pdf")


def run(arguments: argparse.Namespace) -> None:
    from pgo2_lightning.data.loading import load_configured, load_numbered
    from pgo2_lightning.data.summary import summarise

    if arguments.plot:
        from pgo2_lightning.data.plot import check_plot_path, plot_log

        check_plot_path(arguments.plot)
    data, space, count, gamma = _configure(arguments.settings)
    data.path = arguments.log
    log, space = load_numbered(data, count) if count else (load_configured(data, space), space)
    summary = summarise(log, space, gamma)
    if arguments.plot:
        plot_log(log, space, arguments.plot)
    if arguments.json:
        print(json.dumps(summary, indent=1))
    else:
        print("\n".join(_report(summary)))


def _configure(arguments: list[str]) -> tuple[DataConfig, ActionSpace | None, int | None, float]:
    from pgo2_lightning.runs.checks import check_values
    from pgo2_lightning.runs.compose import layered, parse
    from pgo2_lightning.tasks.custom import CustomTask, open_count, stated_space

    config = layered(*parse(arguments))
    check_values(config)
    task = config.task
    space = stated_space(task)
    if task.env_id is not None:
        with closing(CustomTask(task, 0, episodes=0)) as system:
            space = system.space
    return config.data, space, open_count(task), config.algo.gamma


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
    if summary["concentrability"]:
        yield from _concentrability(summary["concentrability"])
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


def _concentrability(found: dict[str, Any]) -> Iterator[str]:
    value = "infinite" if found["value"] is None else f"{found['value']:,.4g}"
    yield (
        f"  C*           {value} at gamma {found['gamma']:g} "
        "(1: the log is the best policy's own; the data needed grows in proportion)"
    )
    if found["untried"]:
        yield (
            f"{'':15}{found['untried']:,} of {found['pairs']:,} state-action pairs were never "
            "tried. If the best policy needs one, C* is infinite."
        )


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
