"""Mock surveys drawn from any luminosity function."""

from typing import Any

import numpy as np
import pandas as pd

from phistar.errors import InputError, whole_number
from phistar.models.data.sample import MAX_ERROR
from phistar.models.data.survey import FULL_SKY
from phistar.models.forms.built_in import PER_MAG
from phistar.models.forms.luminosity_function import Convolved, Curve
from phistar.models.mocks.magnitudes import Cumulative, draw_grid, draw_magnitudes, tabulate
from phistar.numerics.arrays import Floats, Params, slices
from phistar.numerics.compiling import compiled
from phistar.numerics.devices import Device, concurrently, random_key, random_numbers, running_on
from phistar.survey.cosmology import line_of_sight
from phistar.survey.options import number
from phistar.survey.regions import MAX_FIELDS

MAX_GALAXIES = 10**8
_SHELLS = 40  # of equal depth, each with its own density when the mock is clustered


@compiled
def _log_numbers(table: Cumulative, bright: Floats, faint: Floats) -> Any:
    return table.log_between(table.place(bright), table.place(faint))


def _log_normal(random: np.random.Generator, sigma: float, size: int) -> Floats:
    """Densities with a mean of 1."""
    return np.exp(sigma * random.standard_normal(size) - sigma**2 / 2)


def mock(
    model: Curve,
    params: Params,
    n: int | None = None,
    *,
    z_range: Any = (0.01, 0.2),
    mag_limit: float = 17.6,
    bright_limit: float | None = None,
    abs_mag_range: Any = None,
    k_poly: Any = None,
    evolution: float | None = None,
    pivot: float | None = None,
    h0: float | None = None,
    omega_m: float | None = None,
    area: float | None = None,
    fields: int = 1,
    sigma_v: float = 0.0,
    clustering: float = 0.0,
    mag_error: float = 0.0,
    seed: int = 0,
    device: Device = None,
) -> pd.DataFrame:
    """Draw a magnitude-limited catalogue with the columns `z`, `mag` and, for several fields, `field`.

    The options from `z_range` to `area`, and `mag_error`, mean what they do in `read_catalog`.

    Args:
        model: Any luminosity function. Steps and splines need their edges or knots placed.
        params: Its parameters, such as a fit's.
        n: The number of galaxies. Without it, the number is random and follows from `phi_star` and `area`.
        fields: The number of fields, of equal area.
        sigma_v: The dispersion of ln(density) between fields.
        clustering: The dispersion of ln(density) between 40 shells in redshift.
        seed: The same seed gives the same catalogue.
    """
    if not isinstance(model, Curve):
        raise InputError(
            f"A mock needs a luminosity function, such as Schechter() with its brackets, not {model!r}."
        )
    sight = line_of_sight(
        z_range=z_range,
        h0=h0,
        omega_m=omega_m,
        k_poly=k_poly,
        evolution=evolution,
        pivot=pivot,
        abs_range=abs_mag_range,
    )
    faint_limit = number("mag_limit", mag_limit, -30, 50)
    bright_limit = -np.inf if bright_limit is None else number("bright_limit", bright_limit, -30, faint_limit)
    random, geometry = random_numbers(seed), sight.geometry()
    by_field = _log_normal(
        random, number("sigma_v", sigma_v, 0, 5), whole_number("fields", fields, 1, MAX_FIELDS)
    )
    by_shell = _log_normal(random, number("clustering", clustering, 0, 5), _SHELLS)
    if sigma_v and fields == 1:
        raise InputError("sigma_v is the dispersion between fields: give their number too.")
    curve, x = model.pack(params)
    if not np.isfinite(x).all():
        raise InputError(f"The parameters of {model.name} must be finite.")
    if error := number("mag_error", mag_error, 0, MAX_ERROR):
        if model.breaks:
            raise InputError(
                "Steps and splines describe measured magnitudes, so they take no magnitude error."
            )
        curve = Convolved.of(curve, error)

    def windows(offset: Floats) -> tuple[Floats, Floats]:
        return np.clip(bright_limit - offset, *sight.abs_range), np.clip(
            faint_limit - offset, *sight.abs_range
        )

    with running_on(device):
        middle = (geometry.distance[1:] + geometry.distance[:-1]) / 2
        bright, faint = windows(sight.offset(middle))
        ends = windows(geometry.offset)[1]
        table = tabulate(curve, x, draw_grid(ends.min() - 4, ends.max(), model.breaks))
        shell = ((middle - sight.near) / (sight.far - sight.near) * _SHELLS).astype(int)
        expected = (
            np.exp(np.asarray(_log_numbers(table, bright, faint)))
            * np.diff(geometry.volume)
            * by_shell[shell]
        )
        if not 0 < expected.sum() < np.inf:
            raise InputError("No galaxy of this luminosity function can be seen within these limits.")
        if n is None:
            if area is None or "phi_star" not in params:
                raise InputError("Give the number of galaxies, or phi_star and the area.")
            scale = (
                PER_MAG * number("phi_star", params["phi_star"], 0) * number("area", area, 0, FULL_SKY + 1)
            )
            n = int(random.poisson(min(scale * expected.sum() * by_field.mean(), 1e15)))
        n = whole_number("The number of galaxies", n, 1, MAX_GALAXIES)
        z, mag = random.uniform(0, expected.sum(), n), np.empty(n)  # z turns into redshifts, a part at a time
        cumulative, key = np.r_[0, expected.cumsum()], random_key(seed)

        def draw(part: slice) -> None:
            z[part] = np.interp(z[part], cumulative, geometry.distance)
            offset = sight.offset(z[part])
            drawn = draw_magnitudes(table, key, *windows(offset), part.start)
            mag[part] = np.clip(drawn + offset, bright_limit, faint_limit)

        concurrently(draw, list(slices(n)), "Drawing galaxies")
    columns: dict[str, Any] = {"z": z, "mag": mag}
    if fields > 1:
        columns["field"] = random.choice(fields, n, p=by_field / by_field.sum()) + 1
    return pd.DataFrame(columns, copy=False)
