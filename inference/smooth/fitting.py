"""Fits of the parametric forms and the spline: status, errors and criteria at the maximum."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phistar.errors import InputError, name_rows
from phistar.inference.criteria import make_fit, sample_of
from phistar.inference.result import Fit
from phistar.inference.smooth.search import Maximum, Search
from phistar.models.data.sample import Sample
from phistar.models.forms.built_in import Schechter
from phistar.models.forms.parametric import Form, Start
from phistar.models.forms.spline import MAX_KNOTS, MIN_KNOTS, Spline, SplineBasis
from phistar.models.forms.stepwise import most_bins
from phistar.models.likelihood.summary import LEVELS
from phistar.numerics.arrays import Array, Floats
from phistar.numerics.minimiser import Point

_PATIENCE = 6  # knot numbers tried beyond the best
_MANY = 1 << 15  # galaxies, above which the trials of knot numbers are rough
_SPLINE_BOUND = 2000.0  # in ln phi


class _Assessment(NamedTuple):
    status: str
    covariance: Floats
    penalty: float
    notes: list[str]


_VERDICTS = {
    "failed": "ln L or its derivatives are not finite where the search starts.",
    "boundary": "{} ran to a bound: the data do not constrain this model.",
    "not_converged": "The search stopped short of a maximum.",
    "singular": "The Hessian is singular: the data do not constrain some combination of the parameters.",
}


def statuses(search: Search, points: Point) -> Array:
    """The status of each of a stack of points."""
    free, finite = search.free, np.isfinite(points.loss)
    x, low, high = points.x[:, free], search.low[free], search.high[free]
    curvatures, axes = np.linalg.eigh(
        np.where(finite[:, None, None], points.hessian[:, free][:, :, free], 1.0)
    )
    variances = 1 / np.maximum(np.abs(curvatures), 1e-30)
    faults = [
        ~finite,
        ((x <= low) | (x >= high)).any(1),
        # A maximum on a kink keeps a small gradient, so allow for a step of a fifth of an error.
        (np.einsum("ni,nij->nj", points.gradient[:, free], axes) ** 2 * variances).sum(1) > 0.04,
        (curvatures[:, 0] <= 0) | (np.einsum("nij,nj->ni", axes**2, variances) > (high - low) ** 2).any(1),
    ]
    return np.select(faults, list(_VERDICTS), "converged")


def judge(search: Search, point: Point, names: list[str]) -> tuple[str, str]:
    """The status of a point, and a sentence about it unless it is a proper maximum."""
    status = statuses(search, Point(*(np.asarray(leaf)[None] for leaf in point))).item()
    bound = (names[k] for k in search.free if not search.low[k] < point.x[k] < search.high[k])
    return status, _VERDICTS.get(status, "").format(" and ".join(bound))


def _outer_sum(weight: Floats, _: Floats, scores: Floats) -> Floats:
    weighted = weight[:, None] * scores
    return weighted.T @ weighted


def _assess(search: Search, maximum: Maximum, names: list[str]) -> _Assessment:
    """With unequal weights the covariance is the sandwich J^-1 V J^-1, and AIC's penalty is tr(J^-1 V)."""
    point, free = maximum.point, search.free
    status, note = judge(search, point, names)
    if status == "converged" and not maximum.accurate:
        status, note = (
            "inaccurate",
            "ln L did not settle as its integrals were refined. Declare the form's breakpoints.",
        )
    if status != "converged":
        penalty = np.nan if search.sample.weighted else len(free)
        return _Assessment(status, np.full(point.hessian.shape, np.nan), penalty, [note])
    covariance, penalty = np.zeros(point.hessian.shape), float(len(free))
    covariance[np.ix_(free, free)] = np.linalg.inv(point.hessian[np.ix_(free, free)])
    if search.sample.weighted:
        ratio = covariance @ sum(search.scores(point.x, maximum.level, _outer_sum))
        covariance, penalty = ratio @ covariance, float(np.trace(ratio))
    return _Assessment(status, covariance, penalty, [])


def _dominant(search: Search, point: Point, covariance: Floats) -> list[str]:
    """Name the brightest and faintest galaxies that each move the parameters by more than their error."""
    mag, found = search.sample.abs_mag, dict[int, float]()
    inverse = np.linalg.inv(point.hessian)
    precision = np.linalg.inv(covariance)

    def shift(*galaxies: int) -> float:
        step = inverse @ search.pull(point.x, galaxies)
        return float(np.sqrt(abs(step @ precision @ step)))

    if shift(*search.sample.extremes) < 0.5:  # the usual case, settled by one evaluation
        return []
    for sign, extreme in zip((1, -1), search.sample.extremes, strict=True):
        if shift(extreme) > 1:
            nearest = np.argpartition(sign * mag, min(20, len(mag)) - 1)[:20]
            found |= {galaxy: size for galaxy in nearest.tolist() if (size := shift(galaxy)) > 1}
    if not found:
        return []
    worst = sorted(found, key=lambda galaxy: -found[galaxy])
    return [
        f"Single galaxies dominate this fit: {name_rows(search.sample.rows(np.array(worst)))}. Leaving out the first "
        f"(M = {mag[worst[0]]:.2f}) would move the parameters by about {found[worst[0]]:.1f} times their error or more."
    ]


def _path(maximum: Maximum) -> dict[str, int | str]:
    return {"path": "summary" if LEVELS[maximum.level].cell else "per_galaxy", "level": maximum.level}


def form_search(form: Form, sample: Sample) -> Search:
    placed = form.place(sample).values()

    def relabel(x: Floats) -> Floats:
        if form.ordered is None:
            return x
        params = form.unpack(x.T)
        twin = form.swapped(params)
        right = params[form.ordered[0]] >= params[form.ordered[1]]
        return np.where(right, x.T, [twin[name] for name in params]).T

    low, high = np.array([p.low for p in placed], float), np.array([p.high for p in placed], float)
    return Search(form.observed(sample), sample, low, high, form.breaks, relabel)


def _form_starts(form: Form, sample: Sample) -> list[Floats]:
    def maximum_of(simpler: Form) -> Start:
        return simpler.unpack(form_search(simpler, sample).best(0, _form_starts(simpler, sample)).x)

    placed = form.place(sample)
    return [
        np.array([start.get(name, p.start) for name, p in placed.items()], float)
        for start in form.starts(sample, maximum_of)
    ]


def _defect(form: Form) -> str:
    """Why a user's `log_phi` cannot be used, if it cannot."""
    params, mag = form.unpack(np.zeros(len(form.parameters))), np.zeros((2, 3))
    try:
        shape = jax.eval_shape(lambda params, mag: jnp.asarray(form.log_phi(params, mag)), params, mag).shape
    except Exception as error:  # the user's own code, which must not stop the other models
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        return f"log_phi raised {cause}. Write it with jax.numpy and the declared parameters."
    return "" if shape == mag.shape else "log_phi must return one value for each element of mag."


def fit_form(form: Form, sample: Sample) -> Fit:
    search = form_search(form, sample)
    if defect := "" if type(form).__module__ == Schechter.__module__ else _defect(form):
        size = len(search.low)
        maximum = Maximum(Point(search.low, np.inf, np.zeros(size), np.eye(size)), 0, False)
    else:
        maximum = search.maximise(_form_starts(form, sample))
    point = maximum.point
    status, covariance, penalty, notes = _assess(search, maximum, list(form.parameters))
    if status == "converged":
        notes += _dominant(search, point, covariance)
    failed = status == "failed"
    return make_fit(
        form,
        sample,
        status=status,
        params=form.unpack([np.nan if failed else float(value) for value in point.x]),
        covariance=covariance,
        log_likelihood=np.nan if failed else -float(point.loss),
        n_params=len(point.x),
        penalty=penalty,
        notes=[defect] if defect else notes,
        details=_path(maximum),
    )


def spline_search(spline: Spline, sample: Sample, ln_phi: Floats) -> tuple[Search, Floats]:
    """The search and its start. The scale is arbitrary, so the knot nearest the mean magnitude is held."""
    basis = SplineBasis.on(spline.positions)
    held = np.abs(spline.positions - sample.mean_mag).argmin()
    start, bound = np.zeros((2, len(basis.positions)))
    start[: len(ln_phi)], bound[: len(ln_phi)] = ln_phi - ln_phi[held], _SPLINE_BOUND
    bound[held] = 0.0
    return Search(basis, sample, -bound, bound, spline.breaks), start


def _spline_fit(spline: Spline, search: Search, maximum: Maximum) -> Fit:
    knots = len(spline.positions)
    status, covariance, penalty, notes = _assess(search, maximum, [f"ln_phi[{k}]" for k in range(knots)])
    gauge = spline.gauge(search.sample.mean_mag)
    return make_fit(
        spline,
        search.sample,
        status=status,
        params={"ln_phi": gauge @ maximum.point.x[:knots]},
        covariance=gauge @ covariance[:knots, :knots] @ gauge.T,
        log_likelihood=-float(maximum.point.loss),
        n_params=knots - 1,
        penalty=penalty,
        notes=notes,
        details={"knots": knots, "positions": spline.positions, **_path(maximum)},
    )


def fit_spline(model: Spline, sample: Sample) -> Fit:
    """Fit the given knots, or ever more of them until AIC has not improved for a while."""
    most = min(MAX_KNOTS, max(most_bins(sample), MIN_KNOTS))
    if (model.knots or 0) > len(sample):
        raise InputError(f"{len(sample)} galaxies cannot fix {model.knots} knots. Use fewer.")
    tried: list[tuple[Fit, Search, Floats]] = []
    previous = np.array([sample.low.mag, sample.high.mag]), np.array([sample.low.mag, sample.high.mag])
    for knots in [model.knots] if model.knots else range(MIN_KNOTS, most + 1):
        spline = model.resolve(sample, knots)
        search, start = spline_search(spline, sample, np.interp(spline.positions, *previous))
        search.rough = len(sample) > _MANY
        point = search.best(0, [start])
        tried.append((_spline_fit(spline, search, Maximum(point, 0, True)), search, point.x))
        best, search, x = min(tried, key=lambda each: (each[0].status != "converged", each[0].aic))
        previous = best.positions, best.params["ln_phi"]
        if knots >= best.knots + _PATIENCE:
            break
    search = replace(search, rough=False)
    fit = _spline_fit(model.resolve(sample, best.knots), search, search.maximise([x]))
    rows = [fit if each is best else each for each, *_ in tried]
    curve = {key: np.array([getattr(row, key) for row in rows]) for key in ("knots", "log_likelihood", "aic")}
    notes = fit.notes
    if better := [str(each.knots) for each, *_ in tried if each.aic < fit.aic - 2]:
        notes += (
            f"Splines with {', '.join(better)} knots have a lower AIC but no proper maximum, as happens when a "
            "stray galaxy leaves knots with none nearby. This one understates how well a spline can fit.",
        )
    if not model.knots and fit.knots == most:
        notes += (f"AIC is least at the most knots tried ({most}): it has no minimum.",)
    return replace(fit, notes=notes, details={**fit.details, "scan": curve})


def resume(fit: Fit, purpose: str) -> tuple[Search, Floats]:
    """The search behind the fit of a form or spline, and the parameter vector at its maximum."""
    sample = sample_of(fit, purpose)
    if isinstance(fit.model, Spline):
        return spline_search(fit.model, sample, fit.params["ln_phi"])
    if not isinstance(fit.model, Form):
        raise InputError(f"{purpose} is for the parametric forms and the spline, not for {fit.model.name}.")
    return form_search(fit.model, sample), fit.model.pack(fit.params)[1]
