"""One table as Markdown, CSV and LaTeX. A user's label stays text in each."""

import re
from typing import Any, NamedTuple

import pandas as pd

from pgo2_lightning.evaluation.statistics import Summary

_MARKS = {"†": "its learning curve is still climbing", "‡": "its curve has too few points to tell"}
_TEX = {  # pandas' own escaping covers neither the brackets nor our symbols
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # after a row's end, these would be its options
    **{sign: f"${sign}$" for sign in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "−": "$-$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
}


class Quantity(NamedTuple):
    summary: Summary
    remark: str = ""
    decimals: int = 1

    def __str__(self) -> str:
        value, *ends = (number(x, self.decimals) for x in self.summary if x is not None)
        return f"{value}{f' [{ends[0]}, {ends[1]}]' if ends else ''} {self.remark}".rstrip()


Item = str | int | Quantity | None


class Table(NamedTuple):
    title: str
    caption: str
    header: list[str]
    rows: list[list[Item]]
    labels: int = 1  # columns on the left that name the row

    def legend(self) -> str:
        remarks = "".join(i.remark for row in self.rows for i in row if isinstance(i, Quantity))
        notes = [f"{mark}: {meaning}." for mark, meaning in _MARKS.items() if mark in remarks]
        return " ".join([self.caption, *notes])

    def frame(self) -> pd.DataFrame:
        """A column of intervals becomes four: the value, low, high and a note."""
        columns: dict[str, Any] = {}
        for name, items in zip(self.header, zip(*self.rows, strict=True), strict=True):
            columns[name] = items
            if any(isinstance(item, Quantity) for item in items):
                names = (name + part for part in ("", " low", " high", " note"))
                columns |= zip(names, zip(*map(_fields, items), strict=True), strict=True)
        return pd.DataFrame(columns).convert_dtypes()


def number(value: float, decimals: int = 0) -> str:
    return f"{value:z,.{decimals}f}".replace("-", "−")


def markdown_text(text: str) -> str:
    special = r"[\\`*\[\]<>|#~$&!]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", " ".join(text.split()))


def to_markdown(table: Table) -> str:
    rule = ["---"] * table.labels + ["--:"] * (len(table.header) - table.labels)
    header = list(map(markdown_text, table.header))
    body = [[markdown_text(i) if isinstance(i, str) else _shown(i) for i in r] for r in table.rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *body])


def to_latex(table: Table) -> str:
    escapes = str.maketrans(_TEX)
    header = [name.translate(escapes) for name in table.header]
    body = [[_shown(item).translate(escapes) for item in row] for row in table.rows]
    columns = "l" * table.labels + "r" * (len(header) - table.labels)
    tabular = pd.DataFrame(body, columns=header).to_latex(index=False, column_format=columns)
    return f"% Needs \\usepackage{{booktabs}}\n% {table.title}. {table.legend()}\n{tabular}"


def to_csv(frame: pd.DataFrame) -> str:
    """A spreadsheet would run text that begins like a formula, so such text gets a quote."""
    formula = re.compile(r"^(\s*[-=+@])")
    inert = frame.replace(formula, r"'\1", regex=True)
    header = [formula.sub(r"'\1", name) for name in frame.columns]
    return inert.to_csv(header=header, index=False, float_format="%.7g", lineterminator="\n")


def _shown(item: Item) -> str:
    return number(item) if isinstance(item, int) else str(item or "")


def _fields(item: Item) -> list[Any]:
    return [*item.summary, item.remark] if isinstance(item, Quantity) else [None, None, None, item]
