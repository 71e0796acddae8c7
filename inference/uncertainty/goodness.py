"""Probabilities calibrated on mocks, which are drawn from a fit at each galaxy's own limits and fitted again."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from phistar.errors import whole_number
from phistar.inference.criteria import require_fit, require_unweighted
from phistar.inference.fit import fit_shape
from phistar.inference.records import Calibration, GoodnessOfFit
from phistar.inference.result import LuminosityFit
from phistar.inference.smooth.search import Search
from phistar.inference.uncertainty.mock_terms import mock_terms
from phistar.models.data.sample import Sample
from phistar.models.forms.luminosity_function import LuminosityFunction
from phistar.models.forms.spline import MAX_KNOTS, MIN_KNOTS, Spline
from phistar.models.likelihood.summary import LEVELS
from phistar.models.likelihood.terms import Terms
from phistar.models.likelihood.window_lines import sum_log_widths
from phistar.models.mocks.magnitudes import Cumulative, draw_grid, draw_magnitudes, tabulate
from phistar.numerics.arrays import Array, Floats, Ints
from phistar.numerics.devices import Device, concurrently, random_key, running_on

_Measure = Callable[[Sample], Any]
MOCKS = (9, 10_000)  # the fewest and the most
_KNOTS = 8  # of the yardstick
_BEYOND = 5  # galaxies beyond each of its end knots, so that they are well fixed
_NARROW = 0.5  # mag; counts in cells are too coarse to stand for the galaxies of narrower windows


def _truth(fit: LuminosityFit, sample: Sample) -> Cumulative:
    """The fitted distribution of the measured magnitudes, from which mocks are drawn."""
    grid = draw_grid(sample.low.mag, sample.high.faint, fit.model.breaks)
    return tabulate(fit.model.observed(sample.mag_error), fit.model.pack(fit.params)[1], grid)


def _refitted(fit: LuminosityFit, terms: Terms) -> Floats:
    """Maximise ln L for each of the mocks in `terms`, starting from the fit."""
    search, x = Search.of_fit(fit, "Goodness of fit")
    return -np.asarray(search.run(terms, [x] * len(terms.blocks.points.weight), tolerance=1e-4).loss)


def _fit_mocks(sample: Sample, truth: Cumulative, key: Array, mocks: Ints, measure: _Measure) -> Floats:
    """Draw and `measure` whole mocks one at a time, for models that no fixed summary serves."""
    _, bright, faint, _ = sample.galaxies()

    def one(mock: int) -> Any:
        mag = draw_magnitudes(truth, jax.random.fold_in(key, mock), bright, faint)
        return measure(sample.replaced(abs_mag=mag))

    return np.array(concurrently(one, mocks.tolist(), "Fitting mocks"))


def _yardstick(model: LuminosityFunction, sample: Sample, truth: Cumulative, key: Array) -> Spline:
    """Choose a spline that is more flexible than the model.

    Its span is that of a mock. The sample's own would suit the sample better than it suits the other mocks.
    """
    if isinstance(model, Spline):
        return Spline(min(max(2 * len(model.positions) - 1, _KNOTS + 1), MAX_KNOTS), span=model.span)
    _, bright, faint, _ = sample.galaxies()
    share = min(_BEYOND / len(sample), 0.1)
    span = np.quantile(draw_magnitudes(truth, jax.random.fold_in(key, 0), bright, faint), [share, 1 - share])
    return Spline(int(np.clip(len(sample) // 10, MIN_KNOTS, _KNOTS)), span=span)


def _prepare(fit: LuminosityFit, mocks: int, purpose: str) -> tuple[Sample, Ints]:
    require_unweighted(sample := require_fit(fit, purpose, converged=True, by_galaxy=True), purpose)
    return fit.measured_sample(sample), 1 + np.arange(whole_number("The number of mocks", mocks, *MOCKS))


def _tail_probability(observed: float, mocks: Floats) -> float:
    return float((1 + np.sum(~(mocks < observed))) / (1 + len(mocks)))


def goodness_of_fit(
    fit: LuminosityFit, mocks: int = 199, *, seed: int = 0, device: Device = None
) -> GoodnessOfFit:
    """How often a flexible spline would beat the fitted model by as much, if the model were true.

    The statistic is twice the difference in ln L. The least `p_value` that mocks can give is 1 / (mocks + 1).
    """
    sample, numbers = _prepare(fit, mocks, "Goodness of fit")

    def gain(mock: Sample) -> float:
        return float(fit_shape(yardstick, mock).log_likelihood - fit_shape(fit.model, mock).log_likelihood)

    with running_on(device):
        truth, key = _truth(fit, sample), random_key(seed)
        yardstick = _yardstick(fit.model, sample, truth, key)
        if fit.path == "summary" and sum_log_widths(sample) / len(sample) > np.log(_NARROW):
            flexible, breaks = fit_shape(yardstick, sample), (*fit.model.breaks, *yardstick.breaks)
            terms = mock_terms(sample, truth, LEVELS[fit.level], breaks, key, numbers)
            observed = flexible.log_likelihood - fit.log_likelihood
            gains = _refitted(flexible, terms) - _refitted(fit, terms)
        else:
            observed, gains = gain(sample), _fit_mocks(sample, truth, key, numbers, gain)
    return {"statistic": 2 * observed, "p_value": _tail_probability(observed, gains), "mocks": mocks}


def calibrate_aic(
    models: dict[str, LuminosityFunction], fits: dict[str, LuminosityFit], null: str, mocks: int, seed: int
) -> Calibration:
    """How often each other model would beat `null` by as much, were it true. Bins and knots are chosen anew."""
    sample, numbers = _prepare(fits[null], mocks, "The calibration of Delta AIC")
    others = [name for name, fit in fits.items() if name != null and fit.status == "converged"]
    truth, key = _truth(fits[null], sample), random_key(seed)

    def gains(mock: Sample) -> list[float]:
        base, *rest = (fit_shape(models[name], mock) for name in (null, *others))
        return [base.aic - fit.aic if fit.status == "converged" else -np.inf for fit in rest]

    table = _fit_mocks(sample, truth, key, numbers, gains)
    alternatives = {}
    for name, column in zip(others, table.T, strict=True):
        delta = fits[null].aic - fits[name].aic
        p_value, threshold = _tail_probability(delta, column), np.quantile(column, 0.95, method="higher")
        alternatives[name] = {"delta_aic": delta, "p_value": p_value, "threshold": float(threshold)}
    return {"null": null, "mocks": mocks, "alternatives": alternatives}
