"""The exceptions that mean "the input is wrong", and the wording shared by their messages."""

import shlex
from collections.abc import Iterable
from difflib import get_close_matches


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
    """An error for a misspelt name that offers the nearest valid one."""
    names = sorted(valid)
    nearest = get_close_matches(name, names, n=1, cutoff=0.0)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    choices = f" Choose from: {', '.join(names)}." if 1 < len(names) <= 12 else ""
    return UserError(f"Unknown {kind} '{name}'.{hint}{choices}")


def missing_extra(purpose: str, extra: str) -> UserError:
    return UserError(f"{purpose} needs the '{extra}' extra: pip install 'pgo2-lightning[{extra}]'")
