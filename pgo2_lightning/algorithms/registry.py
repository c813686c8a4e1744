"""The methods by name. Nothing here imports torch, so that a config is checked quickly."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pgo2_lightning.algorithms import presets
from pgo2_lightning.algorithms.config import AlgoConfig
from pgo2_lightning.errors import Unsuited
from pgo2_lightning.plugins import load_class

if TYPE_CHECKING:
    from pgo2_lightning.algorithms.base import Algorithm, Setup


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


_PGO2 = "variants:make_pgo2"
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


def algorithm_class(config: AlgoConfig, discrete: bool) -> Callable[["Setup"], "Algorithm"]:
    """A built-in method's class for these actions, or a user's, named as `module.Class`."""
    if (name := config.name) not in ALGORITHMS:
        from pgo2_lightning.algorithms.base import Algorithm

        return load_class("algo", name, Algorithm, config.options)
    entry = ALGORITHMS[name]
    if (path := entry.discrete if discrete else entry.box) is None:
        kind = "discrete" if discrete else "continuous"
        raise Unsuited(f"algo={name} does not suit {kind} actions: {entry.limit}.")
    return resolve_name(f"pgo2_lightning.algorithms.{path}")
