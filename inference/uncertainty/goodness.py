"""Probabilities calibrated on mocks, which are drawn from a fit at each galaxy's own limits and fitted again."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from phistar.errors import whole_number
from phistar.inference.criteria import require_converged, require_unweighted, sample_of
from phistar.inference.density.estimate import curve_of
from phistar.inference.fit import fit_shape
from phistar.inference.result import Fit
from phistar.inference.smooth.fitting import resume
from phistar.inference.steps.fitting import constrained_sample
from phistar.inference.uncertainty.mock_terms import mock_terms
from phistar.models.data.sample import Sample
from phistar.models.forms.luminosity_function import Curve
from phistar.models.forms.spline import MAX_KNOTS, MIN_KNOTS, Spline
from phistar.models.likelihood.summary import LEVELS, Terms
from phistar.models.mocks.magnitudes import Cumulative, draw_grid, draw_magnitudes, tabulate
from phistar.models.model import Model
from phistar.numerics.arrays import Array, Floats
from phistar.numerics.devices import Device, concurrently, random_key, running_on

MOCKS = (9, 10_000)
_KNOTS = 8  # of the yardstick
_BEYOND = 5  # galaxies beyond each of its end knots, so that they are well fixed


def observed_curve(fit: Fit, sample: Sample, params: Any = None) -> tuple[Curve, Floats, Floats]:
    """The distribution of measured magnitudes, its parameter vector, and a grid to tabulate it on."""
    model = curve_of(fit)
    curve, x = model.pack(fit.params if params is None else params)
    return curve.observed(sample), x, draw_grid(sample.low.mag, sample.high.faint, model.breaks)


def _refitted(fit: Fit, terms: Terms) -> Floats:
    """The maximum of ln L for each mock."""
    search, x = resume(fit, "Goodness of fit")
    return -np.asarray(search.run(terms, [x] * len(terms.blocks.mag_weight), tolerance=1e-4).loss)


def _fit_mocks(
    sample: Sample, truth: Cumulative, key: Array, mocks: Array, measure: Callable[[Sample], Any]
) -> Floats:
    """Measure whole mocks one at a time, for models that no fixed summary serves."""
    _, bright, faint, _ = sample.galaxies()

    def one(mock: int) -> Any:
        return measure(
            sample.replaced(abs_mag=draw_magnitudes(truth, jax.random.fold_in(key, mock), bright, faint))
        )

    return np.array(concurrently(one, mocks.tolist(), "Fitting mocks"))


def _yardstick(model: Model, sample: Sample, truth: Cumulative, key: Array) -> Spline:
    """A spline that is more flexible than the model.

    Its span is that of a mock. The sample's own would suit the sample better than it suits the other mocks.
    """
    if isinstance(model, Spline):
        return Spline(min(max(2 * len(model.positions) - 1, _KNOTS + 1), MAX_KNOTS), span=model.span)
    _, bright, faint, _ = sample.galaxies()
    share = min(_BEYOND / len(sample), 0.1)
    span = np.quantile(draw_magnitudes(truth, jax.random.fold_in(key, 0), bright, faint), [share, 1 - share])
    return Spline(int(np.clip(len(sample) // 10, MIN_KNOTS, _KNOTS)), span=span)


def _prepare(fit: Fit, mocks: int, purpose: str) -> tuple[Sample, Array]:
    sample = sample_of(fit, purpose)
    require_converged(fit, purpose)
    require_unweighted(sample, purpose)
    return constrained_sample(fit, sample), np.arange(
        1, whole_number("The number of mocks", mocks, *MOCKS) + 1
    )


def _tail_probability(observed: float, mocks: Floats) -> float:
    return float((1 + np.sum(~(mocks < observed))) / (1 + len(mocks)))


def goodness_of_fit(fit: Fit, mocks: int = 199, *, seed: int = 0, device: Device = None) -> dict[str, Any]:
    """How often a flexible spline would beat the fitted model by as much, if the model were true.

    The statistic is twice the difference in ln L. The least `p_value` that mocks can give is 1 / (mocks + 1).
    """
    sample, numbers = _prepare(fit, mocks, "Goodness of fit")

    def gain(mock: Sample) -> float:
        return float(fit_shape(yardstick, mock).log_likelihood - fit_shape(fit.model, mock).log_likelihood)

    with running_on(device):
        truth, key = tabulate(*observed_curve(fit, sample)), random_key(seed)
        yardstick = _yardstick(fit.model, sample, truth, key)
        if fit.details.get("path") == "summary":
            flexible, breaks = fit_shape(yardstick, sample), (*curve_of(fit).breaks, *yardstick.breaks)
            terms = mock_terms(sample, truth, LEVELS[fit.level], breaks, key, numbers)
            observed = flexible.log_likelihood - fit.log_likelihood
            gains = _refitted(flexible, terms) - _refitted(fit, terms)
        else:
            observed, gains = gain(sample), _fit_mocks(sample, truth, key, numbers, gain)
    return {"statistic": 2 * observed, "p_value": _tail_probability(observed, gains), "mocks": mocks}


def calibrate_aic(
    models: dict[str, Model], fits: dict[str, Fit], null: str, mocks: int, seed: int
) -> dict[str, Any]:
    """How often each other model would beat `null` by as much, were it true. Bins and knots are chosen anew."""
    sample, numbers = _prepare(fits[null], mocks, "The calibration of Delta AIC")
    others = [name for name, fit in fits.items() if name != null and fit.status == "converged"]
    truth, key = tabulate(*observed_curve(fits[null], sample)), random_key(seed)

    def gains(mock: Sample) -> list[float]:
        base, *rest = (fit_shape(models[name], mock) for name in (null, *others))
        return [base.aic - fit.aic if fit.status == "converged" else -np.inf for fit in rest]

    table = _fit_mocks(sample, truth, key, numbers, gains)
    alternatives = {
        name: {
            "delta_aic": (delta := fits[null].aic - fits[name].aic),
            "p_value": _tail_probability(delta, column),
            "threshold": float(np.quantile(column, 0.95, method="higher")),
        }
        for name, column in zip(others, table.T, strict=True)
    }
    return {"null": null, "mocks": mocks, "alternatives": alternatives}
