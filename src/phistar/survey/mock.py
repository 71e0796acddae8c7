"""Mock catalogues, drawn from any luminosity function in the volumes of a declared survey."""

from typing import Any

import numpy as np
import pandas as pd

from phistar.errors import InputError, whole_number
from phistar.models.data.survey import Survey
from phistar.models.forms.luminosity_function import PER_MAG
from phistar.models.mocks.magnitudes import Cumulative, draw_grid, draw_magnitudes, tabulate
from phistar.numerics.arrays import Floats, slices
from phistar.numerics.compiling import compiled
from phistar.numerics.devices import concurrently, random_key, random_numbers, running_on
from phistar.survey.checks.volume import check_declared
from phistar.survey.cosmology import LineOfSight
from phistar.survey.field_table import read_field_table
from phistar.survey.footprint import check_total_area, declared_depths
from phistar.survey.options import MockOptions, taking
from phistar.survey.parsing import number
from phistar.survey.selection import Selection

MAX_GALAXIES = 10**8
Z_RANGE, MAG_LIMIT = (0.01, 0.2), 17.6  # unless the options or a field table give them
_SHELLS = 40  # of equal depth, each with its own density when the mock is clustered


_log_numbers = compiled(Cumulative.log_between)


def _log_normal(random: np.random.Generator, sigma: float | None, size: int) -> Floats:
    """Draw relative densities with a mean of 1, whose logarithms have the dispersion `sigma`."""
    return np.exp((sigma or 0.0) * random.standard_normal(size) - (sigma or 0.0) ** 2 / 2)


def declare(options: MockOptions) -> tuple[LineOfSight, Survey, list[Any]]:
    """Return the line of sight, the survey and its fields' labels. `options` gains any default range and limit."""
    table = None if options.field_table is None else read_field_table(options.field_table, "mag", False)
    options.refuse(table, "and --field-table both give the fields. Give one of them.", "fields")
    cuts = table.cuts if table else {}
    labels: list[Any] = table.labels if table else np.arange(1, (options.fields or 1) + 1).tolist()
    if options.mag_limit is None and "faint" not in cuts:
        options.mag_limit = MAG_LIMIT
    options.z_range = options.z_range or (table.extent if table else None)
    if not options.z_range and cuts.keys() & {"near", "far"}:
        raise InputError("The field table leaves out an end of some fields' redshifts. Give --z-range too.")
    options.z_range = options.z_range or Z_RANGE
    limits = {"faint": options.mag_limit, "bright": options.bright_limit}
    sight = LineOfSight.of(options, options.z_range)
    selection = Selection(sight, "z", "mag", {}, {key: x for key, x in limits.items() if x is not None}, cuts)
    check_declared(list(map(str, labels)), depths := declared_depths(selection, len(labels)))
    areas = table.areas if table else np.full(len(labels), (options.area or 1.0) / len(labels))
    check_total_area(options.area, areas)
    return sight, sight.survey(depths, areas), labels


@taking(MockOptions)
def mock(options: MockOptions) -> pd.DataFrame:
    """Draw a magnitude-limited catalogue with the columns `z`, `mag` and, for several fields, `field`.

    Args:
        model: Any luminosity function. Steps and splines need their edges or knots placed.
        params: Its parameters, such as a fit's.
    """
    model, params, n = options.model, options.params, options.n
    if isinstance(model, type) or not getattr(model, "conditional", False):
        example = "Schechter() with its brackets"
        raise InputError(f"A mock needs a luminosity function, such as {example}, not {model!r}.")
    (sight, survey, labels), random = declare(options), random_numbers(options.seed)
    assert survey.areas is not None
    by_field = survey.areas * _log_normal(random, options.sigma_v, len(labels))
    by_shell = _log_normal(random, options.clustering, _SHELLS)
    if options.sigma_v and len(labels) == 1:
        raise InputError("sigma_v is the dispersion between fields: give their number too.")
    if not np.isfinite(x := model.pack(params)[1]).all():
        raise InputError(f"The parameters of {model.name} must be finite.")
    if options.mag_error and not model.parametric:
        raise InputError("Steps and splines describe measured magnitudes, so they take no magnitude error.")

    with running_on(options.device):
        (depths, depth_of), limits = survey.depths, np.array(survey.depths[0])[:, :2].T
        windows = np.clip([survey.windows(depth) for depth in depths], *survey.abs_range)
        grid = draw_grid(windows[:, 1].min() - 4, windows[:, 1].max(), model.breaks)
        table = tabulate(model.observed(options.mag_error or 0.0), x, grid)
        # For each depth, the distances that bound its thin shells, and the number expected before each.
        distances = np.array([np.clip(survey.distance, depth.near, depth.far) for depth in depths])
        middles = (survey.distance[1:] + survey.distance[:-1]) / 2
        clustering = by_shell[((middles - sight.near) / (sight.far - sight.near) * _SHELLS).astype(int)]
        expected, areas = np.zeros(distances.shape), np.bincount(depth_of, by_field)
        for row, depth, window, area in zip(expected, depths, windows, areas, strict=True):
            density = np.exp(_log_numbers(table, *(window[:, 1:] + window[:, :-1]) / 2)) * clustering
            row[1:] = area * density * np.diff(survey.volume_to(depth, survey.distance))
        if not 0 < (cumulative := expected.cumsum())[-1] < np.inf:
            raise InputError("No galaxy of this luminosity function can be seen within these limits.")
        if n is None:
            if (options.area is None and options.field_table is None) or "phi_star" not in params:
                raise InputError("Give the number of galaxies, or phi_star and the area.")
            mean = PER_MAG * number("phi_star", params["phi_star"], 0) * cumulative[-1]
            n = int(random.poisson(min(mean, 1e15)))
        n, key = whole_number("The number of galaxies", n, 1, MAX_GALAXIES), random_key(options.seed)
        z, mag = random.uniform(0, cumulative[-1], n), np.empty(n)  # z turns into redshifts, a part at a time
        depth_at, depth_ends = np.empty(n, np.int16), cumulative.reshape(expected.shape)[:-1, -1]

        def draw(part: slice) -> None:
            depth_at[part] = np.searchsorted(depth_ends, z[part], side="right")
            z[part] = np.interp(z[part], cumulative, distances.ravel())
            offset, ends = sight.offset(z[part]), limits[:, depth_at[part]]
            bright, faint = np.clip(ends - offset, *survey.abs_range)
            drawn = draw_magnitudes(table, key, bright, faint, part.start)
            mag[part] = np.clip(drawn + offset, *ends)

        concurrently(draw, list(slices(n)), "Drawing galaxies")
    if len(labels) == 1 and options.field_table is None:
        return pd.DataFrame({"z": z, "mag": mag}, copy=False)
    field = np.empty(n, int)
    for position in range(len(depths)):
        own, here = np.flatnonzero(depth_of == position), depth_at == position
        field[here] = random.choice(own, here.sum(), p=by_field[own] / by_field[own].sum())
    return pd.DataFrame({"z": z, "mag": mag, "field": np.array(labels)[field]}, copy=False)
