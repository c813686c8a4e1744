"""Drawing some of the log's rows more often than others: the package's two ways, and a third.

python train.py datamodule=datamodules.weighted.RecentRows datamodule.half_life=0.1
python train.py datamodule=datamodules.weighted.RareRewards
"""

from typing import Any

import numpy as np

from pgo2_lightning import Transitions
from pgo2_lightning.datamodules.weighted import BestEpisodes, RecentRows, WeightedRows

__all__ = ["BestEpisodes", "RareRewards", "RecentRows", "WeightedRows"]


class RareRewards(WeightedRows):
    """For sparse rewards: a row whose reward is not the usual one weighs `ratio` times more."""

    def __init__(self, log: Transitions, ratio: float = 5.0, **options: Any) -> None:
        rare = log.rewards != np.median(log.rewards)
        super().__init__(log, np.where(rare, ratio, 1.0), **options)
