"""The numbers of galaxies in a survey's fields, and the numbers that a luminosity function predicts.

    expected in a field = 0.4 ln 10 x phi* x area x integral of shape(M) Vmax(M) dM

Vmax comes from the field's declared limits and range, never from its galaxies. So an empty field counts as fully
as any other.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from phistar.models.data.sample import Galaxies, Sample
from phistar.models.forms.luminosity_function import PER_MAG
from phistar.models.forms.shape import Shape
from phistar.models.likelihood.cosmic_variance import poisson_lognormal
from phistar.numerics.arrays import Array, Bools, Floats, Ints, Params
from phistar.numerics.quadrature import integration_nodes

_REACH = 8.0  # mag beyond the galaxies; a form that fits expects no galaxy farther out

Keep = Callable[[Galaxies], Bools] | None  # marks the galaxies to count; None for all


def counted_galaxies(sample: Sample, keep: Keep = None) -> Iterator[tuple[Galaxies, Ints, Floats]]:
    """Yield pieces of the sample, with each galaxy's field and what it adds there: its raw weight, or 0."""
    assert sample.placement is not None
    for part, galaxies in sample.chunks():
        counted = sample.placement.counted[part] & (True if keep is None else keep(galaxies))
        yield galaxies, sample.placement.field[part], galaxies.weight * sample.mean_weight * counted


class Counts(NamedTuple):
    """The counts in the fields, with the volumes that predict them. It is the joint model's further term."""

    nodes: Floats  # rising absolute magnitudes
    widths: Floats  # the nodes' weights in an integral, in mag
    volumes: Floats  # (depths, nodes): Vmax dM, in Mpc^3 mag per square degree
    depth: Ints  # each field's row of `volumes`
    areas: Floats  # each field's square degrees
    totals: Floats  # the sum of the raw weights in each field
    squares: Floats  # the sum of their squares
    complete: bool  # whether every galaxy was counted

    @classmethod
    def of(cls, sample: Sample, breaks: tuple[float, ...] = (), keep: Keep = None) -> "Counts":
        """Count a sample that has an area. Steps and splines are not extrapolated beyond their `breaks`."""
        assert sample.placement is not None and sample.placement.survey.areas is not None
        survey, areas = sample.placement.survey, sample.placement.survey.areas
        low, high = sample.low.mag - _REACH, sample.high.mag + _REACH
        if breaks:
            low, high = min(breaks[0], sample.low.mag), max(breaks[-1], sample.high.mag)
        low, high = max(low, survey.abs_range[0]), min(high, survey.abs_range[1])
        nodes, widths = integration_nodes(low, high, breaks)
        volumes = np.array([survey.vmax(depth, nodes) * widths for depth in survey.depths[0]])

        def sums() -> Any:
            pieces = counted_galaxies(sample, keep)
            return np.sum([[np.bincount(k, w**n, len(areas)) for n in (1, 2)] for _, k, w in pieces], axis=0)

        totals, squares = sums() if keep else sample.cached("counts", sums)
        complete = bool(np.isclose(totals.sum(), len(sample) * sample.mean_weight, rtol=1e-9))
        return cls(nodes, widths, volumes, survey.depths[1], areas, totals, squares, complete)

    def expected(self, phi: Any) -> Any:
        """Predict the number in each field from the luminosity function `phi` at the nodes, in Mpc^-3 mag^-1."""
        return self.areas * (self.volumes @ phi)[self.depth]

    def log_likelihood(self, shape: Shape, params: Params) -> Array:
        """Each count is Poisson about a log-normal density, whose mean is `phi_star` and dispersion `sigma_v`."""
        phi, sigma_v = jnp.exp(shape.log_phi(params, self.nodes)), params["sigma_v"]
        mean = PER_MAG * params["phi_star"] * self.expected(phi) + 1e-100  # a field may have no volume
        return poisson_lognormal(self.totals, jnp.log(mean) - sigma_v**2 / 2, sigma_v).sum()
