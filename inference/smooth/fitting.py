"""Fits of the parametric forms, of the spline with its choice of knots, and of the joint model."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from phistar.errors import InputError
from phistar.inference.criteria import F, require_unweighted
from phistar.inference.density.normalisation import Normalisation, with_densities
from phistar.inference.records import SizeScan
from phistar.inference.result import JointFit, LuminosityFit, SplineFit
from phistar.inference.smooth.assessment import assess, dominant_galaxies
from phistar.inference.smooth.search import Maximum, Search
from phistar.models.data.sample import Sample
from phistar.models.forms.joint import Joint
from phistar.models.forms.luminosity_function import PER_MAG
from phistar.models.forms.parametric import Form, Start
from phistar.models.forms.spline import MAX_KNOTS, MIN_KNOTS, Spline
from phistar.models.forms.stepwise import most_bins
from phistar.numerics.arrays import Floats
from phistar.numerics.minimiser import Point

_PATIENCE = 6  # numbers of knots that are tried beyond the best


def _starts(form: Form, sample: Sample) -> list[Floats]:
    def maximum_of(simpler: Form) -> Start:
        return simpler.reported(Search(simpler, sample).best(0, _starts(simpler, sample)).x, sample)[0]

    placed = form.place(sample)
    starts = form.starts(sample, maximum_of)
    return [np.array([start.get(name, p.start) for name, p in placed.items()], float) for start in starts]


def _defect(form: Form, sample: Sample) -> str:
    """Why the code of a user's form cannot be used, if it cannot."""
    params, mag, method = form.unpack(np.zeros(len(form.parameters))), np.zeros((2, 3)), "log_phi"
    try:
        if jax.eval_shape(lambda *at: jnp.asarray(form.log_phi(*at)), params, mag).shape != mag.shape:
            return "log_phi must return one value for each element of mag."
        method = "log_likelihood"
        if form.has_own_likelihood and jax.eval_shape(lambda p: form.log_likelihood(p, sample), params).shape:
            return "log_likelihood must return one number."
    except Exception as error:  # the user's own code, which must not stop the other models
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        return f"{method} raised {cause}. Write it with jax.numpy and the declared parameters."
    return ""


def _failed(kind: type[F], search: Search) -> F:
    """Make the fit of a search that cannot start. Its parameters are NaN."""
    size = len(search.low)
    nowhere = Point(search.low, np.array(np.inf), np.zeros(size), np.eye(size))
    return assess(kind, search, Maximum(nowhere, 0, False))


def fit_form(form: Form, sample: Sample) -> LuminosityFit:
    if form.has_own_likelihood:
        require_unweighted(sample, "A form's own log_likelihood")
    search = Search(form, sample)
    if defect := not type(form).__module__.startswith("phistar.") and _defect(form, sample):
        return replace(_failed(LuminosityFit, search), notes=(defect,))
    maximum = search.maximise(_starts(form, sample))
    fit = assess(LuminosityFit, search, maximum)
    return fit.noting(dominant_galaxies(search, maximum.point, fit.covariance) if fit.is_measurement else [])


def fit_spline(model: Spline, sample: Sample) -> SplineFit:
    """Fit the given knots, or ever more of them until AIC has not improved for a while."""
    most = min(MAX_KNOTS, max(most_bins(sample), MIN_KNOTS))
    if (model.knots or 0) > len(sample):
        raise InputError(f"{len(sample)} galaxies cannot fix {model.knots} knots. Use fewer.")

    def fit_knots(knots: int, positions: Floats, ln_phi: Floats, checked: bool) -> SplineFit:
        """Start from the spline through `ln_phi` at `positions`. Only the fit that is kept needs its accuracy checked."""
        search = Search(spline := model.resolve(sample, knots), sample)
        start = [spline.vector({"ln_phi": np.interp(spline.positions, positions, ln_phi)}, sample)]
        maximum = search.maximise(start) if checked else Maximum(search.best(0, start), 0, True)
        return assess(SplineFit, search, maximum, knots=knots, positions=spline.positions)

    tried: list[SplineFit] = []
    chosen, start = model.knots or 0, (np.array([sample.low.mag, sample.high.mag]),) * 2
    for knots in [] if model.knots else range(MIN_KNOTS, most + 1):
        tried.append(fit_knots(knots, *start, checked=False))
        best = min(tried, key=lambda each: (each.status != "converged", each.aic))
        chosen, start = best.knots, (best.positions, np.nan_to_num(best.params["ln_phi"]))
        if knots >= chosen + _PATIENCE:
            break
    fit, notes = fit_knots(chosen, *start, checked=True), []
    rows = [fit if each.knots == chosen else each for each in tried or [fit]]
    columns = (np.array([getattr(row, key) for row in rows]) for key in ("knots", "log_likelihood", "aic"))
    if better := [str(each.knots) for each in tried if each.aic < fit.aic - 2]:
        notes.append(
            f"Splines with {', '.join(better)} knots have a lower AIC but no proper maximum, as happens when a "
            "stray galaxy leaves knots with none nearby. This one understates how well a spline can fit."
        )
    if tried and chosen == most:
        notes.append(f"AIC is least at the most knots tried ({most}): it has no minimum.")
    scan = SizeScan(knots=next(columns), log_likelihood=next(columns), aic=next(columns))
    return replace(fit.noting(notes), scan=scan)


def fit_joint(model: Joint, shape: LuminosityFit, sample: Sample, mag_range: tuple[float, float]) -> JointFit:
    """Start from `shape`, the fit of the form alone, which is close. Densities are quoted over `mag_range`."""
    search = Search(model, sample)
    model.counts(sample)  # refuses a sample without counts in fields
    if shape.status != "converged":
        failed = _failed(JointFit, search)
        return replace(failed, status=shape.status, params=failed.params | shape.params, notes=shape.notes)
    scale = Normalisation.of(shape, sample)
    variance = scale.variance
    sigma_v = 0.0 if variance is None else variance.params["sigma_v"]
    start = shape.params | {"phi_star": scale.value / PER_MAG, "sigma_v": sigma_v}
    maximum = search.maximise([model.pack(start)[1]])
    # ln L is even in sigma_v, so a maximum at zero has no Hessian error.
    if at_zero := maximum.point.x[-1] < 1e-4:
        search.high[-1] = maximum.point.x[-1] = 0.0
    fit = assess(JointFit, search, maximum)
    if at_zero and fit.status == "converged":
        fit.covariance[-1] = fit.covariance[:, -1] = fit.errors["sigma_v"] = np.nan
        size, bic = len(search.low), fit.bic + float(np.log(len(sample)))
        fit = replace(fit, status="boundary", n_params=size, penalty=float(size), aic=fit.aic + 2, bic=bic)
    if variance is not None:
        limits = {"sigma_v": variance.intervals["sigma_v"]}
        fit = replace(fit.noting(variance.notes), intervals=limits, upper_limit=variance.upper_limit)
    return with_densities(fit, Normalisation.parameter_of(fit), mag_range)
