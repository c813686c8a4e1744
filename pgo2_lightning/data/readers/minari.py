"""Minari datasets, in HDF5, Arrow or Parquet.

They are read without the minari package, which may build the environment that a dataset's
metadata names, and so run code of the file's choosing.
"""

import io
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow.dataset
from PIL import Image

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.limits import refusing_damage
from pgo2_lightning.data.readers.arrays import leaves
from pgo2_lightning.data.readers.episodic import join_episodes
from pgo2_lightning.data.readers.parquet import arrow_arrays
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.errors import UserError

_KEYS = ("observations", "actions", "rewards", "terminations", "truncations")
_JPEG_START = b"\xff\xd8\xff\xe0\x00\x10JFIF"


def is_minari(path: Path) -> bool:
    names = ("main_data.hdf5", "metadata.json")
    return any((folder / name).is_file() for folder in (path, path / "data") for name in names)


def read_minari(path: Path, config: DataConfig) -> Rows:
    folder = path / "data" if (path / "data").is_dir() else path
    with refusing_damage(path, "a Minari dataset"):
        if (folder / "main_data.hdf5").is_file():
            with h5py.File(folder / "main_data.hdf5", "r") as file:
                return read_episode_groups(file, str(path), config)
        return _read_episode_folders(folder, str(path), config)


def read_episode_groups(file: h5py.File, source: str, config: DataConfig) -> Rows:
    count = sum(name.startswith("episode_") for name in file)
    lengths = [len(file[f"episode_{index}/rewards"]) for index in range(count)]

    def episode(index: int) -> dict[str, Any]:
        group = file[f"episode_{index}"]
        return _decoded(leaves({key: group[key] for key in _KEYS}))

    return join_episodes(lengths, episode, source, config, final_observations=True)


def _read_episode_folders(folder: Path, source: str, config: DataConfig) -> Rows:
    def stored(index: int) -> Any:
        files = sorted((folder / str(index)).glob("part-*"))
        if not files:
            raise UserError(f"{source}: the files of episode {index} are missing.")
        return pyarrow.dataset.dataset(files, format=files[0].suffix.lstrip("."))

    def episode(index: int) -> dict[str, Any]:
        table = stored(index).to_table(columns=list(_KEYS))
        arrays: dict[str, np.ndarray] = {}
        for key in _KEYS:
            # Every column is padded to the length of the observations.
            column = table[key] if key == "observations" else table[key][:-1]
            arrays |= arrow_arrays(key, column, source)
        return _decoded(arrays)

    count = sum(child.name.isdecimal() for child in folder.iterdir())
    lengths = [stored(index).count_rows() - 1 for index in range(count)]
    return join_episodes(lengths, episode, source, config, final_observations=True)


def _decoded(arrays: dict[str, Any]) -> dict[str, Any]:
    """Minari stores each image as a JPEG file unless it is told not to."""
    for key, array in arrays.items():
        if not array.shape or array.dtype not in (np.uint8, object) or len(array.shape) > 2:
            continue
        first = array[0]
        if isinstance(first, bytes | np.ndarray) and bytes(first[:10]) == _JPEG_START:
            frames = [np.asarray(Image.open(io.BytesIO(bytes(frame)))) for frame in array[()]]
            arrays[key] = np.stack(frames)
    return arrays
