"""A `Sample` as a JAX pytree. A summary cannot be made from traced galaxies, so one is made first and travels along."""

from typing import Any

import jax

from phistar.models.data.sample import Sample
from phistar.models.likelihood.summary import LEVELS, PER_GALAXY, make_terms, plain_sum
from phistar.models.likelihood.terms import Terms

_COLUMNS = ("abs_mag", "abs_faint", "abs_bright", "weights", "mean_weight", "brightest_limit")


def direct_terms(sample: Sample, summarised: bool, breaks: tuple[float, ...] = ()) -> Terms:
    """Make the terms for a user's call of `log_likelihood`: a summary if wanted and possible, else the sum."""
    if summarised and not breaks:
        return sample.cached("terms", lambda: make_terms(sample, LEVELS[0]))
    if sample.concrete:
        return make_terms(sample, LEVELS[0] if summarised else PER_GALAXY, breaks)
    block = jax.tree.map(lambda leaf: leaf[None], plain_sum(sample.galaxies(), sample.two_limits))
    return Terms(block, 1, 0.0, _fine_mesh(sample))


def _fine_mesh(sample: Sample) -> Any:
    return sample.cached("fine_mesh", lambda: PER_GALAXY.mesh(sample))


def _flatten(sample: Sample) -> tuple[list[Any], tuple[float, bool]]:
    columns = [getattr(sample, name) for name in _COLUMNS]
    return [columns, direct_terms(sample, True), _fine_mesh(sample)], (sample.mag_error, sample.two_limits)


def _unflatten(static: tuple[float, bool], children: Any) -> Sample:
    sample, (columns, terms, mesh) = object.__new__(Sample), children
    vars(sample).update(zip(_COLUMNS, columns, strict=True), _cache={"terms": terms, "fine_mesh": mesh})
    (sample.mag_error, sample.two_limits), sample.concrete = static, False
    return sample


jax.tree_util.register_pytree_node(Sample, _flatten, _unflatten)
