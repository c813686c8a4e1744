"""The exceptions that mean "the input is wrong", and the wording shared by their messages."""

import re
import shlex
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import takewhile

_MOST_GUESSES, _MOST_LISTED = 5, 20


class UserError(ValueError):
    """A mistake in a file, a setting or an argument. The command prints it and exits with 2."""


class Unsuited(UserError):
    """This method makes no sense on this task. A benchmark leaves such a cell out."""


class Untrusted(UserError):
    """A run names code that the user has not agreed to run. The argument says which."""

    def __str__(self) -> str:
        return self.about("RUN")

    def about(self, run: str) -> str:
        command = shlex.join(["pgo2", "trust", run])
        return (
            f"{self.args[0]}, which you have not trusted on this machine, so it was not imported. "
            f"List what the run names with `{command} --show`. If you trust that code: {command}"
        )


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> UserError:
    """An error for a wrong name. It offers the valid ones that are like it, if any are."""
    names = sorted(valid)
    # What all of them begin with, such as `callbacks.mine.`, makes none of them more alike.
    shared = name[: _shared(name, *names)].rfind(".") + 1
    alike = (
        [other for other in names if like(name[shared:], other[shared:])]
        for like in (is_typo, is_part, _is_close)
    )
    hint = did_you_mean(next(filter(None, alike), []))
    choices = f" Choose from: {listed(names)}." if len(names) > bool(hint) else ""
    return UserError(f"Unknown {kind} '{name}'.{hint}{choices}")


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_LISTED]) + (" and others" if names[_MOST_LISTED:] else "")


def did_you_mean(names: Sequence[str]) -> str:
    """A sentence to append. Too many guesses are none."""
    if not 0 < len(names) <= _MOST_GUESSES:
        return ""
    return f" Did you mean {' or '.join(map(repr, names))}?"


def is_typo(typed: str, name: str) -> bool:
    """Equal but for case, separators, and one letter added, dropped, changed or swapped."""
    first, second = (re.sub(r"[\s._-]", "", text.lower()) for text in (typed, name))
    same = _shared(first, second)
    first, second = first[same:], second[same:]
    swapped = first[:2][::-1] + first[2:]
    return second in (first, first[1:], swapped) or second[1:] in (first, first[1:])


def is_part(typed: str, name: str) -> bool:
    """The start of the name or of one of its words: `grid` of `gridworld`, `lr` of `fit_lr`."""
    return len(typed) > 1 and bool(re.search(rf"(^|[\W_]){re.escape(typed)}", name, re.IGNORECASE))


def _shared(*texts: str) -> int:
    """How many letters they all begin with."""
    return len(list(takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))))


def _is_close(typed: str, name: str) -> bool:
    return SequenceMatcher(None, typed.lower(), name.lower()).ratio() >= 0.75


def missing_extra(purpose: str, extra: str) -> UserError:
    return UserError(f"{purpose} needs the '{extra}' extra: pip install 'pgo2-lightning[{extra}]'")
