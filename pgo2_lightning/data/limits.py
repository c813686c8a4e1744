"""Files that are refused whole: too large, by their declared shapes, or damaged."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

from pgo2_lightning.errors import UserError

MAX_ROWS = 200_000_000
MAX_READINGS = 100_000_000  # the rows of a long table, each of which has its own time
MAX_COLUMNS = 200_000
MAX_CELLS = 2**32  # 16 GiB of float32
MAX_TEXT_BYTES = 64 * 2**30
MAX_LINE_CHARACTERS = 2**24
MAX_WORKBOOK_BYTES = 2 * 2**30  # unpacked
MAX_FILES = 10_000
MAX_CATEGORIES = 100  # in one column
MAX_CODED_ACTIONS = 1_000  # combinations of several columns' values


def check_size(source: str, rows: int, columns: int, long: bool = False) -> None:
    check_count(source, rows, *((MAX_READINGS, "readings") if long else (MAX_ROWS, "rows")))
    check_count(source, columns, MAX_COLUMNS, "columns")
    check_count(source, rows * columns, MAX_CELLS, "numbers")


def check_count(source: Path | str, count: int, limit: int, unit: str = "bytes") -> None:
    if count > limit:
        raise UserError(
            f"{source} is too large: it holds {count:,} {unit}, and the limit is {limit:,}. "
            "Use a part of it."
        )


# h5py, pyarrow and zipfile each raise most of these, depending on which byte is wrong.
_SYMPTOMS = (OSError, EOFError, ValueError, TypeError, LookupError, RuntimeError, zlib.error)


@contextmanager
def refusing_damage(path: Path | str, kind: str, *symptoms: type[Exception]) -> Iterator[None]:
    known: tuple[type[Exception], ...] = (*_SYMPTOMS, BadZipFile, *symptoms)
    try:
        yield
    except (UserError, PermissionError):
        raise
    except known as error:
        raise UserError(f"{path} is cut short, damaged or not {kind}: {error}") from error
