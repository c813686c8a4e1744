"""Numbers as people and spreadsheets write them: `1.250,5`, `(1.5)`, `1.5-`, `45%` and TRUE."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgo2_lightning.data.codebook import FALSE, MISSING, TRUE
from pgo2_lightning.errors import UserError

_FLAGS = dict.fromkeys(TRUE, 1.0) | dict.fromkeys(FALSE, 0.0)
_NON_FINITE = {
    **dict.fromkeys(MISSING, np.nan),
    **dict.fromkeys(("inf", "+inf", "-inf", "infinity", "-infinity"), np.inf),
}
_GROUPING = {".": "[, '’\u00a0\u202f]", ",": "[. '’\u00a0\u202f]"}
_NUMBER = {
    mark: rf"^[+-]?(([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?$"
    for mark, group in _GROUPING.items()
}


def stated_mark(setting: str | None) -> str | None:
    if setting not in (None, "point", ".", "comma", ","):
        raise UserError(f"data.decimal must be point or comma, not {setting!r}.")
    return {"point": ".", "comma": ","}.get(setting or "", setting)


def read_cells(cells: pa.Array, mark: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values; the places of the unreadable cells, which become infinite; and of all words."""
    if mark == "." or not pc.any(pc.match_substring(cells, ".")).as_py():
        pointed = cells if mark == "." else pc.replace_substring(cells, ",", ".")
        pointed = pc.if_else(pc.equal(pointed, ""), None, pointed)
        with suppress(pa.ArrowInvalid):
            _floats(pointed[:16])  # a cast is slow to fail on a whole column of words
            return _floats(pointed), (none := np.empty(0, dtype=np.int64)), none
    encoded = cells.dictionary_encode()
    tidied = _tidied(encoded.dictionary)
    values, readable, numeric = _parse_any(tidied, mark)
    worded = ~numeric & _matches(tidied, ".")
    indices = encoded.indices.to_numpy()
    return values[indices], np.flatnonzero(~readable[indices]), np.flatnonzero(worded[indices])


def _parse_any(cells: pa.Array, mark: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    numeric = _matches(cells, _NUMBER[mark])
    digits = pc.replace_substring_regex(cells.filter(numeric), _GROUPING[mark], "")
    numbers = _floats(pc.replace_substring(digits, ",", "."))
    # Among measurements, "no" is a remark and not a zero.
    words = _NON_FINITE | _FLAGS if np.isin(numbers, (0, 1)).all() else _NON_FINITE
    found = pc.index_in(cells, pa.array(list(words))).fill_null(len(words)).to_numpy()
    values = np.array([*words.values(), np.inf])[found]
    values[numeric] = numbers
    return values, numeric | (found < len(words)), numeric


def find_decimal_mark(
    columns: Mapping[str, pa.Array], numbers: np.ndarray, separator: str, source: str
) -> str | None:
    """The mark that most cells need, or None if they read the same with either."""
    points = commas = 0
    doubt = None
    for name, column in columns.items():
        marked = np.flatnonzero(_matches(column, "[.,]"))
        cells = _tidied(column.take(marked))
        pointed, commaed = _matches(cells, _NUMBER["."]), _matches(cells, _NUMBER[","])
        points += int((pointed & ~commaed).sum())
        commas += int((commaed & ~pointed).sum())
        # Those who write 1.234 for 1234 have a decimal comma, and so another separator.
        either = pointed & commaed & _matches(cells, "," if separator == "," else "[.,]")
        if doubt is None and either.any():
            first = int(marked[either.argmax()])
            doubt = _ambiguous(source, numbers[first], name, column[first].as_py())
    if points or commas:
        return "." if points >= commas else ","
    if doubt is not None:
        raise doubt
    return None


def refuse_thousands(
    columns: Mapping[str, pa.Array], numbers: np.ndarray, mark: str, source: str
) -> None:
    """955 beside 1.043 is in doubt, whatever the other columns make of the point."""
    grouped = rf"^\s*[+\-−(]?[1-9]\d{{0,2}}[{mark}]\d{{3}}\)?\s*$"
    for name, column in columns.items():
        if (_matches(column[:16], f"[{mark}]") > _matches(column[:16], grouped)).any():
            continue
        marked = pc.match_substring(column, mark).to_numpy(zero_copy_only=False)
        if marked.any() and _matches(column.filter(marked), grouped).all():
            sizes = np.abs(read_cells(column, mark)[0])
            whole = sizes[~marked & (sizes > 0) & np.isfinite(sizes)]
            if len(whole) and 10 * np.median(sizes[marked]) < whole.max() < 1000:
                first = int(marked.argmax())
                raise _ambiguous(source, numbers[first], name, column[first].as_py())


def _ambiguous(source: str, row: int, name: str, cell: str) -> UserError:
    return UserError(
        f"{source}, row {row}, column {name!r}: {cell!r} could be a decimal or a number in the "
        "thousands. Say which mark is the decimal one with data.decimal=point or "
        "data.decimal=comma."
    )


def _tidied(cells: pa.Array) -> pa.Array:
    cells = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), "−", "-")
    cells = pc.replace_substring_regex(cells, r"([\d)])[ \x{a0}\x{202f}]?%$", r"\1")
    return pc.replace_substring_regex(cells, r"^\((\d.*)\)$|^([\d.,]+)-$", r"-\1\2")  # accounts


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def _floats(cells: pa.Array) -> np.ndarray:
    return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
