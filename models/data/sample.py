"""Galaxies, each with the window of absolute magnitude in which it could have been seen."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from phistar.errors import InputError, name_rows
from phistar.models.data.survey import Survey
from phistar.numerics.arrays import CHUNK, Bools, Floats, Ints, as_floats, slices
from phistar.presentable import Printable

T = TypeVar("T")

ROUNDING = 1e-9  # mag; how far rounding may put a galaxy outside its window, and the narrowest window
MAX_ERROR = 1.0  # mag
MAX_WEIGHT_RATIO = 1e8
MAX_SPAN = 100.0  # mag, from the brightest galaxy to the faintest limit


class Regions(NamedTuple):
    """The labels of the fields on the sky, which may hold no galaxy, and each galaxy's position among them."""

    of_galaxy: Ints
    names: tuple[str, ...]


class Placement(NamedTuple):
    """Where the galaxies lie in a declared survey."""

    survey: Survey
    distance: Floats  # each galaxy's redshift, or Mpc
    field: Ints  # each galaxy's position among the survey's fields
    # Whether each lies within its field's window in `survey`. A galaxy's own window can be wider, with a column of
    # limits or of K-corrections. Shapes use every galaxy, and densities count only these.
    counted: Bools


@dataclass(frozen=True)
class Origin:
    """How a sample was made, for every output to repeat.

    Attributes:
        source: The file's name.
        rows: Each galaxy's row of data in the file, counted from 1.
        dropped: The number of rows left out, by reason.
        cuts: The columns, limits and ranges that were used, by option name.
        conventions: What the magnitudes mean, in words. "magnitude" labels an axis, such as
            "M - 5 log h", and "volume" is "h^-3 Mpc^3" or "Mpc^3".
        notes: What the user should know about the input.
    """

    source: str = ""
    rows: Ints | None = None
    dropped: dict[str, int] = field(default_factory=dict)
    cuts: dict[str, Any] = field(default_factory=dict)
    conventions: dict[str, Any] = field(default_factory=lambda: {"magnitude": "M"})
    notes: tuple[str, ...] = ()

    @property
    def magnitude(self) -> str:
        return str(self.conventions.get("magnitude", "M"))

    @property
    def per_volume(self) -> str:
        return "h^3 Mpc^-3" if "h" in self.conventions.get("volume", "") else "Mpc^-3"


class Galaxies(NamedTuple):
    """Some galaxies of a sample. `bright` is -inf where there is no limit, and `weight` has mean 1 overall."""

    mag: Floats
    bright: Floats
    faint: Floats
    weight: Floats


class Extreme(NamedTuple):
    """The least, or the greatest, value in each column of a sample."""

    mag: float
    bright: float
    faint: float
    weight: float


class Sample(Printable):
    """A magnitude-limited sample of galaxies. It never changes once made.

    It is a pytree, so it can be an argument of a JAX transformation.

    Args:
        abs_mag: Absolute magnitudes.
        abs_faint: The faintest absolute magnitude that would have been kept: a number, or one a galaxy.
        abs_bright: The brightest that would have been kept; None or -inf where there is no limit.
        weights: 1 / completeness.
        mag_error: The Gaussian error of every magnitude. Forms are convolved with it.
        placement: The survey and the galaxies' distances, for densities and 1/Vmax.
        regions: Each galaxy's field, for the jackknife.
        origin: The file, cuts and conventions.
    """

    def __init__(
        self,
        abs_mag: Any,
        abs_faint: Any,
        abs_bright: Any = None,
        weights: Any = None,
        *,
        mag_error: float = 0.0,
        placement: Placement | None = None,
        regions: Regions | None = None,
        origin: Origin | None = None,
    ) -> None:
        self.abs_mag = as_floats("abs_mag", abs_mag)
        if self.abs_mag.ndim != 1 or not self.abs_mag.size:
            raise InputError(f"abs_mag must list one value a galaxy, but has shape {self.abs_mag.shape}.")
        self.abs_faint = self._column("abs_faint", abs_faint)
        self.abs_bright = None if abs_bright is None else self._column("abs_bright", abs_bright)
        if any(getattr(each, "dtype", None) == np.float32 for each in (abs_mag, abs_faint, abs_bright)):
            # A galaxy at its limit may have been rounded across it.
            inside = self.abs_mag.clip(self.abs_bright, self.abs_faint)
            rounded = abs(inside - self.abs_mag) < 4e-6
            self.abs_mag = as_floats("abs_mag", np.where(rounded, inside, self.abs_mag))
        self.weights = None if weights is None else self._column("weights", weights)
        error = as_floats("mag_error", mag_error)
        if error.ndim or not 0 <= error <= MAX_ERROR:
            raise InputError(f"mag_error must be one number from 0 to {MAX_ERROR:g} mag.")
        self.mag_error = float(error)
        self.placement, self.regions, self.origin = placement, regions, origin or Origin()
        self._cache: dict[Hashable, Any] = {}
        self.mean_weight = 1.0
        self.concrete = True  # False for the copy that a JAX transformation sees
        self._measure()

    def _column(self, name: str, values: Any) -> Floats:
        array = as_floats(name, values)
        if array.shape not in ((), self.abs_mag.shape):
            wanted = f"one number or {len(self)} of them, one a galaxy"
            raise InputError(f"{name} must be {wanted}, but has shape {array.shape}.")
        return np.broadcast_to(array, self.abs_mag.shape)

    def _measure(self) -> None:
        """Check every galaxy and find the sample's extent, in one pass."""
        lows, highs, sums, ends = [], [], [], []
        for part, galaxies in self.chunks():
            self._check(part.start, galaxies)
            lows.append([column.min() for column in galaxies])
            highs.append([column.max() for column in galaxies])
            ends.append([part.start + int(galaxies.mag.argmin()), part.start + int(galaxies.mag.argmax())])
            sums.append([galaxies.weight.sum(), galaxies.mag.sum()])
        self.low, self.high = Extreme(*np.min(lows, axis=0)), Extreme(*np.max(highs, axis=0))
        # The positions of the brightest and the faintest galaxy.
        self.extremes = ends[np.argmin(lows, axis=0)[0]][0], ends[np.argmax(highs, axis=0)[0]][1]
        self.mean_weight, self.mean_mag = (np.sum(sums, axis=0) / len(self)).tolist()
        self.weighted = bool(self.high.weight > self.low.weight)
        self.brightest_limit = self.low.bright
        self.two_limits = bool(self.high.bright > -np.inf)
        if self.high.weight > MAX_WEIGHT_RATIO * self.low.weight:
            raise InputError(
                f"The weights run from {self.low.weight:g} to {self.high.weight:g}, over {MAX_WEIGHT_RATIO:g} times "
                "as much. A weight is 1 / completeness."
            )
        if self.high.faint - self.low.mag > MAX_SPAN:
            raise InputError(
                f"The brightest galaxy ({self.low.mag:g}) and the faintest limit ({self.high.faint:g}) are more "
                f"than {MAX_SPAN:g} mag apart. Remove placeholders such as -9999, and give magnitudes."
            )

    def _check(self, start: int, galaxies: Galaxies) -> None:
        mag, bright, faint, weight = galaxies
        rules = {
            "abs_mag is missing or infinite": np.isfinite(mag),
            "abs_faint is missing or infinite": np.isfinite(faint),
            "abs_bright is missing (use -inf for no limit)": ~np.isnan(bright),
            "the weight is not a positive number": (weight > 0) & (weight < np.inf),
            "abs_bright is not brighter (smaller) than abs_faint": bright + ROUNDING < faint,
            "abs_mag is fainter than abs_faint": mag <= faint + ROUNDING,
            "abs_mag is brighter than abs_bright": mag >= bright - ROUNDING,
        }
        for problem, good in rules.items():
            if not good.all():
                where = name_rows((start + np.flatnonzero(~good)).tolist(), "position")
                raise InputError(f"At {where} (from 0), {problem}. Correct or remove those galaxies.")

    def __len__(self) -> int:
        return len(self.abs_mag)

    @property
    def area(self) -> float | None:
        """The square degrees of the survey, if they were declared."""
        return None if self.placement is None else self.placement.survey.area

    def galaxies(self, index: Any = slice(None)) -> Galaxies:
        """Return the galaxies at a slice or an array of positions."""
        mag, weights = self.abs_mag[index], self.weights
        bright = np.broadcast_to(-np.inf, mag.shape) if self.abs_bright is None else self.abs_bright[index]
        weight = np.broadcast_to(1.0, mag.shape) if weights is None else weights[index] / self.mean_weight
        return Galaxies(mag, bright, self.abs_faint[index], weight)

    def chunks(self, size: int = CHUNK) -> Iterator[tuple[slice, Galaxies]]:
        """Yield every galaxy, a piece at a time, with the slice of each piece."""
        return ((part, self.galaxies(part)) for part in slices(len(self), size))

    def rows(self, index: Ints) -> list[int]:
        """Return the rows of the file, counted from 1, of the galaxies at these positions."""
        return list((index + 1 if self.origin.rows is None else self.origin.rows[index]).tolist())

    def replaced(self, index: Any = slice(None), *, abs_mag: Any = None, weights: Any = None) -> "Sample":
        """Copy some galaxies and their limits, with any new magnitudes or weights, but no survey or origin."""
        mag, bright, faint, weight = self.galaxies(index)
        mag = mag if abs_mag is None else abs_mag
        weight = weight if weights is None else weights
        return Sample(mag, faint, bright if self.two_limits else None, weight, mag_error=self.mag_error)

    def cached(self, key: Hashable, build: Callable[[], T]) -> T:
        """Return `build()`, which must depend on the galaxies alone, and keep it under `key` for next time."""
        if key not in self._cache:
            self._cache[key] = build()
        return cast(T, self._cache[key])

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out what is cached, as some of it belongs to a device."""
        return vars(self) | {"_cache": {}} if self.concrete else vars(self)


def require_sample(name: str, data: object) -> Sample:
    """Return `data` if it is a Sample. `name` is what needs one, for the message."""
    if not isinstance(data, Sample):
        kind = type(data).__name__
        raise InputError(f"{name} needs a Sample, not a {kind}. Make one with read_catalog or Sample.")
    return data
