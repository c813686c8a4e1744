"""PGO²: the best policy that a log and a few dozen real tries can buy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pgo2_lightning.data.loading import load_transitions
    from pgo2_lightning.data.transitions import Transitions
    from pgo2_lightning.errors import UserError
    from pgo2_lightning.runs.campaign import QueryCampaign
    from pgo2_lightning.runs.loading import load_dynamics, load_policy

# Loaded on first use, so that `pgo2 --help` and `pgo2 status` do not wait for torch.
_HOMES = {
    "UserError": "errors",
    "Transitions": "data.transitions",
    "load_transitions": "data.loading",
    "load_policy": "runs.loading",
    "load_dynamics": "runs.loading",
    "QueryCampaign": "runs.campaign",
}

__all__ = [
    "QueryCampaign",
    "Transitions",
    "UserError",
    "load_dynamics",
    "load_policy",
    "load_transitions",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
