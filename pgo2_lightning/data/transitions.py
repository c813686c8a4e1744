"""A log in memory."""

from dataclasses import dataclass, field

import numpy as np

from pgo2_lightning.data.codebook import Codebook
from pgo2_lightning.data.config import DataConfig


@dataclass(frozen=True, eq=False)
class Transitions:
    """N complete transitions, in the user's units and in time order.

    `terminated` marks a step after which nothing more can happen; its next observation carries
    no meaning. `truncated` marks the last row of an episode that stopped for any other reason.
    Between such marks, row i + 1 follows row i in time.

    Example:
        >>> from pgo2_lightning import load_transitions
        >>> log = load_transitions({"obs": [1, 2, 3], "action": [0, 1, 0], "reward": [5, 6, 7]})
        >>> len(log), log.next_observations.tolist()
        (2, [[2.0], [3.0]])
    """

    observations: np.ndarray  # float32, (N, D); for images, `FrameStacks`
    actions: np.ndarray  # float32, (N, A); or int64, (N,), for one column of whole numbers
    rewards: np.ndarray  # float32, (N,)
    next_observations: np.ndarray  # float32, (N, D)
    terminated: np.ndarray  # bool, (N,)
    truncated: np.ndarray  # bool, (N,)
    observation_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    source: str = ""  # the file, for messages
    source_rows: np.ndarray | None = None  # int64, (N,): each row's number in that file
    notes: tuple[str, ...] = ()  # what the reader inferred or dropped
    codebook: Codebook = field(default_factory=Codebook)  # what the numbers of text stand for
    # (N,): when each observation was made. datetime64, in UTC if the zone is known; or float64
    times: np.ndarray | None = None
    settings: DataConfig | None = None  # those that `load_transitions` read it by

    def __len__(self) -> int:
        return len(self.rewards)

    def row_number(self, index: int | np.integer) -> int:
        """What its file calls that transition's row."""
        return int(index if self.source_rows is None else self.source_rows[index])
