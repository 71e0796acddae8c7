"""Profile-likelihood intervals and contours of the parametric forms."""

import numpy as np

from phistar.errors import InputError, whole_number
from phistar.inference.criteria import require_converged, require_unweighted
from phistar.inference.result import Fit
from phistar.inference.smooth.fitting import resume
from phistar.inference.smooth.search import Search
from phistar.models.forms.parametric import Form
from phistar.numerics.arrays import Floats
from phistar.numerics.devices import Device, running_on

_PURPOSE = "A profile likelihood"
_CONTOUR_REACH = 3.7  # errors; the 99.7% contour of two parameters lies at 3.44


def _resume(fit: Fit) -> tuple[Search, Floats, list[str]]:
    search, x = resume(fit, _PURPOSE)
    if not isinstance(fit.model, Form):
        raise InputError(f"{_PURPOSE} is for the parametric forms, not for {fit.model.name}.")
    require_converged(fit, _PURPOSE)
    require_unweighted(search.sample, _PURPOSE)
    return search, x, list(fit.model.parameters)


def _walk(fit: Fit, search: Search, x: Floats, k: int, target: float) -> tuple[float, bool]:
    """Where the signed root of Delta chi^2 along parameter k reaches `target`, and whether it does within bounds."""
    terms, side = search.terms(fit.level), np.sign(target)
    bound, error = (search.high if side > 0 else search.low)[k], np.sqrt(fit.covariance[k, k])
    inner, outer, value = x, None, x[k] + side * error
    for _ in range(100):
        value = bound if side * (value - bound) > 0 else value
        start = np.where(np.arange(len(x)) == k, value, inner)
        point = search.run(terms, [start], hold=[k]).row(0)
        root = np.sqrt(max(2 * (point.loss + fit.log_likelihood), 1e-12))
        if abs(root - abs(target)) < 1e-5:
            break
        if root > abs(target):
            outer = value
        elif value == bound:
            return float(bound), False
        else:
            inner = point.x
        # Newton's step, for which the gradient is the profile's slope; failing that, widen or halve.
        guess = value + (abs(target) - root) * root / (point.gradient[k] or np.nan)
        far = x[k] + 2 * (value - x[k]) if outer is None else outer
        within = side * (guess - inner[k]) > 0 and side * (far - guess) > 0
        value = guess if within else far if outer is None else (inner[k] + far) / 2
    return float(value), True


def profile_intervals(fit: Fit, sigmas: float = 1.0, *, device: Device = None) -> dict[str, list[float]]:
    """Each parameter's [low, high] at which ln L, maximised over the others, falls by sigmas^2 / 2.

    An end is infinite if ln L does not fall so far within the parameter's bounds.
    """
    if not 0 < sigmas <= 10:
        raise InputError(f"sigmas must be above 0 and at most 10, not {sigmas}.")
    with running_on(device):
        search, x, names = _resume(fit)

        def end(k: int, side: int) -> float:
            value, reached = _walk(fit, search, x, k, side * sigmas)
            return value if reached else side * np.inf

        return {name: [end(k, -1), end(k, 1)] for k, name in enumerate(names)}


def profile_contours(
    fit: Fit, name_x: str, name_y: str, points: int = 25, *, device: Device = None
) -> tuple[Floats, Floats, Floats]:
    """A grid in two parameters, and Delta chi^2 = -2 Delta ln L on it (a row for each y), maximised over the rest."""
    points = whole_number("points", points, 5, 301)
    with running_on(device):
        search, best, names = _resume(fit)
        if name_x == name_y or not {name_x, name_y} <= set(names):
            raise InputError(f"Name two of the parameters {', '.join(names)}.")
        i, j = names.index(name_x), names.index(name_y)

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
