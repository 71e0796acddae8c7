"""Mistakes that would give a wrong luminosity function in silence."""

from typing import Any


def check_names(*arguments: Any) -> None: ...
def check_columns(*arguments: Any) -> None: ...
def check_galaxies(*arguments: Any) -> list[str]:
    return []


def missing_range(*arguments: Any) -> str:
    return "Give a range."


def nothing_left(*arguments: Any) -> str:
    return "No galaxy passes the cuts."
