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
from phistar.survey.parsing import column, count, flag, interval, number, number_or_column, numbers, one_of

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

MAX_FIELDS = 10_000
MAX_REDSHIFT = 30.0
GROUPS = DISTANCE, LIGHT, CORRECTIONS, SKY, STRUCTURE, COLUMNS, RUNNING = (
    "distance", "brightness", "corrections and cuts", "area and fields", "galaxies", "columns", "running"
)  # fmt: skip


class Option(NamedTuple):
    """One option.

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


def _within(low: float, high: float) -> Callable[[str, Any], float]:
    return partial(number, low=low, high=high)


def declared(kind: Any) -> dict[str, Option]:
    """The options of one of the classes below, by group, and within each with the columns first."""
    options = [(each.name, each.metadata["option"]) for each in fields(kind) if each.metadata]
    return dict(sorted(options, key=lambda pair: (GROUPS.index(pair[1].group), pair[1].values != "COL")))


def taking(kind: Callable[P, T]) -> Callable[[Callable[[T], R]], Callable[P, R]]:
    """Turn a function of one of the classes below into a function of its keywords, and list those in its docstring."""

    def decorate(function: Callable[[T], R]) -> Callable[P, R]:
        @wraps(function)
        def call(*positional: P.args, **keywords: P.kwargs) -> R:
            return function(kind(*positional, **keywords))

        lines = (f"{name}: {option.meaning}." for name, option in declared(kind).items())
        listed = (
            textwrap.fill(line, 100, initial_indent=4 * " ", subsequent_indent=8 * " ") for line in lines
        )
        call.__doc__ = "\n".join([inspect.getdoc(function) or "", *listed])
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

    def refuse(self, condition: object, reason: str, *names: str) -> None:
        """Stop if the condition holds and any of these options was given."""
        for name in names if condition else ():
            if getattr(self, name) is not None:
                raise InputError(f"{flag(name)} {reason}")


@dataclass(kw_only=True)
class SurveyOptions(Options):
    """What describes a survey, real or mock."""

    z_range: Any = _option(DISTANCE, "A B", "The redshifts to keep", interval)
    h0: float | None = _option(
        DISTANCE,
        "H0",
        "The Hubble constant in km/s/Mpc (100; with distances 0, which is Euclidean space)",
        number,
    )
    omega_m: float | None = _option(
        DISTANCE, "OMEGA", "The matter density of a flat universe (0.3)", _within(0, 1)
    )
    mag_limit: float | str | None = _option(LIGHT, "X|COL", "The faint limit in magnitude", number_or_column)
    bright_limit: float | str | None = _option(
        LIGHT, "X|COL", "The bright limit, in the unit of the faint one", number_or_column
    )
    abs_mag_range: Any = _option(
        CORRECTIONS, "A B", "The absolute magnitudes to keep; every window is clipped to them", interval
    )
    k_poly: Any = _option(CORRECTIONS, "LIST", "C0,C1,... of the K-correction C0 + C1 z + ...", numbers)
    evolution: float | None = _option(
        CORRECTIONS, "Q", "Fixed evolution: M gains Q (z - Z0)", _within(-20, 20)
    )
    pivot: float | None = _option(
        CORRECTIONS, "Z0", "The redshift about which it acts", _within(0, MAX_REDSHIFT)
    )
    mag_error: float | None = _option(
        CORRECTIONS, "SIGMA", "The Gaussian error of every magnitude", _within(0, 1)
    )
    area: float | None = _option(
        SKY, "DEG2", "The survey's square degrees, for densities", _within(1e-8, 41253)
    )
    field_table: Any = _option(
        SKY, "FILE", "A table with each field's label and area, and perhaps its own limits and range"
    )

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
    flux_limit: float | str | None = _option(LIGHT, "X|COL", "The faint limit in flux", number_or_column)
    k_correction: str | None = _column(CORRECTIONS, "Each galaxy's K-correction", "mag")
    weight: str | None = _column(CORRECTIONS, "Each galaxy's weight, 1 / completeness")
    hdu: int | str | None = _option(
        CORRECTIONS, "NAME", "The table's number or name, in a file that has several"
    )
    field: str | None = _column(SKY, "Each galaxy's field, for jackknife errors")
    field_area: float | str | None = _option(
        SKY, "X|COL", "The square degrees of each field, for cosmic variance", number_or_column, "deg2"
    )
    regions: int | None = _option(
        SKY,
        "N",
        "Instead of fields, N regions of the sky with equal counts",
        partial(count, low=2, high=MAX_FIELDS),
    )
    ra: str | None = _column(SKY, "The right ascensions for regions, if their name is unusual", "deg")
    dec: str | None = _column(SKY, "The declinations for regions, if their name is unusual", "deg")

    def __post_init__(self) -> None:
        """Check that the options go together. `place` and `light` name those for distance and for brightness."""
        super().__post_init__()
        self.place, self.light = (
            one_of(z=self.z, cz=self.cz, distance=self.distance),
            one_of(mag=self.mag, flux=self.flux),
        )
        by_table, refuse = self.field_table is not None, self.refuse
        self.field = self.field or ("field" if by_table else None)
        refuse(
            not self.distance,
            f"goes with --distance. With {flag(self.place)}, give --z-range.",
            "distance_range",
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
        if getattr(self, limit) is None and not by_table:
            raise InputError(
                f"{flag(self.light)} needs {flag(limit)}, the survey's faint limit: a number or a column."
            )
        for name in limit, "bright_limit", "field_area":
            if isinstance(value := getattr(self, name), float) and self.mag and name != "field_area":
                number(name, value, -100, 100)
            elif isinstance(value, float) and value <= 0:
                raise InputError(f"{flag(name)} must be above 0, not {value}.")
        faint, bright = getattr(self, limit), self.bright_limit
        if (
            isinstance(faint, float)
            and isinstance(bright, float)
            and (bright >= faint if self.mag else bright <= faint)
        ):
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
    mag_limit: float | None = _option(
        LIGHT, "X", "The faint limit in magnitude (17.6, or those of the field table)", _within(-30, 50)
    )
    bright_limit: float | None = _option(LIGHT, "X", "The bright limit in magnitude", _within(-30, 50))
    fields: int | None = _option(
        SKY, "N", "The number of fields, of equal area (1)", partial(count, low=1, high=MAX_FIELDS)
    )
    sigma_v: float | None = _option(
        STRUCTURE, "SIGMA", "The dispersion of ln(density) between fields", _within(0, 5)
    )
    clustering: float | None = _option(
        STRUCTURE, "SIGMA", "The dispersion of ln(density) between 40 shells in redshift", _within(0, 5)
    )
    seed: int = _option(RUNNING, "N", "The seed of every random draw (0)", default=0)
    device: Any = _option(RUNNING, "NAME", "cpu, gpu or a numbered one such as gpu:1 (JAX's default)")


@dataclass
class FieldsOptions(Options):
    source: Any
    _: KW_ONLY
    value: str | None = _column(COLUMNS, "Each field's measured value")
    error: str | None = _column(COLUMNS, "Its standard error")
    scale: str = _option(
        COLUMNS, "NAME", "What those two are: linear, ln or log10 (linear)", default="linear"
    )
    counts: str | None = _column(COLUMNS, "Whole counts instead, which may be zero")
    area: str | None = _column(
        COLUMNS, "With counts, each field's area; a declared solid angle becomes square degrees"
    )
    name: str | None = _column(COLUMNS, "Each field's label")
    hdu: int | str | None = _option(COLUMNS, "NAME", "The table's number or name, in a file that has several")
