"""NumPy archives."""

import zipfile
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.readers.arrays import StoredArray, read_arrays
from pgo2_lightning.data.readers.damage import refusing_damage
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.errors import UserError


def read_npz(path: Path, config: DataConfig) -> Rows:
    with refusing_damage(path, "an NPZ file"), zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = {name.removesuffix(".npy"): _stored(archive, name) for name in members}
        return read_arrays(arrays, str(path), config)


def _stored(archive: zipfile.ZipFile, name: str) -> StoredArray:
    with archive.open(name) as member:
        old = npy.read_magic(member) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(member)
    stored = StoredArray(shape, dtype, partial(_load, archive, name, dtype))
    if dtype.hasobject and not shape and name.startswith(("obs", "state", "arr_0")):
        stored.load()  # a pickled dict, which would otherwise be reported as a missing column
    return stored


def _load(archive: zipfile.ZipFile, name: str, dtype: np.dtype) -> np.ndarray:
    if dtype.hasobject:
        raise UserError(
            f"{archive.filename}: {name.removesuffix('.npy')!r} holds pickled Python objects, "
            "which are never opened because they can run code. Save it as arrays of numbers."
        )
    with archive.open(name) as member:
        return npy.read_array(member, allow_pickle=False)
