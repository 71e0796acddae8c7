"""What a posterior predicts: the luminosity function, and the magnitudes that the survey would observe."""

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from phistar.inference.density.estimate import reference_range
from phistar.inference.result import LuminosityFit
from phistar.models.forms.luminosity_function import PER_MAG
from phistar.models.forms.shape import Shape
from phistar.models.mocks.magnitudes import Cumulative, draw_grid, place_windows
from phistar.numerics.arrays import CHUNK, Array, Floats, padded, standard_size
from phistar.numerics.compiling import compiled
from phistar.numerics.devices import in_batches, map_batch, random_key
from phistar.numerics.lookup import search
from phistar.numerics.quadrature import integration_nodes


def thinned(tree: xr.DataTree, draws: int) -> dict[str, Floats]:
    """Evenly spaced draws of each parameter, along one leading axis."""
    flat = {str(k): v.to_numpy().reshape(-1, *v.shape[2:]) for k, v in tree["posterior"].data_vars.items()}
    return {
        name: values[np.linspace(0, len(values) - 1, min(draws, len(values))).astype(int)]
        for name, values in flat.items()
    }


def curve_draws(tree: xr.DataTree, fit: LuminosityFit, mags: Floats, draws: int = 200) -> Floats:
    """phi for each draw (a row) at each magnitude, on the scale of `estimate`. Call it inside `running_on`."""
    if "phi_star" in (params := thinned(tree, draws)):
        scale = PER_MAG * params["phi_star"]
    else:
        nodes, widths = integration_nodes(*reference_range(fit), fit.model.breaks)
        scale = 1 / (fit.model.evaluate_draws(params, nodes) @ widths)
    return np.where(fit.measures(mags), scale[:, None] * fit.model.evaluate_draws(params, mags), np.nan)


@compiled
def _tables(shape: Shape, vectors: Array, grid: Array) -> Cumulative:
    return map_batch(lambda x: Cumulative.of(shape, x, grid), vectors)


@compiled
def _histograms(
    tables: Cumulative, edges: Array, key: Array, mocks: Array, number: Array, windows: Array
) -> Array:
    """For piece `number` of the sample, each mock's counts before each edge and after the one before."""
    bright, faint, weight = windows

    def one(mock: tuple[Cumulative, Array]) -> Array:
        table, index = mock
        levels = table.draw_levels(jax.random.fold_in(jax.random.fold_in(key, index), number), bright, faint)
        return jnp.zeros(len(edges) + 1).at[search(table.at(table.place(edges)), levels)].add(weight)

    return map_batch(one, (tables, mocks))


def replicated_counts(
    tree: xr.DataTree, fit: LuminosityFit, edges: Floats, draws: int, seed: int = 0
) -> Floats:
    """For each draw (a row), the histogram of magnitudes drawn at each galaxy's own limits.

    Galaxies in unconstrained steps keep their magnitudes. Call it inside `running_on`.
    """
    sample, key = fit.measured_sample(whole := fit.sample("A predictive check")), random_key(seed)
    shape, vectors = fit.model.observed(sample.mag_error), fit.model.pack(thinned(tree, draws))[1]
    grid = draw_grid(sample.low.mag, sample.high.faint, fit.model.breaks)
    size, ends = min(standard_size(len(sample), 4096, 4), CHUNK), padded(edges, standard_size(len(edges), 64))
    pieces = place_windows(sample, grid, size)

    def draw(mocks: Array) -> Array:
        tables = _tables(shape, vectors[mocks], grid)
        return sum(
            _histograms(tables, ends, key, mocks, np.asarray(k), each) for k, each in enumerate(pieces)
        )

    counts = in_batches(draw, np.arange(len(vectors)), 8 * size)[:, 1 : len(edges)]
    if sample is not whole:
        counts += np.histogram(whole.abs_mag, edges)[0] - np.histogram(sample.abs_mag, edges)[0]
    return counts
