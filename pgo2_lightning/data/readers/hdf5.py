"""HDF5 files: D4RL's and d3rlpy 1.x's flat arrays, and d3rlpy 2.x's and Minari's episodes."""

from itertools import count, takewhile
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.limits import check_size, refusing_damage
from pgo2_lightning.data.readers.arrays import leaves, read_arrays
from pgo2_lightning.data.readers.episodic import join_episodes
from pgo2_lightning.data.readers.minari import read_episode_groups
from pgo2_lightning.data.rows import Rows


def read_hdf5(path: Path, config: DataConfig) -> Rows:
    with refusing_damage(path, "an HDF5 log"), h5py.File(path, "r") as file:
        if "num_episodes" in file and "columns" in file:
            return _read_d3rlpy(file, str(path), config)
        if "episode_0" in file:
            return read_episode_groups(file, str(path), config)
        rows = read_arrays(leaves(file), str(path), config)
        if "discrete_action" in file and "version" not in file:
            rows.notes.append(
                "This d3rlpy file has no version, so it may predate 1.0. Check that each reward "
                "is on the row of the action that earned it, and not on the next."
            )
        return rows


def _read_d3rlpy(file: h5py.File, source: str, config: DataConfig) -> Rows:
    """Episode 7 is `observations_7`, `actions_7`, `rewards_7` and `terminated_7`."""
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
