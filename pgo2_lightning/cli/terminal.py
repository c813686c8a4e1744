"""A file's text must not move the cursor, retitle the window or fill the clipboard."""

import inspect
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

# C0 but for tab and the ends of lines, C1, C1 as undecoded bytes, and changes of direction.
_CONTROL = re.compile(
    r"(?!\r\n)[\x00-\x08\x0b-\x1f\x7f-\x9f\udc80-\udc9f\u202a-\u202e\u2066-\u2069]"
)
_GYMNASIUM_COLOUR = re.compile(r"\x1b\[3[13]m((?:WARN|ERROR): .*?)\x1b\[0m", re.DOTALL)
_PROGRESS_BARS = ("tqdm.", "rich.")


def escaped(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], _GYMNASIUM_COLOUR.sub(r"\1", text))


class _Escaping:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        # A bar is known by who writes it, because a file could imitate what it writes.
        frame = inspect.currentframe()
        writer = frame.f_back.f_globals.get("__name__", "") if frame and frame.f_back else ""
        self._stream.write(text if writer.startswith(_PROGRESS_BARS) else escaped(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def escaping() -> Iterator[None]:
    streams: list[Any] = [stream and _Escaping(stream) for stream in (sys.stdout, sys.stderr)]
    try:
        with redirect_stdout(streams[0]), redirect_stderr(streams[1]):
            yield
    except Exception:  # whose traceback is printed later, to the bare stream
        sys.excepthook = lambda *error: traceback.print_exception(*error, file=streams[1])
        raise
