"""What a method must know of a log to build its networks."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np

from pgo2_lightning.data.codebook import Codebook
from pgo2_lightning.data.coverage import action_coverage
from pgo2_lightning.data.spaces import ActionSpace, space_of
from pgo2_lightning.data.storage import log_digest
from pgo2_lightning.data.table import tabulate
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.policies.limits import Seen


@dataclass(frozen=True)
class Spec:
    """A checkpoint keeps all of this but the log, so it loads where the log is not."""

    space: ActionSpace
    state_shape: tuple[int, ...]
    observation_names: tuple[str, ...]
    action_names: tuple[str, ...]
    codebook: Codebook
    seen: Seen
    rows: int
    digest: str
    coverage: float  # from 0, if the state fixes the action, to 1 for a uniform random policy
    tabular: bool  # whether states and actions recur
    terminates: bool  # whether any episode does
    reward_size: float  # the root mean square
    log: Transitions | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, log: Transitions, space: ActionSpace) -> "Spec":
        return cls(
            space=space,
            state_shape=tuple(log.observations.shape[1:]),
            observation_names=log.observation_names,
            action_names=log.action_names,
            codebook=log.codebook,
            seen=Seen.of(log),
            rows=len(log),
            digest=log_digest(log),
            coverage=action_coverage(log, space),
            tabular=tabulate(log, space) is not None,
            terminates=bool(log.terminated.any()),
            reward_size=float(np.sqrt(np.square(log.rewards, dtype=np.float64).mean())),
            log=log,
        )

    @property
    def reward_range(self) -> tuple[float, float]:
        return self.seen.low[-1], self.seen.high[-1]

    def to_dict(self) -> dict[str, Any]:
        plain = {part.name: getattr(self, part.name) for part in fields(self) if part.compare}
        parts = {"space": asdict(self.space), "seen": asdict(self.seen)}
        return plain | parts | {"codebook": self.codebook.to_dict()}

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> "Spec":
        parts: Any = {"space": space_of(plain["space"]), "seen": Seen(**plain["seen"])}
        return cls(**plain | parts | {"codebook": Codebook.from_dict(plain["codebook"])})
