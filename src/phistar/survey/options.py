"""The options of `read_catalog`, `read_fields` and `mock`, each declared once.

The functions' signatures and docstrings, the command line's options and help, the checks on each value and the tables
in docs/command-line.md are all made from these declarations. Nothing heavy is imported, so that `--help` is quick.
"""

import inspect
import textwrap
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import partial, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

from phistar.errors import InputError
from phistar.survey.parsing import column, count, flag, interval, number, number_or_column, numbers

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

MAX_FIELDS = 10_000
MAX_REDSHIFT = 30.0
GROUPS = DISTANCE, LIGHT, CORRECTIONS, SKY, STRUCTURE, COLUMNS, RUNNING = (
    "distance", "brightness", "corrections and cuts", "area and fields", "galaxies", "columns", "running"
)  # fmt: skip


class Option(NamedTuple):
    """An option, as the help lists it and as its value is checked.

    Attributes:
        values: What follows it on the command line, as the help names that; empty for a switch.
        check: Takes the option's name and a value, and returns that as a plain number, text or tuple.
        unit: For a column, the unit to which it is converted; "" for a pure number.
    """

    group: str
    values: str
    meaning: str
    check: Callable[[str, Any], Any] | None = None
    unit: str = ""


def _option(*about: Any, default: Any = None) -> Any:
    return field(default=default, metadata={"option": Option(*about)})


def _column(group: str, meaning: str, unit: str = "") -> Any:
    return _option(group, "COL", meaning, column, unit)


def _number_or_column(group: str, meaning: str, unit: str = "") -> Any:
    return _option(group, "X|COL", meaning, number_or_column, unit)


def _number(group: str, values: str, meaning: str, low: float, high: float) -> Any:
    """Declare a number from `low` to `high`. One that the help calls N must be whole."""
    check: Callable[..., float] = count if values == "N" else number
    return _option(group, values, meaning, partial(check, low=low, high=high))


def declared(kind: Any) -> dict[str, Option]:
    """Return the options of one of the classes below, by group, and within each with the class's own first."""
    options = [(each.name, each.metadata["option"]) for each in fields(kind) if each.metadata]
    own = kind.__annotations__
    return dict(sorted(options, key=lambda pair: (GROUPS.index(pair[1].group), pair[0] not in own)))


def taking(kind: Callable[P, T]) -> Callable[[Callable[[T], R]], Callable[P, R]]:
    """Turn a function of one of the classes below into a function of its keywords, and list those in its docstring."""

    def decorate(function: Callable[[T], R]) -> Callable[P, R]:
        @wraps(function)
        def call(*positional: P.args, **keywords: P.kwargs) -> R:
            return function(kind(*positional, **keywords))

        lines = (f"{name}: {option.meaning}." for name, option in declared(kind).items())
        wrapper = textwrap.TextWrapper(100, initial_indent=4 * " ", subsequent_indent=8 * " ")
        call.__doc__ = "\n".join([inspect.getdoc(function) or "", *map(wrapper.fill, lines)])
        returned = inspect.signature(function).return_annotation
        vars(call)["__signature__"] = inspect.signature(kind).replace(return_annotation=returned)
        return call

    return decorate


@dataclass
class Options:
    """Options whose values are checked one by one as they are given. None means not given."""

    def __post_init__(self) -> None:
        for name, option in declared(self).items():
            if option.check and (value := getattr(self, name)) is not None:
                setattr(self, name, option.check(name, value))

    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in declared(self) if getattr(self, name) is not None}

    def one_of(self, *names: str) -> str:
        """Return which of these options was given, and stop unless it is exactly one."""
        if len(given := self.given().keys() & names) != 1:
            raise InputError(f"Give exactly one of {', '.join(map(flag, names))}.")
        return given.pop()

    def refuse(self, condition: object, reason: str, *names: str) -> None:
        """Stop if the condition holds and any of these options was given."""
        for name in names if condition else ():
            if getattr(self, name) is not None:
                raise InputError(f"{flag(name)} {reason}")


@dataclass(kw_only=True)
class SurveyOptions(Options):
    """The options that real and mock surveys share."""

    z_range: Any = _option(DISTANCE, "A B", "The redshifts to keep", interval)
    h0: float | None = _option(
        DISTANCE, "H0", "The Hubble constant in km/s/Mpc (100; with distances 0, for Euclidean space)", number
    )
    omega_m: float | None = _number(DISTANCE, "OMEGA", "The matter density of a flat universe (0.3)", 0, 1)
    mag_limit: float | str | None = _number_or_column(LIGHT, "The faint limit in magnitude")
    bright_limit: float | str | None = _number_or_column(LIGHT, "The bright limit, in the faint one's unit")
    abs_mag_range: Any = _option(
        CORRECTIONS, "A B", "The absolute magnitudes to keep; every window is clipped to them", interval
    )
    k_poly: Any = _option(
        CORRECTIONS, "LIST", "The coefficients C0,C1,... of a K-correction that is a polynomial in z", numbers
    )
    evolution: float | None = _number(CORRECTIONS, "Q", "Fixed evolution: M gains Q (z - Z0)", -20, 20)
    pivot: float | None = _number(CORRECTIONS, "Z0", "The redshift about which it acts", 0, MAX_REDSHIFT)
    mag_error: float | None = _number(CORRECTIONS, "SIGMA", "The Gaussian error of every magnitude", 0, 1)
    area: float | None = _number(
        SKY, "DEG2", "The survey's area in square degrees, for densities", 1e-8, 41253
    )
    field_table: Any = _option(SKY, "FILE", "A table of each field's label, area and any limits and range")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.evolution and self.pivot is None) or (self.evolution is None and self.pivot is not None):
            raise InputError("--evolution Q and --pivot Z0 go together: M gains Q (z - Z0). Give both.")


@dataclass
class CatalogOptions(SurveyOptions):
    source: Any
    _: KW_ONLY
    z: str | None = _column(DISTANCE, "The redshifts")
    cz: str | None = _column(DISTANCE, "Velocities instead, in km/s; the range is still in redshift", "km/s")
    distance: str | None = _column(DISTANCE, "Luminosity distances instead, in Mpc", "Mpc")
    distance_range: Any = _option(DISTANCE, "A B", "The distances to keep, in Mpc", interval)
    mag: str | None = _column(LIGHT, "The apparent magnitudes", "mag")
    flux: str | None = _column(LIGHT, "Flux densities instead, in Jy, which become AB magnitudes", "Jy")
    flux_limit: float | str | None = _number_or_column(LIGHT, "The faint limit in flux")
    k_correction: str | None = _column(CORRECTIONS, "Each galaxy's K-correction", "mag")
    weight: str | None = _column(CORRECTIONS, "Each galaxy's weight, 1 / completeness")
    hdu: int | str | None = _option(CORRECTIONS, "NAME", "The table's number or name, if a file has several")
    field: str | None = _column(SKY, "Each galaxy's field, for jackknife errors")
    field_area: float | str | None = _number_or_column(SKY, "Each field's square degrees", "deg2")
    regions: int | None = _number(SKY, "N", "Instead of fields, N sky regions of equal count", 2, MAX_FIELDS)
    ra: str | None = _column(SKY, "The right ascensions for regions, if their name is unusual", "deg")
    dec: str | None = _column(SKY, "The declinations for regions, if their name is unusual", "deg")

    def __post_init__(self) -> None:
        """Check that the options go together. `place` and `light` name those for distance and for brightness."""
        super().__post_init__()
        self.place = self.one_of("z", "cz", "distance")
        self.light = self.one_of("mag", "flux")
        by_table, refuse = self.field_table is not None, self.refuse
        self.field = self.field or ("field" if by_table else None)
        refuse(
            not self.distance, f"goes with --distance. With --{self.place}, give --z-range.", "distance_range"
        )
        refuse(self.distance, "needs redshifts. With --distance, give --distance-range.", "z_range")
        refuse(self.flux, "goes with --mag. With --flux, give --flux-limit.", "mag_limit")
        refuse(self.mag, "goes with --flux. With --mag, give --mag-limit.", "flux_limit")
        refuse(self.k_poly, "and --k-poly would correct twice. Give one of them.", "k_correction")
        refuse(self.field, "and --field both divide the sky. Give one of them.", "regions")
        refuse(not self.field, "needs --field, the column that labels the fields.", "field_area")
        refuse(by_table, "and --field-table both give the fields' areas. Give one of them.", "field_area")
        refuse(not self.regions, "is used only to split the sky. Give --regions too.", "ra", "dec")
        limit = f"{self.light}_limit"
        faint, bright = getattr(self, limit), self.bright_limit
        if faint is None and not by_table:
            needed = f"{flag(limit)}, the survey's faint limit"
            raise InputError(f"{flag(self.light)} needs {needed}: a number or a column.")
        for name in limit, "bright_limit", "field_area":
            if isinstance(value := getattr(self, name), float) and self.mag and name != "field_area":
                number(name, value, -100, 100)
            elif isinstance(value, float) and value <= 0:
                raise InputError(f"{flag(name)} must be above 0, not {value}.")
        both_numbers = isinstance(faint, float) and isinstance(bright, float)
        if both_numbers and (bright >= faint if self.mag else bright <= faint):
            raise InputError(f"--bright-limit {bright:g} must be brighter than {flag(limit)} {faint:g}.")


@dataclass
class MockOptions(SurveyOptions):
    model: Any
    params: Any
    n: int | None = _option(
        STRUCTURE,
        "N",
        "The number of galaxies, unless phi_star and an area set it (5000 on the command line)",
    )
    _: KW_ONLY
    z_range: Any = _option(DISTANCE, "A B", "The redshifts (0.01 0.2, or those of the field table)", interval)
    mag_limit: float | None = _number(
        LIGHT, "X", "The faint limit in magnitude (17.6, or those of the field table)", -30, 50
    )
    bright_limit: float | None = _number(LIGHT, "X", "The bright limit in magnitude", -30, 50)
    fields: int | None = _number(SKY, "N", "The number of fields, of equal area (1)", 1, MAX_FIELDS)
    sigma_v: float | None = _number(STRUCTURE, "SIGMA", "The dispersion of ln(density) between fields", 0, 5)
    clustering: float | None = _number(
        STRUCTURE, "SIGMA", "The dispersion of ln(density) between 40 shells in redshift", 0, 5
    )
    seed: int = _option(RUNNING, "N", "The seed of every random draw (0)", default=0)
    device: Any = _option(RUNNING, "NAME", "cpu, gpu or a numbered one such as gpu:1 (JAX's default)")


@dataclass
class FieldsOptions(Options):
    source: Any
    _: KW_ONLY
    value: str | None = _column(COLUMNS, "Each field's measured value")
    error: str | None = _column(COLUMNS, "Its standard error")
    scale: str = _option(COLUMNS, "NAME", "The scale of both: linear, ln or log10 (linear)", default="linear")
    counts: str | None = _column(COLUMNS, "Whole counts instead, which may be zero")
    area: str | None = _column(COLUMNS, "With counts, each field's area; declared solid angles become deg^2")
    name: str | None = _column(COLUMNS, "Each field's label")
    hdu: int | str | None = _option(COLUMNS, "NAME", "The table's number or name, if a file has several")
