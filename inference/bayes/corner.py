"""The numbers behind a corner plot: each parameter's draws, and the likelihood's contours for each pair."""

from typing import Any, NamedTuple

import jax
import numpy as np

from phistar.errors import InputError
from phistar.inference.result import Fit, LuminosityFit, VarianceFit
from phistar.inference.uncertainty.profile import profile_grid
from phistar.models.likelihood.cosmic_variance import CosmicVariance
from phistar.numerics.arrays import Floats

MAX_PANELS = 8  # parameters in a corner plot


class Marginal(NamedTuple):
    """The draws of one number. A vector's element has a `suffix` such as "[3]". `place` is its row of the covariance."""

    name: str
    suffix: str
    draws: Floats
    best: float
    place: int | None

    @property
    def span(self) -> tuple[float, float]:
        low, high = np.quantile(self.draws, [0.002, 0.998])
        low, high = np.nanmin([low, self.best]), np.nanmax([high, self.best])
        margin = 0.15 * (high - low) or 0.5
        return max(low - margin, 0 if self.name in ("sigma_v", "phi_star", "phi") else -np.inf), high + margin


def marginals(tree: Any, fit: Fit, names: Any) -> list[Marginal]:
    """Pick the named parameters; by default, those of a form, or five of the steps or knots."""
    found, index = {}, 0
    for name, best in fit.params.items():
        values = tree["posterior"][name].to_numpy().reshape(-1, np.size(best))
        for k, (draws, value) in enumerate(zip(values.T, np.ravel(best), strict=True)):
            suffix = f"[{k}]" * np.ndim(best)
            if np.ptp(draws) > 0:
                place = index if index < len(fit.covariance) else None
                found[name + suffix] = Marginal(name, suffix, draws, value, place)
            index += 1
    if not found:
        raise InputError("The chains never moved, so there is nothing to draw.")
    if names is None:
        most = MAX_PANELS if np.ndim(next(iter(fit.params.values()))) == 0 else 5
        every = list(found.values())
        return [every[k] for k in np.linspace(0, len(every) - 1, min(len(every), most)).round().astype(int)]
    names = [names] if isinstance(names, str) else list(names)
    if not 0 < len(names) <= MAX_PANELS or not set(names) <= found.keys():
        examples = ", ".join(list(found)[:8])
        raise InputError(f"Name up to {MAX_PANELS} of the sampled parameters, such as {examples}.")
    return [found[name] for name in names]


@jax.jit
def _variance_grid(points: dict[str, Floats], fields: Any) -> Any:
    return jax.lax.map(lambda point: CosmicVariance().log_likelihood(point, fields), points)


def likelihood_grid(
    fit: Fit, one: Marginal, other: Marginal
) -> tuple[str, tuple[Floats, Floats, Floats]] | None:
    """Return the kind of likelihood that the fit offers, and its grid (x, y, Delta chi^2) in two parameters."""
    x, y = np.linspace(*one.span, 61), np.linspace(*other.span, 61)
    grid_x, grid_y = np.meshgrid(x, y)
    if isinstance(fit, VarianceFit):
        grids = {one.name: grid_x.ravel(), other.name: grid_y.ravel()}
        values = np.asarray(_variance_grid(grids, fit.data)).reshape(grid_x.shape)
        return "likelihood", (x, y, 2 * (max(values.max(), fit.log_likelihood) - values))
    if fit.status != "converged" or one.place is None or other.place is None:
        return None
    if isinstance(fit, LuminosityFit) and fit.model.parametric and fit.model.conditional:
        return "profile likelihood", profile_grid(fit, one.name, other.name)
    covariance = fit.covariance[np.ix_(*[[one.place, other.place]] * 2)]
    if not np.isfinite(covariance).all():
        return None
    offsets = np.stack([grid_x - one.best, grid_y - other.best], axis=-1)
    return "likelihood, from its Hessian", (x, y, ((offsets @ np.linalg.pinv(covariance)) * offsets).sum(-1))
