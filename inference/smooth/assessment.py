"""From the point at which a search ended to a `Fit`: its status, errors and criteria."""

from typing import Any

import numpy as np

from phistar.errors import name_rows
from phistar.inference.criteria import F, make_fit, sandwich
from phistar.inference.smooth.search import Maximum, Search
from phistar.models.likelihood.summary import LEVELS
from phistar.numerics.arrays import Array, Floats
from phistar.numerics.minimiser import Point

PROBLEMS = {
    "failed": "ln L or its derivatives are not finite where the search starts.",
    "boundary": "{} ran to a bound: the data do not constrain this model.",
    "not_converged": "The search stopped short of a maximum.",
    "singular": "The Hessian is singular: the data do not constrain some combination of the parameters.",
    "inaccurate": "ln L did not settle as its integrals were refined. Declare the form's breakpoints.",
}


def statuses(search: Search, points: Point) -> Array:
    """The status of each of a stack of points."""
    free, finite = search.free, np.isfinite(points.loss)
    x, low, high = points.x[:, free], search.low[free], search.high[free]
    hessians = np.where(finite[:, None, None], points.hessian[:, free][:, :, free], 1.0)
    curvatures, axes = np.linalg.eigh(hessians)
    variances = 1 / np.maximum(np.abs(curvatures), 1e-30)
    faults = [
        ~finite,
        ((x <= low) | (x >= high)).any(1),
        # A maximum on a kink keeps a small gradient, so allow for a step of a fifth of an error.
        (np.einsum("ni,nij->nj", points.gradient[:, free], axes) ** 2 * variances).sum(1) > 0.04,
        (curvatures[:, 0] <= 0) | (np.einsum("nij,nj->ni", axes**2, variances) > (high - low) ** 2).any(1),
    ]
    return np.select(faults, list(PROBLEMS)[: len(faults)], "converged")


def _score_variance(weight: Floats, _: Floats, scores: Floats) -> Floats:
    weighted = weight[:, None] * scores
    return weighted.T @ weighted


def assess(kind: type[F], search: Search, maximum: Maximum, **details: Any) -> F:
    """Make a fit of this `kind`. Only a proper maximum has errors; any other point has a note on what is wrong."""
    (point, level, accurate), free, sample = maximum, np.ix_(search.free, search.free), search.sample
    status = statuses(search, Point(*(np.asarray(leaf)[None] for leaf in point))).item()
    status = "inaccurate" if status == "converged" and not accurate else status
    covariance = inverse = np.full(point.hessian.shape, 0.0 if status == "converged" else np.nan)
    penalty = np.nan if sample.weighted else float(len(search.free))
    if status == "converged":
        inverse[free] = np.linalg.inv(point.hessian[free])
        if sample.weighted:
            covariance, penalty = sandwich(inverse, np.sum(search.scores(point.x, _score_variance), axis=0))
    on_bound = (search.names[k] for k in search.free if not search.low[k] < point.x[k] < search.high[k])
    params, jacobian = search.model.reported(point.x + (np.nan if status == "failed" else 0), sample)
    return make_fit(
        kind,
        sample,
        model=search.model,
        status=status,
        params=params,
        covariance=jacobian @ covariance @ jacobian.T,
        inverse_hessian=jacobian @ inverse @ jacobian.T,
        log_likelihood=np.nan if status == "failed" else -float(point.loss),
        n_params=len(search.free),
        penalty=penalty,
        notes=(PROBLEMS[status].format(" and ".join(on_bound)),) if status in PROBLEMS else (),
        path="summary" if LEVELS[level].cell else "per_galaxy",
        level=level,
        **details,
    )


def dominant_galaxies(search: Search, point: Point, covariance: Floats) -> list[str]:
    """Name the brightest and faintest galaxies that each move the parameters by more than their error."""
    mag, found = search.sample.abs_mag, dict[int, float]()
    inverse, precision = np.linalg.inv(point.hessian), np.linalg.inv(covariance)

    def shift(*galaxies: int) -> float:
        step = inverse @ search.gradient_of(point.x, galaxies)
        return float(np.sqrt(abs(step @ precision @ step)))

    if shift(*search.sample.extremes) < 0.5:  # the usual case, settled by one evaluation
        return []
    for sign, extreme in zip((1, -1), search.sample.extremes, strict=True):
        if shift(extreme) > 1:
            nearest = np.argpartition(sign * mag, min(20, len(mag)) - 1)[:20]
            found |= {galaxy: size for galaxy in nearest.tolist() if (size := shift(galaxy)) > 1}
    if not (worst := sorted(found, key=lambda galaxy: -found[galaxy])):
        return []
    return [
        f"Single galaxies dominate this fit: {name_rows(search.sample.rows(np.array(worst)))}. Leaving out the first "
        f"(M = {mag[worst[0]]:.2f}) would move the parameters by about {found[worst[0]]:.1f} times their error or more."
    ]
