"""How data and results show themselves. The work is `output`'s, which is imported only when it is needed."""

from importlib import import_module
from typing import Any


def _output(module: str) -> Any:
    return import_module(f"phistar.output.{module}")


class Printable:
    """An object that prints as a summary in a terminal and in Jupyter."""

    def __repr__(self) -> str:
        return str(_output("display").as_text(self))

    def _repr_html_(self) -> str:
        return str(_output("display").as_html(self))


class Result(Printable):
    """A result that can also be drawn and saved."""

    def plot(self) -> Any:
        """Draw the result and return its matplotlib figure."""
        return _output("display").as_figure(self)

    def save(self, path: Any) -> None:
        """Write the result as JSON, which `phistar.load` reads back."""
        _output("files.saved").save(self, path)
