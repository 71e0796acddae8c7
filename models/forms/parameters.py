"""The parameters of a form: where a search starts, and the bounds that it keeps to."""

from dataclasses import dataclass

from phistar.errors import InputError
from phistar.models.data.sample import Sample


@dataclass(frozen=True)
class Parameter:
    """A number with a typical value and bounds.

    Attributes:
        start: Where the search starts, and the centre of the default prior.
        low, high: Bounds of the search and of the default prior. A fit that reaches one says so.
        spread: The default prior's dispersion; a quarter of the bounded range unless given.
    """

    start: float
    low: float
    high: float
    spread: float | None = None

    def __post_init__(self) -> None:
        if not -float("inf") < self.low < self.start < self.high < float("inf"):
            raise InputError(f"A parameter needs finite low < start < high, but got {self}.")

    @property
    def dispersion(self) -> float:
        return self.spread or (self.high - self.low) / 4

    def place(self, sample: Sample) -> "Parameter":
        return self


@dataclass(frozen=True)
class Magnitude:
    """An absolute magnitude such as M*. It is placed by the sample, so no zero point is assumed."""

    def place(self, sample: Sample) -> Parameter:
        return Parameter(sample.mean_mag, sample.low.mag - 6, sample.high.mag + 15, spread=5.0)
