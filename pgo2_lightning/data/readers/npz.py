"""NumPy archives."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.limits import refusing_damage
from pgo2_lightning.data.readers.arrays import StoredArray, read_arrays
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.errors import UserError


def read_npz(path: Path, config: DataConfig) -> Rows:
    with refusing_damage(path, "an NPZ file"), members(path) as arrays:
        return read_arrays(arrays, str(path), config)


@contextmanager
def members(path: Path) -> Iterator[dict[str, "Member"]]:
    with ZipFile(path) as archive:
        keys = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        yield {key: Member(archive, key) for key in keys}


class Member(StoredArray):
    def __init__(self, archive: ZipFile, key: str) -> None:
        self._archive, self._key = archive, key
        with archive.open(f"{key}.npy") as file:
            old = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            (shape, self._fortran, dtype), self._start = read_header(file), file.tell()
        super().__init__(shape, dtype, self._whole)
        if dtype.hasobject and not shape and key.startswith(("obs", "state", "arr_0")):
            self.load()  # a pickled dict, which would otherwise be reported as a missing column

    def _whole(self) -> np.ndarray:
        if self.dtype.hasobject:
            raise UserError(
                f"{self._archive.filename}: {self._key!r} holds pickled Python objects, which are "
                "never opened because they can run code. Save it as arrays of numbers."
            )
        with self._archive.open(f"{self._key}.npy") as file:
            return npy.read_array(file, allow_pickle=False)

    def __iter__(self) -> Iterator[np.ndarray]:
        """A row at a time, for an array that may not fit in memory."""
        if self._fortran:
            raise UserError(
                f"{self._archive.filename}: {self._key!r} is in Fortran order, which cannot be "
                "read a frame at a time. Save np.ascontiguousarray of it."
            )
        with self._archive.open(f"{self._key}.npy") as file:
            file.seek(self._start)
            for _ in range(self.shape[0]):
                size = math.prod(self.shape[1:]) * self.dtype.itemsize
                yield np.frombuffer(file.read(size), self.dtype)
