"""Arithmetic over named columns, on NumPy arrays or torch tensors. It can run no code."""

import ast
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from simpleeval import InvalidExpression, SimpleEval

from pgo2_lightning.errors import UserError

MAX_CHARACTERS = 2000
# Each function's least and most arguments.
_FUNCTIONS = {
    **dict.fromkeys(("abs", "sqrt", "exp", "log", "tanh", "sin", "cos", "sign"), (1, 1)),
    **dict.fromkeys(("min", "max"), (2, MAX_CHARACTERS)),
    **dict.fromkeys(("clip", "where"), (3, 3)),
}
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: lambda value: value == 0,
}
_COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_SYNTAX = (
    *(ast.Name, ast.Load, ast.Constant, ast.Call, ast.UnaryOp, ast.BinOp, ast.IfExp),
    *(ast.BoolOp, ast.And, ast.Or, ast.Compare, *_ARITHMETIC, *_COMPARISONS),
)
# Text in quotes is passed over. A prefix may stand outside the backticks: next_`TT 1`.
_QUOTED = re.compile(r"""("[^"]*"|'[^']*')|(\w*)`([^`]*)`""")


@dataclass(frozen=True)
class Text:
    """A column of categories or dates, which can only be compared with text in quotes."""

    compare: Callable[[Callable[[Any, Any], Any], str], Any]


class Expression:
    def __init__(self, text: str, setting: str) -> None:
        self.text, self.setting = text, setting
        self._quoted: dict[str, str] = {}
        if len(text) > MAX_CHARACTERS:
            raise UserError(f"{setting} is over the limit of {MAX_CHARACTERS:,} characters.")
        try:
            plain = _QUOTED.sub(self._stand_in, text).replace("\n", " ").strip()
            self._tree = ast.parse(plain, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise self.error(
                "it cannot be read. Compare with ==, and put a name that has spaces or signs in "
                "backticks, as in `TT-101 (degC)`"
            ) from error
        nodes = list(ast.walk(self._tree))
        for node in nodes:
            self._check(node)
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        found = [node.id for node in nodes if isinstance(node, ast.Name) and node not in called]
        self.names = tuple(dict.fromkeys(self._quoted.get(name, name) for name in found))

    def error(self, fault: str) -> UserError:
        return UserError(f"{self.setting}={self.text}: {fault.removesuffix('.')}.")

    def evaluate(self, value_of: Callable[[str], Any], zero: Any, xp: Any = np) -> Any:
        """An array like `zero`. A comparison is 1 where it holds, and 0 elsewhere."""
        walker = _Elementwise(lambda node: value_of(self._quoted.get(node.id, node.id)), zero, xp)
        try:
            with np.errstate(all="ignore"):
                return walker.lifted(walker.eval(self.text, self._tree))
        except (InvalidExpression, OverflowError, RecursionError) as error:
            raise self.error(str(error)) from error

    def _stand_in(self, match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        self._quoted[name := f"_quoted_{len(self._quoted)}"] = match[2] + match[3]
        return f" {name} "

    def _check(self, node: ast.AST) -> None:
        odd = isinstance(node, ast.Constant) and not isinstance(node.value, int | float | str)
        if odd or not isinstance(node, _SYNTAX):
            raise self.error(
                "only numbers, columns, + - * / % **, comparisons, and, or, not and functions are "
                "allowed. Put a name that has dots or signs in backticks, as in `TIC.PV`"
            )
        if isinstance(node, ast.Call):
            name = getattr(node.func, "id", "")
            if name not in _FUNCTIONS:
                raise self.error(
                    f"the functions are {', '.join(_FUNCTIONS)}. Put a name that has brackets in "
                    "backticks, as in `flow (l/s)`"
                )
            least, most = _FUNCTIONS[name]
            if not least <= len(node.args) <= most:
                wanted = f"{least} or more" if most > least else least
                raise self.error(f"{name} was given {len(node.args)} arguments, and takes {wanted}")


class _Elementwise(SimpleEval):
    """Python's own `and`, `if` and `a < b < c` would ask a whole array whether it is true."""

    def __init__(self, names: Callable[[ast.Name], Any], zero: Any, xp: Any) -> None:
        special = {
            "min": lambda *values: reduce(xp.minimum, values),
            "max": lambda *values: reduce(xp.maximum, values),
            "where": lambda test, yes, no: xp.where(test != 0, yes, no),
        }
        functions = {name: special.get(name) or getattr(xp, name) for name in _FUNCTIONS}
        super().__init__(
            {kind: self._on_arrays(function) for kind, function in _ARITHMETIC.items()},
            {name: self._on_arrays(function) for name, function in functions.items()},
            names,
        )
        self.zero = zero

    def lifted(self, value: Any) -> Any:
        if isinstance(value, str | Text):
            raise InvalidExpression('text can only be compared, as in Mode == "AUTO"')
        return self.zero + (float(value) if isinstance(value, int) else value)

    def _on_arrays(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *values: self.lifted(function(*map(self.lifted, values)))

    def _all(self, tests: Sequence[Any], join: Callable[[Any, Any], Any] = operator.and_) -> Any:
        return self.lifted(reduce(join, (self.lifted(test) != 0 for test in tests)))

    def _eval_boolop(self, node: ast.BoolOp) -> Any:
        join = operator.and_ if isinstance(node.op, ast.And) else operator.or_
        return self._all([self._eval(value) for value in node.values], join)

    def _eval_ifexp(self, node: ast.IfExp) -> Any:
        return self.functions["where"](*map(self._eval, (node.test, node.body, node.orelse)))

    def _eval_compare(self, node: ast.Compare) -> Any:
        sides = [self._eval(side) for side in (node.left, *node.comparators)]
        tests = [_COMPARISONS[type(sign)] for sign in node.ops]
        return self._all(list(map(self._compare, tests, sides, sides[1:])))

    def _compare(self, test: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        if isinstance(left, Text) and isinstance(right, str):
            return left.compare(test, right)
        if isinstance(left, str) and isinstance(right, Text):
            return right.compare(lambda ours, theirs: test(theirs, ours), left)
        if isinstance(left, str | Text) or isinstance(right, str | Text):
            raise InvalidExpression("compare numbers with numbers, and text with text in quotes")
        return test(self.lifted(left), self.lifted(right))
