"""The one exception for bad input, and the wording of its messages."""

from collections.abc import Sequence
from numbers import Integral


class InputError(ValueError):
    """The data or options cannot be used. The message names the cause and the remedy."""


def name_rows(rows: Sequence[int], noun: str = "row", most: int = 5) -> str:
    """Return the wording of a list, such as 'rows 3, 8 and 12 more'."""
    shown = ", ".join(str(row) for row in rows[:most])
    rest = f" and {len(rows) - most} more" if len(rows) > most else ""
    return f"{noun}{'s' if len(rows) > 1 else ''} {shown}{rest}"


def whole_number(name: str, value: object, low: int, high: int) -> int:
    """Return `value` if it is an integer from `low` to `high`; otherwise name the limits."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high}, not {value!r}.")
    return int(value)
