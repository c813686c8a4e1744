"""What to compare: a preset or a user's YAML file, narrowed or widened by flags."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pgo2_lightning.errors import UserError, unknown_name
from pgo2_lightning.files import check_format
from pgo2_lightning.runs.settings import flatten

Settings = dict[str, Any]

FORMAT = 1
PRESETS = {path.stem: path for path in Path(__file__).with_name("presets").glob("*.yaml")}
_SECTIONS = (
    *("format", "note", "tasks", "methods", "ablations"),
    *("budgets", "seeds", "control", "settings"),
)
_MOST_NUMBERS, _LONGEST_LABEL, _LARGEST_FILE = 1000, 80, 1_000_000


@dataclass(frozen=True)
class Entry:
    """A labelled task, method or ablation."""

    settings: Settings
    on_tasks: dict[str, Settings] = field(default_factory=dict)  # a method's, by the task's label
    as_trained: bool | None = None  # whether figures 3 and 4 deny it queries; None: by its name
    only: list[str] | None = None  # an ablation's tasks, if it does not apply to all


@dataclass(frozen=True)
class Grid:
    tasks: dict[str, Entry] = field(default_factory=lambda: _named("task", ["gridworld"]))
    methods: dict[str, Entry] = field(default_factory=lambda: _named("algo", ["pgo2"]))
    ablations: dict[str, Entry] = field(default_factory=dict)  # of the first method
    budgets: Sequence[int] = (20, 40, 60, 80, 100)
    seeds: Sequence[int] = (0, 1, 2, 3)
    control: bool = True
    settings: Settings = field(default_factory=dict)
    note: str = ""

    def chosen(self, tasks: Sequence[str], methods: Sequence[str]) -> "Grid":
        """With only these labels, if any are given. One that the grid lacks is taken as a name."""
        grid = replace(self, tasks=_pick("task", tasks, self.tasks)) if tasks else self
        if not methods:
            return grid
        picked = _pick("algo", methods, self.methods | self.ablations)
        ablations = {label: picked.pop(label) for label in self.ablations if label in picked}
        if ablations:
            first = next(iter(self.methods))
            picked = {first: self.methods[first]} | picked
        return replace(grid, methods=picked, ablations=ablations)


def read_grid(name: str) -> Grid:
    path = PRESETS.get(name, Path(name).expanduser())
    if not path.is_file():
        raise UserError(f"'{name}' is neither a file nor a preset ({', '.join(sorted(PRESETS))}).")
    if path.stat().st_size > _LARGEST_FILE:
        raise UserError(f"{path} is too large for a grid: over {_LARGEST_FILE:,} bytes.")
    try:
        tree = _mapping("it", OmegaConf.to_container(OmegaConf.load(path), resolve=True))
        check_format(Path(path.name), {"format": FORMAT} | tree, FORMAT)
        return _grid(tree)
    except (yaml.YAMLError, OmegaConfBaseException, UserError, UnicodeError, OSError) as error:
        raise UserError(f"{path}: {error}") from error


def _grid(tree: dict[str, Any]) -> Grid:
    if not tree:
        raise UserError("it is empty.")
    for section in tree.keys() - set(_SECTIONS):
        raise unknown_name("section", section, _SECTIONS)
    parts: dict[str, Any] = {
        "settings": flatten(_mapping("settings", tree.get("settings"))),
        "control": _switch("control", tree.get("control", True)),
        "note": str(tree.get("note") or "").strip(),
    }
    for section in tree.keys() & {"budgets", "seeds"}:
        parts[section] = numbers(section, tree[section])
    for section in tree.keys() & {"tasks", "methods", "ablations"}:
        parts[section] = _entries(section, tree[section])
    grid = Grid(**parts)
    if not grid.tasks or not grid.methods:
        raise UserError("tasks and methods must each name at least one.")
    for label in grid.methods.keys() & grid.ablations.keys():
        raise UserError(f"'{label}' is both a method and an ablation.")
    for entry in (grid.methods | grid.ablations).values():
        for task in {*entry.on_tasks, *(entry.only or [])} - grid.tasks.keys():
            raise unknown_name("task", task, grid.tasks)
    return grid


def _entries(section: str, tree: Any) -> dict[str, Entry]:
    if isinstance(tree, list) and all(isinstance(name, str) for name in tree):
        tree = dict.fromkeys(tree)
    entries = {}
    for label, content in _mapping(section, tree).items():
        place = f"{section}: {_label(label)}"
        own = _mapping(place, content)
        if section == "tasks":
            entries[label] = Entry({"task.name": label} | flatten(own))
            continue
        tasks = _mapping(f"{place}: tasks", own.pop("tasks", None))
        on_tasks = {task: flatten(_mapping(f"{place}: {task}", s)) for task, s in tasks.items()}
        as_trained = _switch("as_trained", own.pop("as_trained")) if "as_trained" in own else None
        named = {"algo.name": label} if section == "methods" else {}
        only = own.pop("only", None) if section == "ablations" else None
        if not isinstance(only, list | None):
            raise UserError(f"{place}: only must be a list of tasks, not {only!r}.")
        entries[label] = Entry(
            named | flatten(own), on_tasks, as_trained, only and [*map(str, only)]
        )
    return entries


def _pick(section: str, wanted: Sequence[str], known: dict[str, Entry]) -> dict[str, Entry]:
    labels = [part for text in wanted for part in ([text] if text in known else text.split(","))]
    entries = _named(section, [label.strip() for label in labels])
    return {label: known.get(label, entry) for label, entry in entries.items()}


def _named(section: str, names: Sequence[str]) -> dict[str, Entry]:
    return {_label(name): Entry({f"{section}.name": name}) for name in names}


def numbers(name: str, value: Any) -> list[int]:
    """From a list, or from text such as `0,3,100-103`. Sorted, and each once."""
    found: set[int] = set()
    for item in value if isinstance(value, list) else str(value).split(","):
        match = re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", str(item).strip())
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span:
            raise UserError(f"{name} must be whole numbers, as in 0,20 or 100-103, not '{item}'.")
        found.update(span[: _MOST_NUMBERS + 1])
        if len(found) > _MOST_NUMBERS:
            break
    if not 0 < len(found) <= _MOST_NUMBERS:
        raise UserError(f"There must be from 1 to {_MOST_NUMBERS:,} {name}.")
    return sorted(found)


def _label(text: str) -> str:
    if not (text.strip() and text.isprintable() and len(text) <= _LONGEST_LABEL):
        raise UserError(f"A label is one line of 1 to {_LONGEST_LABEL} characters, not {text!r}.")
    return text


def _mapping(place: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise UserError(f"{place} must hold `key: value` lines.")
    return {str(key): content for key, content in (value or {}).items()}


def _switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise UserError(f"{name} must be true or false, not {value!r}.")
    return value
