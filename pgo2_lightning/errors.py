"""The one exception that means "the input is wrong", and the wording shared by its messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in a file, a setting or an argument. The command prints it and exits with 2."""


class Unsuited(UserError):
    """This method makes no sense on this task. A benchmark leaves such a cell out."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> UserError:
    """An error for a misspelt name that offers the nearest valid one."""
    names = sorted(valid)
    nearest = get_close_matches(name, names, n=1, cutoff=0.0)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    choices = f" Choose from: {', '.join(names)}." if 1 < len(names) <= 12 else ""
    return UserError(f"Unknown {kind} '{name}'.{hint}{choices}")


def missing_extra(purpose: str, extra: str) -> UserError:
    return UserError(f"{purpose} needs the '{extra}' extra: pip install 'pgo2-lightning[{extra}]'")
