"""What a damaged binary file raises, as a message for its owner."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

from pgo2_lightning.errors import UserError

# h5py, pyarrow and zipfile each raise most of these, depending on which byte is wrong.
_SYMPTOMS = (
    OSError,
    EOFError,
    ValueError,
    TypeError,
    LookupError,
    RuntimeError,
    BadZipFile,
    zlib.error,
)


@contextmanager
def refusing_damage(path: Path | str, kind: str, *symptoms: type[Exception]) -> Iterator[None]:
    known = _SYMPTOMS + symptoms
    try:
        yield
    except (UserError, PermissionError):
        raise
    except known as error:
        raise UserError(f"{path} is cut short, damaged or not {kind}: {error}") from error
