"""PSIS-LOO through ArviZ, without ever holding an N x draws array.

A galaxy's elpd is close to the posterior mean of its ln L less half its variance. The means add up to that of
the total ln L, which the sampler records, and each variance follows from the galaxy's score. ArviZ treats the
most influential galaxies in full, and a random subsample corrects the approximation for the rest.
"""

import warnings

import jax
import numpy as np
import xarray as xr
from arviz_base import from_dict
from arviz_stats import loo as psis_loo

from phistar.inference.bayes.predictive import thinned
from phistar.inference.records import Loo
from phistar.inference.result import LuminosityFit, StepsFit
from phistar.inference.smooth.search import Search
from phistar.models.data.sample import Sample
from phistar.models.forms.shape import Shape
from phistar.models.forms.stepwise import just_inside
from phistar.models.likelihood.summary import LEVELS, plain_sum
from phistar.models.likelihood.terms import Block
from phistar.numerics.arrays import Array, Floats, padded, slices
from phistar.numerics.compiling import compiled
from phistar.numerics.devices import concurrently, map_batch, random_numbers
from phistar.numerics.quadrature import Mesh

SUBSAMPLE = 1024  # galaxies, half of them the most influential
_DRAWS = 250  # at once


@compiled
def _pointwise(shape: Shape, vectors: Array, mesh: Mesh, block: Block) -> Array:
    return map_batch(lambda x: block.pointwise(shape, shape.unpack(x), mesh), vectors)


def _at_maximum(fit: LuminosityFit, sample: Sample) -> tuple[Floats, Floats]:
    """Each galaxy's ln L, and its variance under the fit's covariance."""
    if isinstance(fit, StepsFit):
        block = plain_sum(just_inside(sample.galaxies()), sample.two_limits)
        values = _pointwise(fit.model, fit.model.pack(fit.params)[1][None], LEVELS[0].mesh(sample), block)[0]
        own = fit.counts[fit.model.bin_of(block.points.mag)]
        return np.asarray(values), 1 / np.maximum(own, 1) - 1 / len(sample)
    (search, x), size = Search.of_fit(fit, "LOO"), len(fit.covariance)

    def with_variance(_: Floats, values: Floats, scores: Floats) -> tuple[Floats, Floats]:
        return values, ((scores[:, :size] @ fit.covariance) * scores[:, :size]).sum(1)

    values, variances = np.concatenate(search.scores(x, with_variance), axis=1)
    return values, variances


def loo(fit: LuminosityFit, tree: xr.DataTree, seed: int) -> tuple[Loo, Floats, list[str]]:
    """elpd_loo with its standard error, p_loo and the Pareto-k check; each galaxy's elpd; and problems in words."""
    sample, size = fit.sample("LOO"), fit.n_data
    if fit.model.has_own_likelihood:
        return {}, np.zeros(0), ["LOO is undefined: a likelihood of your own has no term for each galaxy."]
    if fit.measured_sample(sample) is not sample:
        problem = "LOO is undefined: the steps predict nothing for galaxies in unconstrained bins."
        return {}, np.zeros(0), [problem]
    values, variances = _at_maximum(fit, sample)
    chosen, stands_for = np.arange(size), np.ones(size)
    if size > SUBSAMPLE:
        half = SUBSAMPLE // 2
        order = np.argpartition(-variances, half)
        chosen = np.r_[order[:half], random_numbers(seed).choice(order[half:], half, replace=False)]
        stands_for = np.repeat([1.0, (size - half) / half], half)

    totals = tree["sample_stats"]["total_log_likelihood"].to_numpy()
    shape, vectors = fit.model.observed(sample.mag_error), fit.model.pack(thinned(tree, totals.size))[1]
    mesh = LEVELS[fit.level].mesh(sample)
    block = plain_sum(just_inside(sample.galaxies(chosen)), sample.two_limits)
    block = jax.tree.map(lambda leaf: padded(leaf, SUBSAMPLE), block)
    batches = [padded(vectors[part], _DRAWS, rows=True) for part in slices(len(vectors), _DRAWS)]
    parts = concurrently(lambda batch: _pointwise(shape, batch, mesh, block), batches, "LOO")
    pointwise = np.concatenate(parts)[: len(vectors), : len(chosen)]
    # A galaxy whose window lies within one step has the same ln L in every draw, which ArviZ refuses.
    mean, varies = pointwise.mean(0), np.ptp(pointwise, axis=0) > 1e-8
    exact, pareto_k, good_k = mean.copy(), np.zeros(1), 0.7
    if varies.any():
        columns = pointwise[:, varies].reshape(*totals.shape, -1)
        subsample = from_dict({"posterior": {"ln_l": totals}, "log_likelihood": {"mag": columns}})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Estimated shape parameter")  # reported in words instead
            result = psis_loo(subsample, pointwise=True)
        exact[varies], pareto_k, good_k = result.elpd_i.to_numpy(), result.pareto_k.to_numpy(), result.good_k

    def total(gaps: Floats, sign: int) -> float:
        """The sum over all galaxies of something that is close to their mean ln L plus or minus half its variance."""
        correction = stands_for @ (gaps - sign * variances[chosen] / 2)
        return float(totals.mean() + sign * variances.sum() / 2 + correction)

    elpd = total(exact - mean, -1)
    fitted = total(np.log(np.exp(pointwise - mean).mean(0)), 1)
    each = values - variances
    each[chosen] = exact
    unreliable = int(np.sum(~(pareto_k <= good_k)))
    cause = f"{unreliable} of the galaxies weigh so much that Pareto k exceeds {good_k:.2f}"
    summary = Loo(elpd_loo=elpd, elpd_se=float(np.sqrt(size) * each.std()), p_loo=fitted - elpd)
    summary |= Loo(pareto_k=float(pareto_k.max()), unreliable=unreliable, subsample=len(chosen))
    return summary, each, [f"LOO is unreliable: {cause}. Rely on AIC."] if unreliable else []
