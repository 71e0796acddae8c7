"""What a posterior predicts: the luminosity function, and the magnitudes that the survey would observe."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
import xarray as xr

from ..models.arrays import Floats, as_floats
from ..models.draws import draw_magnitudes, tabulate
from ..models.exposure import integration_nodes
from ..models.forms import PER_MAG
from ..models.joint import Joint
from ..models.sample import Sample
from .goodness import observed_curve
from .normalisation import curve_of, estimate, reference_range, shapes_at
from .result import Fit
from .runtime import Device, progress, random_key, running_on
from .steps import constrained_sample
from .trees import fit_of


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
        _, bright, faint, _ = sample.galaxies()
        kept = np.histogram(data.abs_mag, edges)[0] - np.histogram(sample.abs_mag, edges)[0]
        mocks = (
            draw_magnitudes(tabulate(curve, x, grid), jax.random.fold_in(key, k), bright, faint)
            for k, x in enumerate(progress(vectors, "Drawing mocks"))
        )
        return np.array([kept + np.histogram(mags, edges)[0] for mags in mocks], float)
