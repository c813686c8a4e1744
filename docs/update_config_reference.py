"""Rewrite the tables of config.md from the config's dataclasses and their comments."""

import inspect
import json
import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from pgo2_lightning.algorithms.presets import ON_DOMAINS, PUBLISHED, PUBLISHED_ATARI
from pgo2_lightning.algorithms.registry import ALGORITHMS
from pgo2_lightning.runs.config import Config
from pgo2_lightning.tasks.registry import TASK_PRESETS

MARK = "<!-- The rest is written by update_config_reference.py. -->\n"


def updated(page: str) -> str:
    lines = ["", "## Keys", *_tables(Config(), "")]
    lines += ["", "## Presets", "", "| With | These are set |", "|---|---|"]
    presets = {f"algo={name}": entry.preset for name, entry in ALGORITHMS.items()}
    presets |= {f"task={name}": preset for name, preset in TASK_PRESETS.items()}
    presets |= {f"algo={name} task={task}": own for (name, task), own in ON_DOMAINS.items()}
    presets |= {f"algo={name} algo.preset=published": own for name, own in PUBLISHED.items()}
    for name, own in PUBLISHED_ATARI.items():
        presets[f"algo={name} algo.preset=published task=breakout"] = own
    for cause, preset in presets.items():
        if preset:
            settings = ", ".join(f"`{key}={_typed(value)}`" for key, value in preset.items())
            lines.append(f"| `{cause}` | {settings} |")
    return page.partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


def _tables(section: Any, prefix: str) -> Iterator[str]:
    source = inspect.getsource(type(section))
    comments = dict(re.findall(r"^    (\w+): .*?  # (.*)$", source, re.MULTILINE))
    values = {field.name: getattr(section, field.name) for field in fields(section)}
    if prefix:
        yield from ("", f"### {prefix[:-1]}")
        if '"""' in source:
            yield from ("", inspect.getdoc(section) or "")
    yield from ("", "| Key | Default | Meaning |", "|---|---|---|")
    for name, value in values.items():
        if not is_dataclass(value):
            meaning = comments.get(name)
            if meaning is None:
                raise ValueError(f"{prefix}{name} needs a comment at the end of its line.")
            meaning = meaning.replace("|", "\\|")
            yield f"| `{prefix}{name}` | `{_typed(value)}` | {meaning} |"
    for name, value in values.items():
        if is_dataclass(value):
            yield from _tables(value, f"{prefix}{name}.")


def _typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


if __name__ == "__main__":
    path = Path(__file__).with_name("config.md")
    path.write_text(updated(path.read_text(encoding="utf-8")), encoding="utf-8")
