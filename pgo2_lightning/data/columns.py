"""Which of a log's named columns or arrays plays which part."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any

import numpy as np

from pgo2_lightning.data.config import AS_LISTED, DataConfig
from pgo2_lightning.data.expression import Expression
from pgo2_lightning.errors import UserError, unknown_name

# A part's name, as in `ColumnsConfig`, and the names of its columns. Three have no setting.
# "ended" says that an episode is over, and leaves it to "terminated" to say why; "started" marks
# an episode's first row; and "continued" is the opposite of "terminated". "where" has the
# columns that `data.where` reads, which may play another part too.
Parts = dict[str, list[str]]

FLAGS = ("terminated", "truncated", "ended", "started", "continued")

_FAMILIES = {
    "observations": ("obs", "observation", "observations", "state", "states"),
    "actions": ("action", "actions"),
}
# The best name first, without underscores or a plural's s. TorchRL and LeRobot keep a step's own
# flags under `next`.
DONE = "nextdone done isdone"
_SINGLES = {
    "reward": "reward rew",
    "terminated": f"nextterminated terminated termination terminal isterminal isterminated {DONE}",
    "truncated": "nexttruncated truncated truncation timeout istruncated istimeout "
    "timelimittruncated infotimelimittruncated infostimelimittruncated",
    "ended": f"episodeterminal {DONE} donesfloat islast episodeend endofepisode episodedone",
    "started": "episodestart isfirst isinit newepisode",
    "continued": "notdone notterminal nonterminal",
    "episode": "episodeid episode epsid epid episodeindex episodeidx episodenumber episodenum "
    "episodeno trajectoryid trajid collectortrajid trajectory traj rolloutid mdpid",
    "time": "",  # found by its cells as well as its name, so not here
    "tag": "",
    "value": "",
}
_LONG = {
    "tag": "tag tagname tagid point pointname signal sensor channel variable parameter item name",
    "value": "value val reading measurement",
}
# Other ways to name a next observation: RLlib's, and the textbooks'.
NEXT_NAMES = ("new_{}", "{}_prime", "{}'", "{}_tp1")
_REQUIRED = {
    "observations": "obs_*, observation_* or state_*",
    "actions": "action or action_*",
}
_UNIT = "(s|sec|secs|seconds|ms|us|ns|min|minutes|h|hours|utc|local|unix|epoch)"
_CLOCK = re.compile(rf"{_UNIT}?(timestamps?|times?|datetime|date|ts|elapsed(time)?){_UNIT}?")
_COUNTER = re.compile(r"(time|global)?steps?(id|index|number)?|(transition|sequence)number|tick")
DATE = re.compile(r"(\d{1,4}([-/. ])(\d\d?|[a-z]{3,9})\2\d{1,4}|[a-z]{3,9} \d\d?, \d{4})(?!\d)")


class MissingColumns(UserError):
    """No column has a required part's name. `spare` are the columns that could play it."""

    def __init__(self, message: str, spare: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.spare = spare


def plain(name: str) -> str:
    """A name without the case, spacing and punctuation that people and spreadsheets vary."""
    return re.sub(r"[\s_./\-\[\]\ufeff\u200b]+", "_", name.casefold()).strip("_")


def bare(name: str) -> str:
    """One spelling for `episodeIds`, `episode_id` and `Episode ID`."""
    return plain(name).replace("_", "").removesuffix("s")


def may_be_clock(name: str, first: Any = "") -> bool:
    """By its name, or by its first cell."""
    key = re.sub(r"[\W_]", "", name.casefold())
    usual = name == "t" or _CLOCK.fullmatch(key) or _COUNTER.fullmatch(key)  # T is a heat
    return bool(usual or DATE.search(str(first)[:24].lower()))


def assign_parts(names: Sequence[str], config: DataConfig, source: str) -> Parts:
    """Give each part the columns that the settings name, or else those with its usual names."""
    parts = _long_parts(names, config, source) or _wide_parts(names, config, source)
    used = set(chain(*parts.values()))
    refuse_repeated_names([name for name in names if name in used], source)
    return parts


def _wide_parts(names: Sequence[str], config: DataConfig, source: str) -> Parts:
    settings = asdict(config.columns)
    parts = _stated(names, config, settings, source)
    _refuse_shared(parts, source)
    words = {name: bare(name) for name in names}
    for part, spellings in _SINGLES.items():
        usual = spellings.split()
        found = [name for name in unused(names, parts) if words[name] in usual]
        if found and part not in parts:
            parts[part] = [min(found, key=lambda name: usual.index(words[name]))]
    for part, stems in _FAMILIES.items():
        if part not in parts:
            parts[part] = _family(unused(names, parts), stems, alone=part == "actions")
    parts["actions"] = parts["actions"] or [n for n in unused(names, parts) if words[n] == "act"]
    for part, usual_names in _REQUIRED.items():
        if not parts[part]:
            raise MissingColumns(
                f"{source} has no column for the {part} ({usual_names}). It has: "
                f"{listing(names)}. Name yours with data.columns.{part}=[NAME,NAME].",
                unused(names, {key: parts[key] for key in parts.keys() - _REQUIRED}),
            )
    if "next_observations" not in parts:
        free = unused(names, parts)
        parts["next_observations"] = _successors(parts["observations"], free, source)
    if config.where is not None:
        parts["where"] = _tested(names, Expression(config.where, "data.where"), source)
    return {part: parts[part] for part in (*settings, *FLAGS, "where") if parts.get(part)}


def _long_parts(names: Sequence[str], config: DataConfig, source: str) -> Parts:
    """The parts of a table of tags and values, whose tags the other settings then name."""
    parts, words = _stated(names, config, _LONG, source), [bare(name) for name in names]
    stated = bool(parts)
    for part, spellings in _LONG.items():
        found = [names[words.index(word)] for word in spellings.split() if word in words]
        if stated and not found and part not in parts:
            raise UserError(f"{source}: name the {part}s' column with data.columns.{part}=NAME.")
        parts.setdefault(part, found[:1])
    # A wide log may have columns of these names too, but it also has its actions.
    actions = [plain(str(name)) for name in np.ravel(config.columns.actions or [])]
    keys = [plain(name) for name in names]
    wide = any(
        fnmatchcase(key, name) for key in keys for name in actions or ["action*", "act", "acts"]
    )
    if not all(parts.values()) or (wide and not stated):
        return {}
    if config.where is not None:  # on tags, or else on a column such as each reading's quality
        condition = Expression(config.where, "data.where")
        own = all(plain(name) in keys for name in condition.names)
        if own and not all(map(may_be_clock, condition.names)):
            parts["where"] = _tested(names, condition, source)
    return parts | _stated(names, config, ("episode", "time"), source)


def _stated(names: Sequence[str], config: DataConfig, parts: Iterable[str], source: str) -> Parts:
    return {
        part: _named(names, [wanted] if isinstance(wanted, str) else wanted, part, source)
        for part in parts
        if (wanted := getattr(config.columns, part)) is not None
        and (part, wanted) != ("time", AS_LISTED)
    }


def _tested(names: Sequence[str], condition: Expression, source: str) -> list[str]:
    by_key = {plain(name): name for name in reversed(names)}
    for name in condition.names:
        if plain(name) not in by_key:
            hint = unknown_name("column", name, filter(None, names))
            raise condition.error(f"in {source}: {hint}")
    if not condition.names:
        raise condition.error("it names no column")
    return [name if name in names else by_key[plain(name)] for name in condition.names]


def refuse_repeated_names(names: Sequence[str], source: str) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise UserError(f"{source} has {count} columns called {name!r}. Keep or rename one.")


def unused(names: Iterable[str], parts: Parts) -> list[str]:
    """The named columns that play no part."""
    taken = set(chain(*parts.values()))
    return [name for name in names if name and name not in taken]


def listing(names: Sequence[str], most: int = 16) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:most]) or "nothing"
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def _named(names: Sequence[str], wanted: Sequence[str], part: str, source: str) -> list[str]:
    chosen = []
    for pattern in map(str, wanted):
        shape = re.compile(".*".join(re.escape(piece) for piece in plain(pattern).split("*")))
        found = (
            [name for name in names if name == pattern]
            or [name for name in names if shape.fullmatch(plain(name))]
            or [name for name in names if name.startswith(f"{pattern}/")]
        )
        if not found:
            hint = unknown_name("column", pattern, filter(None, names))
            raise UserError(f"{source}: data.columns.{part} matches nothing. {hint}")
        if part in _SINGLES and len(set(found)) > 1:
            raise UserError(
                f"{source}: data.columns.{part} must name one column, but matches {listing(found)}."
            )
        chosen += found
    return list(dict.fromkeys(chosen))


def _family(free: list[str], stems: tuple[str, ...], alone: bool) -> list[str]:
    member = re.compile(rf"({'|'.join(stems)})([_\d].*)?")
    found = [name for name in free if member.fullmatch(plain(name))]
    # Beside `action`, a column such as `action_probability` is not a second action.
    whole = [name for name in found if alone and plain(name) in stems]
    return whole or [name for name in found if "next" not in plain(name).split("_")]


def _successors(observed: list[str], free: list[str], source: str) -> list[str]:
    spare, by_stem = {plain(name): name for name in free}, {}
    for key, name in spare.items():
        if "next" in (words := key.split("_")):
            words.remove("next")
            by_stem["_".join(words)] = name
    stems = [plain(name) for name in observed]
    if not (lacking := [name for name in observed if plain(name) not in by_stem]):
        return [by_stem[stem] for stem in stems]
    for pattern in (*NEXT_NAMES, "{}p") if stems == ["s"] else NEXT_NAMES:
        if all(pattern.format(stem) in spare for stem in stems):
            return [spare[pattern.format(stem)] for stem in stems]
    strays = [stem for stem in by_stem if stem.split("_")[0] in _FAMILIES["observations"]]
    if len(lacking) < len(observed) or strays:
        raise UserError(
            f"{source} has next observations, but no column {f'next_{lacking[0]}'!r}. Add it, name "
            "them all with data.columns.next_observations=[NAME,NAME], or take each from the "
            "following row with data.columns.next_observations=[]."
        )
    return []


def _refuse_shared(parts: Parts, source: str) -> None:
    # A constant of the episode is its own next value, and a reward may be measured too.
    allowed = [("observations", part) for part in ("next_observations", "reward", "time")]
    owners: dict[str, str] = {}
    for part, names in parts.items():
        for name in names:
            if (other := owners.setdefault(name, part)) != part and (other, part) not in allowed:
                raise UserError(
                    f"{source}: column {name!r} is named by both data.columns.{other} "
                    f"and data.columns.{part}."
                )
