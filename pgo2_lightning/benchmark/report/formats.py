"""One table as Markdown, CSV and LaTeX. A user's label stays text in each."""

import csv
import io
import re
from dataclasses import dataclass
from typing import NamedTuple

from pgo2_lightning.evaluation.statistics import Summary

MARKS = {"†": "its learning curve is still climbing", "‡": "its curve has too few points to tell"}
_TEX = {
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


Item = str | int | float | Quantity | None


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    caption: str
    header: list[str]
    rows: list[list[Item]]
    labels: int = 1  # columns on the left that name the row

    def legend(self) -> str:
        remarks = "".join(i.remark for row in self.rows for i in row if isinstance(i, Quantity))
        notes = [f"{mark}: {meaning}." for mark, meaning in MARKS.items() if mark in remarks]
        return " ".join([self.caption, *notes])


def shown(item: Item) -> str:
    if isinstance(item, Quantity):
        value, low, high = item.summary
        text = _number(value, item.decimals)
        if low is not None and high is not None:
            text += f" [{_number(low, item.decimals)}, {_number(high, item.decimals)}]"
        return f"{text} {item.remark}".rstrip()
    if isinstance(item, int | float):
        return _number(item, int(isinstance(item, float)))
    return item or ""


def _number(value: float, decimals: int) -> str:
    return f"{value:z,.{decimals}f}".replace("-", "−")


def markdown_text(text: str) -> str:
    special = r"[\\`*\[\]<>|#~$&!]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", " ".join(text.split()))


def to_markdown(table: Table) -> str:
    rule = ["---"] * table.labels + ["--:"] * (len(table.header) - table.labels)
    body = [
        [markdown_text(item) if isinstance(item, str) else shown(item) for item in row]
        for row in table.rows
    ]
    rows = [list(map(markdown_text, table.header)), rule, *body]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def to_latex(table: Table) -> str:
    def line(items: list) -> str:
        return " & ".join(_tex(shown(item)) for item in items) + r" \\"

    columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
    lines = [
        r"% Needs \usepackage{booktabs}",
        f"% {table.title}. {table.legend()}",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        line(table.header),
        r"\midrule",
        *map(line, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _tex(text: str) -> str:
    return "".join(_TEX.get(sign, sign) for sign in text)


def to_csv(table: Table) -> str:
    """A column of intervals becomes four: the value, low, high and a note."""
    wide = [any(isinstance(i, Quantity) for i in items) for items in zip(*table.rows, strict=True)]
    wide = wide or [False] * len(table.header)
    header = [
        name + part
        for name, split in zip(table.header, wide, strict=True)
        for part in (("", " low", " high", " note") if split else ("",))
    ]
    rows = [
        [field for item, split in zip(row, wide, strict=True) for field in _fields(item, split)]
        for row in table.rows
    ]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([_inert(field) for field in row] for row in [header, *rows])
    return text.getvalue()


def _fields(item: Item, split: bool) -> list:
    if isinstance(item, Quantity):
        return [*item.summary, item.remark]
    return [None, None, None, item] if split else [item]


def _inert(field: Item) -> Item:
    """A spreadsheet would run text that begins like a formula."""
    if isinstance(field, str) and field.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{field}"
    return float(f"{field:.7g}") if isinstance(field, float) else field
