"""The parts from which every description of a result is made, whatever format it ends up in."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias


class Detail(IntEnum):
    """How much to show: a summary beside a report, what suits a screen, a report, or all that has a table."""

    BRIEF = 0
    SCREEN = 1
    REPORT = 2
    DATA = 3


class Number(NamedTuple):
    """A numeric cell.

    Attributes:
        text: The number as people read it, such as "(1.20 +- 0.31)e-4". It never holds a user's text.
        values: The unrounded numbers, by the suffix that their column gets in a data file.
    """

    text: str
    values: dict[str, float]


Cell: TypeAlias = str | Number
Row: TypeAlias = dict[str, Cell]
Statements: TypeAlias = Mapping[str, str | list[str]]


@dataclass(frozen=True)
class Section:
    """A titled table with sentences below it. Either may be empty.

    Attributes:
        rows: Cells by column name. A row may lack some.
        name: The stem of the table's files in a report; empty if it gets none.
        units: The unit of each column that has one, by column name.
        headed: False for a list of facts, whose columns need no headings.
        detail: The lowest level of detail at which the section is shown.
        warns: Whether the notes are cautions, rather than explanations.
    """

    title: str
    rows: Sequence[Row] = ()
    notes: Sequence[str] = ()
    name: str = ""
    units: dict[str, str] = field(default_factory=dict)
    headed: bool = True
    detail: Detail = Detail.BRIEF
    warns: bool = False

    @property
    def columns(self) -> list[str]:
        """The names of the columns in which at least one cell is not blank."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [name for name in names if any(text_of(row.get(name, "")) for row in self.rows)]

    def numeric(self, column: str) -> bool:
        return any(isinstance(row.get(column), Number) for row in self.rows)


def text_of(cell: Cell) -> str:
    return cell.text if isinstance(cell, Number) else cell


def facts(title: str, statements: Statements, notes: Sequence[str] = (), name: str = "") -> Section:
    """List labelled statements, without the empty ones. A list takes several rows, and labels its first."""
    rows: list[Row] = []
    for label, statement in statements.items():
        lines = [statement] if isinstance(statement, str) else statement
        rows += [{"item": "" if k else label, "value": line} for k, line in enumerate(lines) if line]
    return Section(title, rows, notes, name, headed=False, warns=True)


def number(value: Any, spec: str = ".4g") -> Number:
    """A number in a format of `str.format`. NaN is left blank."""
    value = value.item() if hasattr(value, "item") else value
    return Number("" if math.isnan(value) else format(value, spec), {"": value})


def _rounded(values: Sequence[float], error: float, separator: str, scientific: bool = False) -> str:
    """Write numbers to the third significant figure of `error`, with a shared power of ten if they need one."""
    if not (0 < error < math.inf and all(map(math.isfinite, values))):
        return separator.join(f"{value:.4g}" for value in values)
    last = _exponent(error) - 2
    power = _exponent(max(map(abs, values)) or error)
    if -4 < power < 6 and last <= 0 and not scientific:
        return separator.join(f"{value:z.{-last}f}" for value in values)
    text = separator.join(f"{value / 10.0**power:z.{max(power - last, 0)}f}" for value in values)
    return f"({text})e{power:+03d}"


def _exponent(value: float) -> int:
    return int(f"{value:.2e}".partition("e")[2])


def measured(value: Any, error: Any, scientific: bool = False) -> Number:
    """A value with its standard error, if it has one."""
    values = {"": float(value), "_error": float(error)}
    if not 0 < error < math.inf or math.isnan(value):
        return Number(number(value).text, values)
    return Number(_rounded([value, error], error, " +- ", scientific), values)


def between(low: Any, high: Any) -> Number:
    """An interval. An end that is NaN was not found."""
    text = _rounded([low, high], (high - low) / 2, " to ").replace("nan", "?")
    return Number("" if text == "? to ?" else text, {"_low": float(low), "_high": float(high)})


def upper_limit(limit: Any, spec: str = ".3g") -> Number:
    return Number(f"< {limit:{spec}}", {"_upper_limit": float(limit)})


def counted(count: int, noun: str) -> str:
    """Word a number of things, such as '1 row' or '23277 rows'."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def printable(text: object) -> str:
    """Text with its control characters spelt out, so that a file's contents cannot steer a terminal or TeX."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))
