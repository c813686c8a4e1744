"""The methods by name. Nothing here imports torch, so that a config is checked quickly."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pgo2_lightning.algorithms.config import AlgoConfig
from pgo2_lightning.algorithms.config_classic import CLASSIC
from pgo2_lightning.algorithms.config_deep import CLONING, DEEP
from pgo2_lightning.algorithms.entry import Entry, baseline
from pgo2_lightning.errors import Unsuited
from pgo2_lightning.plugins import load_class

if TYPE_CHECKING:
    from pgo2_lightning.algorithms.base import Algorithm

_AS_PRINTED = {
    "algo.backup": "max",
    "algo.pull": 0.0,
    "algo.soft_backup": False,
    "algo.shared_lr_share": 1.0,
    "model.centred": False,
    "model.fourier_features": 0,
    "metric.gamma": None,
    "online.avoid_repeats": False,
    "online.hold_q": 0.0,
    "online.final_fit": "td",
    "online.spread": False,
    "online.guard": False,
}

ALGORITHMS: dict[str, Entry] = {
    "pgo2": Entry("pgo2:PGO2", "pgo2:PGO2"),
    "pgo2_paper": Entry("pgo2:PGO2", "pgo2:PGO2", _AS_PRINTED),
    **DEEP,
    "dagger": Entry("bc:DAgger", "bc:DAgger", CLONING, {"model.width": 256}, queries="labels"),
    **CLASSIC,
}
_USERS = Entry(None, None, baseline())


def entry_of(config: AlgoConfig) -> Entry:
    return ALGORITHMS.get(config.name, _USERS)


def preset_of(config: AlgoConfig) -> tuple[dict[str, Any], dict[str, Any]]:
    """What `algo=NAME` sets before the task's preset, and what `algo.preset` sets after it."""
    entry = entry_of(config)
    return entry.preset, entry.published if config.preset == "published" else {}


def algorithm_class(name: str, discrete: bool) -> type["Algorithm"]:
    """A built-in method's class for these actions, or a user's, named as `module.Class`."""
    if name not in ALGORITHMS:
        from pgo2_lightning.algorithms.base import Algorithm

        return load_class("algo", name, Algorithm)
    entry = ALGORITHMS[name]
    if (path := entry.discrete if discrete else entry.box) is None:
        kind = "discrete" if discrete else "continuous"
        raise Unsuited(f"algo={name} does not suit {kind} actions: {entry.limit}.")
    return resolve_name(f"pgo2_lightning.algorithms.{path}")
