"""The dictionaries that results hold, with their keys and types. Saved files use the same keys."""

from typing import Any, NotRequired, TypedDict

from phistar.numerics.arrays import Bools, Floats, Ints


class Density(TypedDict):
    """The number and the luminosity of galaxies per unit volume, between the absolute magnitudes `mag_range`.

    `cosmic_variance` says whether the errors include it. The last three keys carry the errors to other quantities:
    ln phi_star has the derivatives `gradient` in the shape's parameters, plus the noise `count_error` of the count,
    whose covariance with those parameters is `count_covariance`.
    """

    mag_range: list[float]
    number: float
    number_error: float
    luminosity: float
    luminosity_error: float
    cosmic_variance: bool
    phi_star_poisson_error: float
    count_error: float
    gradient: Floats
    count_covariance: NotRequired[Floats]


class Resampled(TypedDict):
    """The scatter of `replicates` refits, of which `unconverged` found no proper maximum."""

    errors: dict[str, Any]
    covariance: Floats
    replicates: int
    unconverged: int


class GoodnessOfFit(TypedDict):
    """Twice the gain in ln L of a flexible spline over the model, and how often mocks of the model gain as much."""

    statistic: float
    p_value: float
    mocks: int


class SizeScan(TypedDict, total=False):
    """The arrays have an element for each number of `bins`, or of `knots`, that was tried."""

    bins: Ints
    knots: Ints
    log_likelihood: Floats
    aic: Floats
    aic_eep: Floats
    converged: Bools


class Diagnosis(TypedDict):
    """Each parameter's mean, sd, low, high, r_hat and ess_bulk in a posterior, and any problems in words."""

    summary: dict[str, dict[str, Any]]
    divergences: int
    problems: list[str]


class Loo(TypedDict, total=False):
    """Leave-one-out cross-validation, in ArviZ's terms. It is empty where it is undefined."""

    elpd_loo: float
    elpd_se: float
    p_loo: float
    pareto_k: float
    unreliable: int
    subsample: int
    elpd_diff: float
    elpd_diff_se: float


class Calibration(TypedDict):
    """Each alternative's delta_aic against the `null` model, with its p_value and 95% threshold in mocks."""

    null: str
    mocks: int
    alternatives: dict[str, dict[str, float]]
