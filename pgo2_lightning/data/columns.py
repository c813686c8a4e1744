"""Which of a log's named columns or arrays plays which part."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase

import numpy as np

from pgo2_lightning.data.clocks import may_be_clock
from pgo2_lightning.data.config import AS_LISTED, DataConfig
from pgo2_lightning.data.expression import Expression
from pgo2_lightning.errors import UserError, unknown_name

# A part's name, as in `ColumnsConfig`, and the positions of its columns. Three have no setting.
# "ended" says that an episode is over, and leaves it to "terminated" to say why; "started" marks
# an episode's first row; and "continued" is the opposite of "terminated". "where" has the
# columns that `data.where` reads, which may play another part too.
Parts = dict[str, list[int]]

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


def assign_parts(names: Sequence[str], config: DataConfig, source: str) -> Parts:
    """Give each part the columns that the settings name, or else those with its usual names."""
    settings = config.columns
    if long := _long_parts(names, config, source):
        return long
    parts = {
        part: _named(names, [wanted] if isinstance(wanted, str) else wanted, part, source)
        for part, wanted in asdict(settings).items()
        if wanted is not None and (part, wanted) != ("time", AS_LISTED)
    }
    _refuse_shared(names, parts, source)
    keys = [plain(name) for name in names]

    def free() -> list[int]:
        taken = {index for indices in parts.values() for index in indices}
        return [index for index in range(len(names)) if index not in taken]

    words = [bare(name) for name in names]
    for part, spellings in _SINGLES.items():
        usual = spellings.split()
        found = [index for index in free() if words[index] in usual]
        if found and part not in parts:
            parts[part] = [min(found, key=lambda index: usual.index(words[index]))]
    for part, stems in _FAMILIES.items():
        if part not in parts:
            parts[part] = _family(keys, free(), stems, alone=part == "actions")
    parts["actions"] = parts["actions"] or [index for index in free() if words[index] == "act"]
    for part, usual_names in _REQUIRED.items():
        if not parts.get(part):
            spare = sorted({*free(), *parts["observations"], *parts["actions"]})
            raise MissingColumns(
                f"{source} has no column for the {part} ({usual_names}). It has: "
                f"{listing(names)}. Name yours with data.columns.{part}=[NAME,NAME].",
                [names[index] for index in spare if names[index]],
            )
    if "next_observations" not in parts:
        parts["next_observations"] = _successors(names, parts["observations"], free(), source)
    if config.where is not None:
        parts["where"] = _tested(names, Expression(config.where, "data.where"), source)
    used = {names[index] for indices in parts.values() for index in indices}
    refuse_repeated_names([name for name in names if name in used], source)
    return {part: parts[part] for part in (*asdict(settings), *FLAGS, "where") if parts.get(part)}


def _long_parts(names: Sequence[str], config: DataConfig, source: str) -> Parts:
    """The parts of a table of tags and values, whose tags the other settings then name."""
    settings, words = config.columns, [bare(name) for name in names]
    parts = {
        part: _named(names, [wanted], part, source)
        for part in ("tag", "value")
        if (wanted := getattr(settings, part)) is not None
    }
    stated = bool(parts)
    for part, spellings in _LONG.items():
        found = [words.index(word) for word in spellings.split() if word in words]
        if stated and not found and part not in parts:
            raise UserError(f"{source}: name the {part}s' column with data.columns.{part}=NAME.")
        parts.setdefault(part, found[:1])
    # A wide log may have columns of these names too, but it also has its actions.
    actions = [plain(str(name)) for name in np.ravel(settings.actions or [])]
    keys = [plain(name) for name in names]
    wide = any(
        fnmatchcase(key, name) for key in keys for name in actions or ["action*", "act", "acts"]
    )
    if not all(parts.values()) or (wide and not stated):
        return {}
    for part in ("episode", "time"):
        if (wanted := getattr(settings, part)) not in (None, AS_LISTED):
            parts[part] = _named(names, [wanted], part, source)
    if config.where is not None:  # on tags, or else on a column such as each reading's quality
        condition = Expression(config.where, "data.where")
        own = all(plain(name) in keys for name in condition.names)
        if own and not all(may_be_clock(name, "") for name in condition.names):
            parts["where"] = _tested(names, condition, source)
    return parts


def _tested(names: Sequence[str], condition: Expression, source: str) -> list[int]:
    found, keys = [], [plain(name) for name in names]
    for name in condition.names:
        if plain(name) not in keys:
            raise condition.error(
                f"in {source}: {unknown_name('column', name, filter(None, names))}"
            )
        found.append(names.index(name) if name in names else keys.index(plain(name)))
    if not found:
        raise condition.error("it names no column")
    return found


def refuse_repeated_names(names: Sequence[str], source: str) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise UserError(f"{source} has {count} columns called {name!r}. Keep or rename one.")


def unused(names: Sequence[str], parts: Parts) -> list[int]:
    """The named columns that play no part."""
    taken = {index for indices in parts.values() for index in indices}
    return [index for index, name in enumerate(names) if name and index not in taken]


def listing(names: Sequence[str], most: int = 16) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:most]) or "nothing"
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def _named(names: Sequence[str], wanted: Sequence[str], part: str, source: str) -> list[int]:
    indices = []
    for pattern in map(str, wanted):
        shape = re.compile(".*".join(re.escape(piece) for piece in plain(pattern).split("*")))
        found = (
            [index for index, name in enumerate(names) if name == pattern]
            or [index for index, name in enumerate(names) if shape.fullmatch(plain(name))]
            or [index for index, name in enumerate(names) if name.startswith(f"{pattern}/")]
        )
        if not found:
            hint = unknown_name("column", pattern, filter(None, names))
            raise UserError(f"{source}: data.columns.{part} matches nothing. {hint}")
        if part in _SINGLES and len({names[index] for index in found}) > 1:
            raise UserError(
                f"{source}: data.columns.{part} must name one column, but matches "
                f"{listing([names[index] for index in found])}."
            )
        indices += found
    return list(dict.fromkeys(indices))


def _family(keys: list[str], free: list[int], stems: tuple[str, ...], alone: bool) -> list[int]:
    member = re.compile(rf"({'|'.join(stems)})([_\d].*)?")
    found = [index for index in free if member.fullmatch(keys[index])]
    whole = [index for index in found if keys[index] in stems]
    # Beside `action`, a column such as `action_probability` is not a second action.
    if alone and whole:
        return whole
    return [index for index in found if "next" not in keys[index].split("_")]


def _successors(
    names: Sequence[str], observed: list[int], free: list[int], source: str
) -> list[int]:
    by_key = {}
    for index in free:
        words = plain(names[index]).split("_")
        if "next" in words:
            words.remove("next")
            by_key["_".join(words)] = index
    lacking = [names[index] for index in observed if plain(names[index]) not in by_key]
    if not lacking:
        return [by_key[plain(names[index])] for index in observed]
    spare = {plain(names[index]): index for index in free}
    stems = [plain(names[index]) for index in observed]
    for pattern in (*NEXT_NAMES, "{}p") if stems == ["s"] else NEXT_NAMES:
        if all(pattern.format(stem) in spare for stem in stems):
            return [spare[pattern.format(stem)] for stem in stems]
    strays = [key for key in by_key if key.split("_")[0] in _FAMILIES["observations"]]
    if len(lacking) < len(observed) or strays:
        raise UserError(
            f"{source} has next observations, but no column {f'next_{lacking[0]}'!r}. Add it, name "
            "them all with data.columns.next_observations=[NAME,NAME], or take each from the "
            "following row with data.columns.next_observations=[]."
        )
    return []


def _refuse_shared(names: Sequence[str], parts: Parts, source: str) -> None:
    owners: dict[int, str] = {}
    for part, indices in parts.items():
        for index in indices:
            other = owners.setdefault(index, part)
            # A constant of the episode is its own next value, and a reward may be measured too.
            if other != part and (other, part) not in (
                ("observations", "next_observations"),
                ("observations", "reward"),
                ("observations", "time"),
            ):
                raise UserError(
                    f"{source}: column {names[index]!r} is named by both data.columns.{other} "
                    f"and data.columns.{part}."
                )
