"""Drawing some of the log's rows more often than others. Other arguments go to the base class."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning.data.episodes import episode_lengths, episode_returns
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.datamodules.offline import OfflineDataModule
from pgo2_lightning.errors import UserError


class WeightedRows(OfflineDataModule):
    """Draws each row in proportion to its weight."""

    def __init__(self, log: Transitions, weights: np.ndarray, **options: Any) -> None:
        super().__init__(log, **options)
        # torch.multinomial would sum the weights on every call, and refuses over 2²⁴ of them.
        self.cumulative = torch.tensor(weights, dtype=torch.float64).cumsum(0)

    def sample_rows(self, count: int, generator: torch.Generator) -> Tensor:
        draws = torch.rand(count, generator=generator, dtype=torch.float64)
        return torch.searchsorted(self.cumulative, draws * self.cumulative[-1])


class RecentRows(WeightedRows):
    """For a system that drifts: a row's weight halves with each `half_life` of the log after it."""

    def __init__(self, log: Transitions, half_life: float = 0.25, **options: Any) -> None:
        if not half_life > 0:
            raise UserError(f"datamodule.half_life must be above 0, not {half_life}.")
        age = np.arange(len(log))[::-1] / len(log)
        super().__init__(log, 0.5 ** (age / half_life), **options)


class BestEpisodes(WeightedRows):
    """For a log of mixed quality: the best episode's rows weigh `ratio` times the worst's."""

    def __init__(self, log: Transitions, ratio: float = 10.0, **options: Any) -> None:
        if not 1 <= ratio < np.inf:
            raise UserError(f"datamodule.ratio must be 1 or more, not {ratio}.")
        # By rank, so that one freak episode does not flatten the differences among the rest.
        _, rank = np.unique(episode_returns(log), return_inverse=True)
        weights = ratio ** (rank / max(rank.max(), 1) - 1)
        super().__init__(log, np.repeat(weights, episode_lengths(log)), **options)
