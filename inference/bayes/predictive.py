"""What a posterior predicts: the luminosity function, and the magnitudes that the survey would observe."""

import jax
import numpy as np
import xarray as xr

from phistar.inference.density.estimate import reference_range
from phistar.inference.result import LuminosityFit
from phistar.models.forms.luminosity_function import PER_MAG
from phistar.models.mocks.magnitudes import draw_grid, draw_magnitudes, tabulate
from phistar.numerics.arrays import Floats
from phistar.numerics.devices import concurrently, random_key
from phistar.numerics.quadrature import integration_nodes


def thinned(tree: xr.DataTree, draws: int) -> dict[str, Floats]:
    """Evenly spaced draws of each parameter, along one leading axis."""
    flat = {str(k): v.to_numpy().reshape(-1, *v.shape[2:]) for k, v in tree["posterior"].data_vars.items()}
    total = len(next(iter(flat.values())))
    chosen = np.linspace(0, total - 1, min(draws, total)).astype(int)
    return {name: values[chosen] for name, values in flat.items()}


def curve_draws(tree: xr.DataTree, fit: LuminosityFit, mags: Floats, draws: int = 200) -> Floats:
    """phi for each draw (a row) at each magnitude, on the scale of `estimate`. Call it inside `running_on`."""
    if "phi_star" in (params := thinned(tree, draws)):
        scale = PER_MAG * params["phi_star"]
    else:
        nodes, widths = integration_nodes(*reference_range(fit), fit.model.breaks)
        scale = 1 / (fit.model.evaluate_draws(params, nodes) @ widths)
    return np.where(fit.measures(mags), scale[:, None] * fit.model.evaluate_draws(params, mags), np.nan)


def replicated_counts(
    tree: xr.DataTree, fit: LuminosityFit, edges: Floats, draws: int, seed: int = 0
) -> Floats:
    """For each draw (a row), the histogram on even `edges` of magnitudes drawn at each galaxy's own limits.

    Galaxies in unconstrained steps keep their magnitudes. Call it inside `running_on`.
    """
    sample, key = fit.measured_sample(whole := fit.sample("A predictive check")), random_key(seed)
    shape, vectors = fit.model.observed(sample.mag_error), fit.model.pack(thinned(tree, draws))[1]
    grid = draw_grid(sample.low.mag, sample.high.faint, fit.model.breaks)
    _, bright, faint, _ = sample.galaxies()

    def histogram(draw: int) -> Floats:
        table = tabulate(shape, vectors[draw], grid)
        mag = draw_magnitudes(table, jax.random.fold_in(key, draw), bright, faint)
        return np.histogram(mag, len(edges) - 1, (edges[0], edges[-1]))[0].astype(float)

    counts = np.array(concurrently(histogram, range(len(vectors)), "Drawing mocks"))
    if sample is not whole:
        counts += np.histogram(whole.abs_mag, edges)[0] - np.histogram(sample.abs_mag, edges)[0]
    return counts
