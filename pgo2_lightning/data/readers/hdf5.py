"""HDF5 files. D4RL's and d3rlpy 1.x's are flat arrays; the other layouts have their own readers."""

from pathlib import Path

import h5py

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.readers.arrays import leaves, read_arrays
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.errors import UserError


def read_hdf5(path: Path, config: DataConfig) -> Rows:
    try:
        with h5py.File(path, "r") as file:
            return read_arrays(leaves(file), str(path), config.columns)
    except (OSError, KeyError, RuntimeError) as error:
        raise UserError(f"{path} is cut short, damaged or not an HDF5 file: {error}") from error
