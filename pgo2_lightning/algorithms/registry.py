"""The methods by name. Nothing here imports torch, so that a config is checked quickly."""

from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pgo2_lightning.algorithms import presets
from pgo2_lightning.algorithms.config import AlgoConfig
from pgo2_lightning.errors import Unsuited
from pgo2_lightning.plugins import load_class

if TYPE_CHECKING:
    from pgo2_lightning.algorithms.base import Algorithm


@dataclass(frozen=True)
class Entry:
    """A method: its classes as `module:Class` within this package, and its settings."""

    box: str | None  # for continuous actions; None if it has no such form
    discrete: str | None
    preset: dict[str, Any] = field(default_factory=dict)
    limit: str = ""  # why one of the forms is missing
    queries: str = "steps"  # what a query gives it: steps, labels (an expert's), or nothing
    reads_budget: bool = False  # what it learns from a query may depend on how many are to come
    rewards: bool = True  # False if it reads none, so that its log needs none


_PGO2 = "pgo2.module:PGO2"
_COUNTS = "it counts how often each state and action recur"
ALGORITHMS: dict[str, Entry] = {
    "pgo2": Entry(_PGO2, _PGO2),
    "pgo2_paper": Entry(_PGO2, _PGO2, presets.AS_PRINTED),
    "bear": Entry("bear:BEAR", "bear:DiscreteBEAR", presets.BASELINE),
    "cql": Entry("cql:CQL", "cql:DiscreteCQL", presets.BASELINE),
    "ploff": Entry("ploff:PLOFF", "ploff:DiscretePLOFF", presets.PLOFF),
    "o2rl": Entry("o2rl:O2RL", "o2rl:DiscreteO2RL", presets.BASELINE, reads_budget=True),
    "iql": Entry("iql:IQL", "iql:IQL", presets.IQL),
    "td3bc": Entry(
        "td3:TD3BC", None, presets.BASELINE, "its actor climbs Q's gradient in the action"
    ),
    "bcq": Entry("bcq:BCQ", "bcq:DiscreteBCQ", presets.BCQ),
    "bc": Entry("bc:BC", "bc:BC", presets.CLONING, queries="nothing", rewards=False),
    "dagger": Entry("bc:DAgger", "bc:DAgger", presets.CLONING, queries="labels", rewards=False),
    "iq_learn": Entry(
        "iq_learn:BoxIQLearn",
        "iq_learn:IQLearn",
        presets.IQ_LEARN,
        queries="nothing",
        rewards=False,
    ),
    "lspi": Entry(None, "lspi:LSPI", presets.LSPI, "it improves its policy by trying every action"),
    "vi_lcb": Entry(None, "lcb:ValueIterationLCB", presets.VI_LCB, _COUNTS),
    "q_lcb": Entry(None, "lcb:QLearningLCB", presets.Q_LCB, _COUNTS),
}
_USERS = Entry(None, None, presets.BASELINE, reads_budget=True)


def entry_of(config: AlgoConfig) -> Entry:
    return ALGORITHMS.get(config.name, _USERS)


def preset_of(config: AlgoConfig, task: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """What `algo=NAME` sets before the task's preset, and what it sets after it."""
    published = presets.PUBLISHED.get(config.name, {})
    if task == "breakout":
        published = published | presets.PUBLISHED_ATARI.get(config.name, {})
    tuned = presets.ON_DOMAINS.get((config.name, task), {})
    return entry_of(config).preset, tuned | (published if config.preset == "published" else {})


def algorithm_class(config: AlgoConfig) -> type["Algorithm"]:
    """A built-in method's class, or a user's, named as `module.Class`."""
    if (entry := ALGORITHMS.get(config.name)) is None:
        from pgo2_lightning.algorithms.base import Algorithm

        return load_class("algo", config.name, Algorithm, config.options)
    return resolve_name(f"{__package__}.{entry.box or entry.discrete}")


def name_of(method: type) -> str:
    """Its name as `algo=` takes it."""
    path = f"{method.__module__.removeprefix(f'{__package__}.')}:{method.__qualname__}"
    names = (name for name, entry in ALGORITHMS.items() if path in (entry.box, entry.discrete))
    return next(names, f"{method.__module__}.{method.__qualname__}")


def built_on(method: type) -> str | None:
    """The built-in method that it is, or that it inherits from."""
    return next((name for name in map(name_of, method.__mro__) if name in ALGORITHMS), None)


def form_for(method: type, discrete: bool) -> type:
    """A built-in method's class for these actions. A user's must already be that."""
    if (name := built_on(method)) is None:
        return method
    entry, kind = ALGORITHMS[name], "discrete" if discrete else "continuous"
    if (path := entry.discrete if discrete else entry.box) is None:
        raise Unsuited(f"algo={name} does not suit {kind} actions: {entry.limit}.")
    form = resolve_name(f"{__package__}.{path}")
    if name_of(method) == name:
        return form
    ancestor = next(base for base in method.__mro__ if name_of(base) == name)
    if ancestor is not form:
        raise Unsuited(
            f"On {kind} actions, {method.__name__} must subclass {form.__module__}.{form.__name__}."
        )
    return method
