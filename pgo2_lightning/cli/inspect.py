"""Say whether a log is fit to learn from.

It takes the same data.* and task.* settings as `pgo2 train`:

    pgo2 inspect log.csv --plot log.png
    pgo2 inspect log.csv data.columns.actions=valve task.action_low=[0] task.action_high=[100]

Where it has to guess a setting, it ends with a `pgo2 train` command to correct and run.
Warnings leave the exit status at 0.

Coverage is how much the action varies at a given state: 1 for a uniform random policy, and 0 for a
deterministic one. Each of 1,000 rows is compared with its nearest neighbour among up to 20,000. It
reads too high where neighbours are far apart, as in a small log or one with many columns.

C*, shown where actions are discrete and states recur, is the largest ratio of the best policy's
discounted occupancy of a state and action to the log's. The data that offline learning needs grows
in proportion. It is exact for the log's own model, from its episodes' starts, at algo.gamma. In
JSON it is `concentrability`, whose `value` is null if infinite.
"""

import argparse
import json
import shlex
import textwrap
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgo2_lightning.data.spaces import ActionSpace, DiscreteActions
from pgo2_lightning.errors import UserError
from pgo2_lightning.trust import vouch

if TYPE_CHECKING:
    from pgo2_lightning.data.transitions import Transitions
    from pgo2_lightning.runs.config import Config

_MOST_COLUMNS = 40
_REMEDIES = "data.resample=auto", "data.drop_bad_rows=true"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", metavar="FILE", help="files, a folder, a Minari id or a D4RL name")
    # With nargs="*", argparse would reject the settings that follow a flag.
    settings = parser.add_argument("settings", nargs="+", default=[], metavar="KEY=VALUE")
    settings.required = False
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw it to a .png, .svg or .pdf")


def run(arguments: argparse.Namespace) -> None:
    from pgo2_lightning.data.summary import summarise

    if arguments.plot:
        from pgo2_lightning.data.plot import check_plot_path, plot_log

        check_plot_path(arguments.plot)
    # A shell turns *.csv into several names.
    more = list(takewhile(lambda word: "=" not in word, arguments.settings))
    path = f"[{','.join([arguments.log, *more])}]" if more else arguments.log
    given = [f"data.path={path}", *arguments.settings[len(more) :]]
    log, space, guessed = _read_guessing(given)
    summary = summarise(log, space, _configure(given).algo.gamma)
    if space is None and _configure(given).task.env_id is None:
        guessed += _bounds(log, summary["action_space"])
    stated = [word for word in given if not word.startswith(("task=", "task.name="))]
    summary |= {"settings": ["task=custom", *stated, *guessed], "guessed": guessed}
    if arguments.plot:
        plot_log(log, space, arguments.plot)
    if arguments.json:
        print(json.dumps(summary, indent=1))
    else:
        print("\n".join([*_report(summary), *_command(summary)]))


def _configure(arguments: list[str]) -> "Config":
    from pgo2_lightning.runs.checks import check_values
    from pgo2_lightning.runs.compose import layered, parse

    config = layered(*parse(arguments))
    check_values(config)
    vouch(filter(None, [config.data.reader_code()]))  # the user has just typed it
    return config


def _read_guessing(given: list[str]) -> tuple["Transitions", ActionSpace | None, list[str]]:
    """Also the settings that had to be guessed, where no column has a part's usual name."""
    from pgo2_lightning.data.arranging import NO_REWARD
    from pgo2_lightning.data.columns import MissingColumns
    from pgo2_lightning.data.formula import with_rewards
    from pgo2_lightning.data.proposal import guess_columns, guess_reward

    guessed: list[str] = []
    try:
        log, space = _read(_configure(given))
    except MissingColumns as error:
        if not (found := guess_columns(_configure(given).data, error.spare)):
            raise
        guessed = [f"{key}={_value(value)}" for key, value in found.items()]
        log, space = _read_leniently(given, guessed)
    if NO_REWARD in log.notes:
        notes = tuple(note for note in log.notes if note != NO_REWARD)
        log = with_rewards(replace(log, notes=notes), formula := guess_reward(log))
        guessed.append(f"data.reward={formula}")
    return log, space, guessed


def _read_leniently(
    given: list[str], guessed: list[str]
) -> tuple["Transitions", ActionSpace | None]:
    """Where an error offers one of `_REMEDIES`, it joins the guesses."""
    while True:
        try:
            return _read(_configure(given + guessed))
        except UserError as fault:
            offered = [one for one in _REMEDIES if one.split("=")[0] in str(fault)]
            stated = [word.split("=")[0] for word in given + guessed]
            if not offered or offered[0].split("=")[0] in stated:
                tried = shlex.join(guessed)
                raise UserError(f"{fault} These settings were guessed: {tried}") from fault
            guessed.append(offered[0])


def _read(config: "Config") -> tuple["Transitions", ActionSpace | None]:
    from pgo2_lightning.data.loading import load_configured
    from pgo2_lightning.tasks.custom import CustomTask, read_stated, stated_space

    if config.task.env_id is not None:
        with closing(CustomTask(config.task, 0, episodes=0)) as system:
            return load_configured(config.data, system.space, rewardless=True), system.space
    if stated_space(config.task) is not None:
        return read_stated(config.task, config.data, rewardless=True)
    log = load_configured(config.data, rewardless=True)
    return log, DiscreteActions(count) if (count := len(log.codebook.action_values)) else None


def _value(value: str | list[str]) -> str:
    """As the command line takes it."""
    if isinstance(value, str):
        return value
    plain = not set("".join(value)) & set(",'\"")
    return (
        f"[{','.join(name if plain else json.dumps(name, ensure_ascii=False) for name in value)}]"
    )


def _bounds(log: "Transitions", space: dict[str, Any]) -> list[str]:
    from pgo2_lightning.data.coding import MOST_GUESSED_CHOICES

    if space["kind"] == "discrete":
        return [f"task.action_count={space['count']}", f"task.action_low={space['start']}"]
    ends = {"low": space["low"], "high": space["high"]}
    counts = [int(high - low) + 1 for low, high in zip(*ends.values(), strict=True)]
    if max(counts) <= MOST_GUESSED_CHOICES and not (log.actions % 1).any():
        ends = {"count": counts, "low": space["low"]}
    return [f"task.action_{key}={value}".replace(" ", "") for key, value in ends.items()]


def _command(summary: dict[str, Any]) -> Iterator[str]:
    if not summary["guessed"]:
        return
    keys = ", ".join(setting.partition("=")[0] for setting in summary["guessed"])
    yield "\n" + textwrap.fill(f"These are guesses: {keys}. Correct them, and then run:", 100)
    settings = [setting.partition("=") for setting in summary["settings"]]
    words = [f"{key}={shlex.quote(value)}" for key, _, value in settings]
    words = [word if word.isprintable() else repr(word) for word in words]
    yield "\n  pgo2 train " + " \\\n    ".join(words)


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
