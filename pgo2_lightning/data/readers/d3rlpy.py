"""d3rlpy 2.x files: `observations_7`, `actions_7`, `rewards_7` and `terminated_7` for episode 7."""

from itertools import count, takewhile
from typing import Any

import h5py
import numpy as np

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.limits import check_size
from pgo2_lightning.data.readers.episodic import join_episodes
from pgo2_lightning.data.rows import Rows


def read_d3rlpy_episodes(file: h5py.File, source: str, config: DataConfig) -> Rows:
    lengths = [len(file[f"rewards_{index}"]) for index in range(int(file["num_episodes"][()]))]
    check_size(source, sum(lengths), 1)
    # The members of a tuple observation are `observations_7_0`, `observations_7_1` and so on.
    members = list(takewhile(lambda member: f"observations_0_{member}" in file, count()))

    def episode(index: int) -> dict[str, Any]:
        observations = {
            f"observations/{member}": file[f"observations_{index}_{member}"] for member in members
        }
        terminated = np.zeros(lengths[index], dtype=bool)
        terminated[-1] = file[f"terminated_{index}"][()]
        return {
            **(observations or {"observations": file[f"observations_{index}"]}),
            "actions": file[f"actions_{index}"],
            "rewards": file[f"rewards_{index}"],
            "terminated": terminated,
        }

    return join_episodes(lengths, episode, source, config, final_observations=False)
