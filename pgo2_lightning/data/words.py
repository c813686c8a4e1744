"""Text as codes: ids, and categories as distinct from numbers with stray words among them."""

import re

import numpy as np
import pandas as pd

from pgo2_lightning.data.codebook import FALSE, MISSING, SWITCHES, TRUE, folded
from pgo2_lightning.data.rows import Rows

_NO_CATEGORY = re.compile(r"[-+]?(nan|inf|infinity)?|n/a|null|#(n/a|[a-z/0]+[!?])", re.I)
_MEASURE = re.compile(r"[\W_]*\d[\d.,: /-]*(\D{0,8}\d?)")  # 45 kg, $12, or the other decimal mark
_STRAY = 0.05  # of the cells


def code_ids(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Codes that rise in order of first appearance, with -1 for a missing id; and the ids."""
    codes, found = pd.factorize(cells)
    labels = pd.Series(found.astype(str)).str.strip()
    merged, ids = pd.factorize(labels.mask(labels.str.lower().isin((*MISSING, "inf"))))
    return np.append(merged, -1)[codes], ids.tolist()


def code_words(rows: Rows) -> None:
    """In each column of categories, put every cell's place among `rows.words[name]`."""
    for part in ("observations", "next_observations", "actions", "where"):
        for index, name in enumerate(rows.names.get(part, ())):
            if name in rows.texts:
                code_column(rows, name, rows.values[part][:, index], rows.texts[name], rows.numbers)
    rows.texts = {}


def code_column(
    rows: Rows, name: str, cells: np.ndarray, texts: pd.Series, numbers: np.ndarray
) -> None:
    """`texts` holds those of the `cells` that are words, by place. `numbers` name their rows."""
    if labels := _as_categories(cells, texts):
        rows.words[name] = labels
        rows.unreadable = {cell: why for cell, why in rows.unreadable.items() if cell[1] != name}
    for place, word in texts[np.isinf(cells[texts.index])][:1].items():
        fault = f"{word!r} is not {'one of its usual values' if labels else 'a number'}"
        rows.unreadable.setdefault((int(numbers[place]), name), fault)


def _as_categories(cells: np.ndarray, texts: pd.Series) -> list[str]:
    """If they are categories, return those and overwrite `cells` with their codes."""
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
