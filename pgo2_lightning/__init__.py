"""PGO²: the best policy that a log and a few dozen real tries can buy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pgo2_lightning.algorithms.baseline import Baseline as Baseline
    from pgo2_lightning.algorithms.bc import BC as BC
    from pgo2_lightning.algorithms.bc import DAgger as DAgger
    from pgo2_lightning.algorithms.bcq import BCQ as BCQ
    from pgo2_lightning.algorithms.bear import BEAR as BEAR
    from pgo2_lightning.algorithms.cql import CQL as CQL
    from pgo2_lightning.algorithms.iq_learn import IQLearn as IQLearn
    from pgo2_lightning.algorithms.iql import IQL as IQL
    from pgo2_lightning.algorithms.o2rl import O2RL as O2RL
    from pgo2_lightning.algorithms.pgo2.module import PGO2 as PGO2
    from pgo2_lightning.algorithms.ploff import PLOFF as PLOFF
    from pgo2_lightning.algorithms.td3 import TD3BC as TD3BC
    from pgo2_lightning.callbacks.queries import OnlineQueries as OnlineQueries
    from pgo2_lightning.callbacks.solver import ActionSolver as ActionSolver
    from pgo2_lightning.data.loading import load_transitions as load_transitions
    from pgo2_lightning.data.transitions import Transitions as Transitions
    from pgo2_lightning.datamodules.offline import OfflineDataModule as OfflineDataModule
    from pgo2_lightning.errors import UserError as UserError
    from pgo2_lightning.runs.api import train as train
    from pgo2_lightning.runs.campaign import QueryCampaign as QueryCampaign
    from pgo2_lightning.runs.loading import load_dynamics as load_dynamics
    from pgo2_lightning.runs.loading import load_policy as load_policy

# Loaded on first use, so that `pgo2 --help` and `pgo2 status` do not wait for torch.
_HOMES = {
    "train": "runs.api",
    "load_transitions": "data.loading",
    "Transitions": "data.transitions",
    "OfflineDataModule": "datamodules.offline",
    "PGO2": "algorithms.pgo2.module",
    "Baseline": "algorithms.baseline",
    "BC": "algorithms.bc",
    "DAgger": "algorithms.bc",
    "BCQ": "algorithms.bcq",
    "BEAR": "algorithms.bear",
    "CQL": "algorithms.cql",
    "IQL": "algorithms.iql",
    "IQLearn": "algorithms.iq_learn",
    "O2RL": "algorithms.o2rl",
    "PLOFF": "algorithms.ploff",
    "TD3BC": "algorithms.td3",
    "OnlineQueries": "callbacks.queries",
    "ActionSolver": "callbacks.solver",
    "QueryCampaign": "runs.campaign",
    "load_policy": "runs.loading",
    "load_dynamics": "runs.loading",
    "UserError": "errors",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
