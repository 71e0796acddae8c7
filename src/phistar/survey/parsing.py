"""Users' options as plain numbers, whether they came from Python or as text from the command line."""

import math
import textwrap
from typing import Any

from phistar.errors import InputError, whole_number


def flag(option: str) -> str:
    """Spell a keyword as the command line does: z_range is --z-range."""
    return "--" + option.replace("_", "-")


def number(option: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return a finite number from `low` to `high`, or name what the option accepts."""
    result = _float(value)
    if not (math.isfinite(result) and low <= result <= high):
        limits = f" from {low:g} to {high:g}" if math.isfinite(high - low) else ""
        raise InputError(f"{flag(option)} must be a plain number{limits}, not {_shown(value)}.")
    return result


def column(option: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InputError(f"{flag(option)} must be the name of a column, not {type(value).__name__}.")
    return value


def count(option: str, value: Any, low: int, high: int) -> int:
    """Return a whole number from `low` to `high`."""
    return whole_number(flag(option), int(value) if str(value).isdecimal() else value, low, high)


def number_or_column(option: str, value: Any) -> float | str:
    """Text is a column's name unless it reads as a number."""
    if isinstance(value, str):
        try:
            float(value)
        except ValueError:
            return value
    return number(option, value)


def numbers(option: str, values: Any) -> tuple[float, ...]:
    """Return the numbers of a sequence, or of text such as '-0.2,1.1'. They may be infinite."""
    try:
        result = tuple(map(_float, values.split(",") if isinstance(values, str) else values))
    except TypeError:
        result = (_float(values),)
    if not result or any(map(math.isnan, result)):
        raise InputError(f"{flag(option)} must be a list of plain numbers, not {_shown(values)}.")
    return result


def interval(option: str, values: Any) -> tuple[float, float]:
    """Return two rising numbers."""
    ends = numbers(option, values)
    if len(ends) != 2 or not ends[0] < ends[1]:
        needed = "two different numbers, the smaller first"
        raise InputError(f"{flag(option)} must be {needed}, not {_shown(values)}.")
    return ends[0], ends[1]


def _shown(value: Any) -> str:
    return textwrap.shorten(repr(value), 60, placeholder=" ...")


def _float(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        return math.nan
