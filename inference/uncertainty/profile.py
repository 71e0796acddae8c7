"""Profile-likelihood intervals and contours of the parametric forms."""

from functools import cache

import numpy as np

from phistar.errors import InputError, whole_number
from phistar.inference.criteria import require_unweighted
from phistar.inference.result import LuminosityFit
from phistar.inference.smooth.search import Search
from phistar.numerics.arrays import Floats
from phistar.numerics.devices import Device, running_on

_PURPOSE = "A profile likelihood"
_COARSE, _FINE = 23, 71  # points along each side of a grid
_CONTOUR_REACH = 3.7  # errors; the 99.7% contour of two parameters lies at 3.44


def _resume(fit: LuminosityFit) -> tuple[Search, Floats]:
    search, x = Search.of_fit(fit, _PURPOSE, converged=True)
    if not (fit.model.parametric and fit.model.conditional):
        raise InputError(f"{_PURPOSE} is for the parametric forms, not for {fit.model.name}.")
    require_unweighted(search.sample, _PURPOSE)
    return search, x


def _walk(fit: LuminosityFit, search: Search, x: Floats, k: int, target: float) -> tuple[float, bool]:
    """Where the signed root of Delta chi^2 along parameter k reaches `target`, and whether it does within bounds."""
    from scipy.optimize import brentq  # slow to import

    terms, inner, error = search.terms(fit.level), x, np.sqrt(fit.covariance[k, k])

    @cache
    def excess(value: float) -> float:
        nonlocal inner  # the last point within the interval, from which the next search starts
        point = search.run(terms, [np.where(np.arange(len(x)) == k, value, inner)], hold=[k]).row(0)
        root = np.sqrt(np.clip(2 * (point.loss + fit.log_likelihood), 0, 1e6))
        inner = point.x if root < abs(target) else inner
        return float(root - abs(target))

    near, step = x[k], np.sign(target) * error
    while excess(far := float(np.clip(x[k] + step, search.low[k], search.high[k]))) < 0:
        if far in (search.low[k], search.high[k]):
            return far, False
        near, step = far, 2 * step
    return brentq(excess, near, far, xtol=1e-5 * error), True


def profile_intervals(
    fit: LuminosityFit, sigmas: float = 1.0, *, device: Device = None
) -> dict[str, list[float]]:
    """Each parameter's [low, high] at which ln L, maximised over the others, falls by sigmas^2 / 2.

    An end is infinite if ln L does not fall so far within the parameter's bounds.
    """
    if not 0 < sigmas <= 10:
        raise InputError(f"sigmas must be above 0 and at most 10, not {sigmas}.")
    with running_on(device):
        search, x = _resume(fit)

        def end(k: int, side: int) -> float:
            value, reached = _walk(fit, search, x, k, side * sigmas)
            return value if reached else side * np.inf

        return {name: [end(k, -1), end(k, 1)] for k, name in enumerate(search.names)}


def profile_contours(
    fit: LuminosityFit, name_x: str, name_y: str, points: int = 25, *, device: Device = None
) -> tuple[Floats, Floats, Floats]:
    """A grid in two parameters, and Delta chi^2 = -2 Delta ln L on it (a row for each y), maximised over the rest."""
    points = whole_number("points", points, 5, 301)
    with running_on(device):
        search, best = _resume(fit)
        if name_x == name_y or not {name_x, name_y} <= set(search.names):
            raise InputError(f"Name two of the parameters {', '.join(search.names)}.")
        i, j = search.names.index(name_x), search.names.index(name_y)

        def axis(k: int) -> Floats:
            low, high = (_walk(fit, search, best, k, side * _CONTOUR_REACH)[0] for side in (-1, 1))
            return np.linspace(low, high, points)

        x, y = axis(i), axis(j)
        loss, middle = np.empty((points, points)), int(np.abs(y - best[j]).argmin())
        for rows in range(middle, points), range(middle - 1, -1, -1):  # outwards, each row from the last
            starts = np.tile(best, (points, 1))
            for row in rows:
                starts[:, i], starts[:, j] = x, y[row]
                found = search.run(search.terms(fit.level), starts, hold=[i, j], tolerance=1e-3)
                starts, loss[row] = found.x, found.loss
        return x, y, 2 * (loss + fit.log_likelihood)


def profile_grid(fit: LuminosityFit, name_x: str, name_y: str) -> tuple[Floats, Floats, Floats]:
    """Delta chi^2 on a fine grid: by cubics if half of a coarse grid predicts the rest, and otherwise in full.

    At a cliff, as where a third parameter meets its bound, cubics would ring and draw islands that are not there.
    """
    from scipy.interpolate import RectBivariateSpline

    x, y, values = profile_contours(fit, name_x, name_y, _COARSE)
    if np.isfinite(values).all():
        predicted = RectBivariateSpline(y[::2], x[::2], values[::2, ::2])(y, x)
        matters = np.minimum(predicted, values) < 9.3  # one and a half times the 95% contour
        if (np.abs(predicted - values)[matters] < 0.7).all():
            fine_x, fine_y = (np.linspace(each[0], each[-1], 200) for each in (x, y))
            return fine_x, fine_y, RectBivariateSpline(y, x, values)(fine_y, fine_x)
    return profile_contours(fit, name_x, name_y, _FINE)
