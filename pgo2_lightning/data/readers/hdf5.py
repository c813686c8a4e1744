"""HDF5 files. D4RL's and d3rlpy 1.x's are flat arrays; the other layouts have their own readers."""

from pathlib import Path

import h5py

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.readers.arrays import leaves, read_arrays
from pgo2_lightning.data.readers.d3rlpy import read_d3rlpy_episodes
from pgo2_lightning.data.readers.damage import refusing_damage
from pgo2_lightning.data.rows import Rows


def read_hdf5(path: Path, config: DataConfig) -> Rows:
    with refusing_damage(path, "an HDF5 log"), h5py.File(path, "r") as file:
        if "num_episodes" in file and "columns" in file:
            return read_d3rlpy_episodes(file, str(path), config)
        if "episode_0" in file:
            from pgo2_lightning.data.readers.minari import read_episode_groups

            return read_episode_groups(file, str(path), config)
        rows = read_arrays(leaves(file), str(path), config)
        if "discrete_action" in file and "version" not in file:
            rows.notes.append(
                "This d3rlpy file has no version, so it may predate 1.0. Check that each reward "
                "is on the row of the action that earned it, and not on the next."
            )
        return rows
