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


def counted_galaxies(
    sample: Sample, keep: Callable[[Galaxies], Bools] | None = None
) -> Iterator[tuple[Galaxies, Ints, Floats]]:
    """Pieces of the sample, with each galaxy's field and what it adds to the count there: its raw weight, or 0."""
    assert sample.placement is not None
    for part, galaxies in sample.chunks():
        counted = sample.placement.counted[part] & (True if keep is None else keep(galaxies))
        yield galaxies, sample.placement.field[part], galaxies.weight * sample.mean_weight * counted


class Counts(NamedTuple):
    """The counts in the fields, with the volumes that predict them. It is the joint model's further term.

    Attributes:
        nodes, widths: Rising absolute magnitudes, and their weights in an integral.
        volumes: For each of the survey's depths, Vmax dM at the nodes, in Mpc^3 mag per square degree.
        depth, areas: Each field's row of `volumes`, and its square degrees.
        totals, squares: The sum of the raw weights in each field, and of their squares.
        complete: Whether every galaxy was counted.
    """

    nodes: Floats
    widths: Floats
    volumes: Floats
    depth: Ints
    areas: Floats
    totals: Floats
    squares: Floats
    complete: bool

    @classmethod
    def of(
        cls, sample: Sample, breaks: tuple[float, ...] = (), keep: Callable[[Galaxies], Bools] | None = None
    ) -> "Counts":
        """For a sample with an area. Steps and splines say nothing beyond their `breaks`, and are not extrapolated."""
        assert sample.placement is not None and sample.placement.survey.areas is not None
        survey, areas = sample.placement.survey, sample.placement.survey.areas
        low, high = sample.low.mag - _REACH, sample.high.mag + _REACH
        if breaks:
            low, high = min(breaks[0], sample.low.mag), max(breaks[-1], sample.high.mag)
        nodes, widths = integration_nodes(
            max(low, survey.abs_range[0]), min(high, survey.abs_range[1]), breaks
        )
        volumes = np.array([survey.vmax(depth, nodes) * widths for depth in survey.depths[0]])

        def sums() -> Any:
            pieces = counted_galaxies(sample, keep)
            return np.array([[np.bincount(k, w**n, len(areas)) for n in (1, 2)] for _, k, w in pieces]).sum(0)

        totals, squares = sums() if keep else sample.cached("counts", sums)
        complete = bool(np.isclose(totals.sum(), len(sample) * sample.mean_weight, rtol=1e-9))
        return cls(nodes, widths, volumes, survey.depths[1], areas, totals, squares, complete)

    def expected(self, phi: Any) -> Any:
        """The number in each field, if the luminosity function at the nodes is `phi` in Mpc^-3 mag^-1."""
        return self.areas * (self.volumes @ phi)[self.depth]

    def log_likelihood(self, shape: Shape, params: Params) -> Array:
        """Each count is Poisson about a log-normal density, whose mean is `phi_star` and dispersion `sigma_v`."""
        phi, sigma_v = jnp.exp(shape.log_phi(params, self.nodes)), params["sigma_v"]
        mean = (
            PER_MAG * params["phi_star"] * self.expected(phi) + 1e-100
        )  # a field may reach no magnitude at all
        return poisson_lognormal(self.totals, jnp.log(mean) - sigma_v**2 / 2, sigma_v).sum()
