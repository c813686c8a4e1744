"""Telling a column of categories from a column of numbers with stray words in it."""

import re
from typing import TYPE_CHECKING

import numpy as np

from pgo2_lightning.data.codebook import SWITCHES, folded
from pgo2_lightning.data.rows import Rows

if TYPE_CHECKING:
    import pandas as pd

# Spreadsheets write a flag in the language of their menus.
TRUE = ("true", "yes", "y", "t", "wahr", "vrai", "verdadero", "vero", "waar")
FALSE = ("false", "no", "n", "f", "falsch", "faux", "falso", "onwaar")
MISSING = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none")
_NO_CATEGORY = re.compile(r"[-+]?(nan|inf|infinity)?|n/a|null|#(n/a|[a-z/0]+[!?])", re.I)
_MEASURE = re.compile(r"[\W_]*\d[\d.,: /-]*(\D{0,8}\d?)")  # 45 kg, $12, or the other decimal mark
_STRAY = 0.05  # of the cells


def code_words(rows: Rows) -> None:
    """In each column of categories, put every cell's place among `rows.words[name]`."""
    columns = [
        (name, rows.values[part][:, index])
        for part in ("observations", "next_observations", "actions")
        for index, name in enumerate(rows.names.get(part, ()))
    ]
    for name, cells in [*columns, *rows.tested.items()]:
        if name in rows.texts and (labels := as_categories(cells, rows.texts[name])):
            rows.words[name] = labels
            for key in [key for key in rows.unreadable if key[1] == name]:
                del rows.unreadable[key]
            for place, word in rows.texts[name][np.isinf(cells[rows.texts[name].index])][
                :1
            ].items():
                rows.unreadable[int(rows.numbers[place]), name] = (
                    f"{word!r} is not one of its usual values"
                )
    rows.texts = {}


def as_categories(cells: np.ndarray, texts: "pd.Series") -> list[str]:
    """If they are categories, return those and overwrite `cells` with their codes.

    `texts` holds the cells that are not numbers, indexed by their place.
    """
    import pandas as pd

    uses = texts.value_counts()
    words = {str(word): n for word, n in uses.items() if not _NO_CATEGORY.fullmatch(str(word))}
    lowered = pd.Series(words, dtype=float).groupby(str.lower).sum()
    numeric = np.isfinite(cells)
    numeric[texts.index] = False
    numbers = np.unique(cells[numeric])
    if (
        (lowered.index.isin((*TRUE, *FALSE, *MISSING)).all() and set(lowered.index) != {"none"})
        or numeric.sum() >= lowered.sum()
        or len(numbers) > len(words)
        or 2 * sum(bool(_MEASURE.fullmatch(word)) for word in words) > len(words)
    ):
        return []
    for off, on in ((FALSE, TRUE), *(((off,), (on,)) for off, on in SWITCHES)):
        shares = [lowered[lowered.index.isin(side)].sum() / lowered.sum() for side in (off, on)]
        if min(shares) > 0 and sum(shares) > 1 - _STRAY:
            if on is TRUE:
                return []  # which are numbers already
            words = {word: n for word, n in words.items() if word.lower() in off + on}
    commonest = {folded(word): word for word in reversed(words)}
    labels = sorted({*commonest.values(), *(f"{number:g}" for number in numbers)})
    codes = np.array([labels.index(f"{number:g}") for number in numbers])
    cells[numeric] = codes[np.searchsorted(numbers, cells[numeric])]
    places = {folded(label): place for place, label in enumerate(labels)}
    found = texts.map({word: places[folded(word)] for word in words}).to_numpy(float)
    cells[texts.index] = np.where(np.isnan(found), cells[texts.index], found)
    return labels
