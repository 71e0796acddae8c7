"""What a posterior predicts: the luminosity function, and the magnitudes that the survey would observe."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from phistar.inference.bayes.refitting import fit_of
from phistar.inference.density.estimate import curve_of, estimate, reference_range, shapes_at
from phistar.inference.result import Fit
from phistar.inference.steps.fitting import constrained_sample
from phistar.inference.uncertainty.goodness import observed_curve
from phistar.inference.uncertainty.mock_terms import in_batches
from phistar.models.data.sample import Sample
from phistar.models.forms.built_in import PER_MAG
from phistar.models.forms.joint import Joint
from phistar.models.forms.luminosity_function import Curve
from phistar.models.likelihood.counts import integration_nodes
from phistar.models.mocks.magnitudes import Cumulative, place_windows
from phistar.numerics.arrays import CHUNK, Array, Floats, as_floats, padded, standard_size
from phistar.numerics.compiling import compiled
from phistar.numerics.devices import Device, map_batch, random_key, running_on
from phistar.numerics.lookup import search


def thinned(tree: xr.DataTree, draws: int) -> dict[str, Floats]:
    """Evenly spaced draws of each parameter, along one leading axis."""
    flat = {str(k): v.to_numpy().reshape(-1, *v.shape[2:]) for k, v in tree["posterior"].data_vars.items()}
    return {
        name: values[np.linspace(0, len(values) - 1, min(draws, len(values))).astype(int)]
        for name, values in flat.items()
    }


def _shape_fit(tree: xr.DataTree, sample: Sample) -> Fit:
    fit = fit_of(tree, sample)
    return replace(fit, model=fit.model.form) if isinstance(fit.model, Joint) else fit


def curve_draws(
    tree: xr.DataTree, data: Sample, mags: Any, draws: int = 200, *, device: Device = None
) -> Floats:
    """phi for each draw (a row) at each magnitude, on the scale of `estimate`."""
    with running_on(device):
        fit, params, mags = _shape_fit(tree, data), thinned(tree, draws), as_floats("mags", mags)
        if "phi_star" in params:
            scale = PER_MAG * params["phi_star"]
        else:
            nodes, widths = integration_nodes(*reference_range(fit), curve_of(fit).breaks)
            scale = 1 / (shapes_at(fit, params, nodes) @ widths)
        phi: Floats = scale[:, None] * shapes_at(fit, params, mags)
        if "constrained" in fit.details:
            phi[:, np.isnan(estimate(fit, mags).phi)] = np.nan
        return phi


@compiled
def _tables(curve: Curve, vectors: Array, grid: Array) -> Cumulative:
    tables: Cumulative = map_batch(lambda x: Cumulative.of(curve, x, grid), vectors)
    return tables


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
    tree: xr.DataTree, data: Sample, edges: Any, draws: int = 100, *, seed: int = 0, device: Device = None
) -> Floats:
    """For each draw (a row), the histogram of magnitudes drawn at each galaxy's own limits.

    Galaxies in unconstrained steps keep their magnitudes.
    """
    with running_on(device):
        fit = _shape_fit(tree, data)
        sample, key = constrained_sample(fit, data), random_key(seed)
        curve, vectors, grid = observed_curve(fit, sample, thinned(tree, draws))
        edges, size = np.histogram_bin_edges([], edges), min(standard_size(len(sample), 4096, 4), CHUNK)
        pieces = place_windows(sample, grid, size)
        ends = padded(edges.astype(float), standard_size(len(edges), 64))

        def draw(mocks: Array) -> Array:
            tables = _tables(curve, vectors[mocks], grid)
            return sum(
                _histograms(tables, ends, key, mocks, np.asarray(k), each) for k, each in enumerate(pieces)
            )

        counts = in_batches(draw, np.arange(len(vectors)), 8 * size)[:, 1 : len(edges)]
        if sample is not data:
            counts += np.histogram(data.abs_mag, edges)[0] - np.histogram(sample.abs_mag, edges)[0]
        return counts
