"""The reference of keys and presets, made from the config's dataclasses and their comments."""

import inspect
import json
import re
import textwrap
from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any, NamedTuple

from pgo2_lightning.algorithms.presets import ON_DOMAINS, PUBLISHED, PUBLISHED_ATARI
from pgo2_lightning.algorithms.registry import ALGORITHMS
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.keys import unknown_key
from pgo2_lightning.tasks.registry import TASK_PRESETS


class Section(NamedTuple):
    name: str  # empty for the top level
    summary: str
    keys: list[tuple[str, str, str]]  # each with its default and its meaning


def markdown() -> str:
    """Every key and every preset, as tables under the headings `Keys` and `Presets`."""
    lines = ["## Keys"]
    for section in sections(Config()):
        lines += ["", f"### {section.name}"] if section.name else []
        lines += ["", section.summary] if section.summary else []
        lines += ["", "| Key | Default | Meaning |", "|---|---|---|"]
        for key, default, meaning in section.keys:
            lines.append(f"| `{key}` | `{default}` | " + meaning.replace("|", "\\|") + " |")
    lines += ["", "## Presets", "", "| With | These are set |", "|---|---|"]
    for cause, settings in _presets().items():
        lines.append(f"| `{cause}` | {', '.join(f'`{setting}`' for setting in settings)} |")
    return "\n".join(lines) + "\n"


def text(prefix: str = "") -> str:
    """For a terminal: the keys that begin with `prefix`, and what the presets set them to."""
    every, lines = list(sections(Config())), []
    for section in every:
        for key, default, meaning in section.keys:
            lines += [_row(f"{key}={default}", meaning)] if key.startswith(prefix) else []
    if not lines:
        raise unknown_key(prefix, [section.name for section in every if section.name])
    presets = [
        _row(cause, " ".join(chosen))
        for cause, settings in _presets().items()
        if (chosen := [setting for setting in settings if setting.startswith(prefix)])
    ]
    return "\n".join([*lines, *["", "Presets:"] * bool(presets), *presets])


def sections(section: Any, prefix: str = "") -> Iterator[Section]:
    """That dataclass and those within it. A key's meaning is the comment that ends its line."""
    source = inspect.getsource(type(section))
    comments = dict(re.findall(r"^    (\w+): .*?  # (.*)$", source, re.MULTILINE))
    keys = [
        (prefix + name, _as_typed(value), comments.get(name, ""))
        for name, value in vars(section).items()
        if not is_dataclass(value)
    ]
    yield Section(prefix[:-1], (inspect.getdoc(section) or "") * ('"""' in source), keys)
    for name, value in vars(section).items():
        if is_dataclass(value):
            yield from sections(value, f"{prefix}{name}.")


def _presets() -> dict[str, list[str]]:
    presets = {f"algo={name}": entry.preset for name, entry in ALGORITHMS.items()}
    presets |= {f"task={name}": preset for name, preset in TASK_PRESETS.items()}
    presets |= {f"algo={name} task={task}": own for (name, task), own in ON_DOMAINS.items()}
    presets |= {f"algo={name} algo.preset=published": own for name, own in PUBLISHED.items()}
    for name, own in PUBLISHED_ATARI.items():
        presets[f"algo={name} algo.preset=published task=breakout"] = own
    return {
        cause: [f"{key}={_as_typed(value)}" for key, value in preset.items()]
        for cause, preset in presets.items()
        if preset
    }


def _row(head: str, body: str) -> str:
    return textwrap.fill(f"{head:37} {body}", 100, subsequent_indent=" " * 38)


def _as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
