"""The maximum of a smooth model's likelihood, found on a summary and checked against a finer one.

A summary that fails its check gives way to the next level of accuracy, and in the end to the sum over
galaxies. So the user never chooses between speed and a right answer.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..models.arrays import Array, Floats, Ints, padded
from ..models.curve import Curve
from ..models.quadrature import Mesh
from ..models.sample import Sample
from ..models.summary import (
    GALAXY_BLOCK,
    LEVELS,
    SUMMARY_BLOCK,
    Block,
    Terms,
    galaxy_block,
    make_terms,
    stack,
)
from .optimise import Point, derivatives, minimise, newton

_AGREEMENT = 2e-5  # in ln L, between one level and the next
_BLOCKS = 8  # room for this many blocks lets one compilation serve most catalogues
MAX_STEPS = 200


def descend(curve: Curve, terms: Terms, start: Array, low: Array, high: Array, steps: Array) -> Point:
    """Minimise -ln L by Newton's method. With one step, only evaluate it."""

    def evaluate(x: Array) -> tuple[Array, Array, Array]:
        def add(k: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
            block = jax.tree.map(lambda leaf: leaf[k], terms.blocks)
            parts = derivatives(lambda x: curve.block_sum(curve.unpack(x), terms.mesh, block), x)
            return tuple(total - part for total, part in zip(sums, parts, strict=True))

        empty = (-terms.constant, jnp.zeros_like(x), jnp.zeros((x.size, x.size)))
        loss, gradient, hessian = jax.lax.fori_loop(0, terms.used, add, empty)
        return loss, gradient, hessian

    return minimise(evaluate, start, newton(), bounds=(low, high), tolerance=1e-11, max_steps=steps)


_descend = eqx.filter_jit(descend)


@eqx.filter_jit
def _scores(curve: Curve, x: Array, mesh: Mesh, block: Block) -> tuple[Array, Array]:
    scores, values = jax.jacfwd(
        lambda x: (curve.log_densities(curve.unpack(x), mesh, block),) * 2, has_aux=True
    )(x)
    return values, scores


class Maximum(NamedTuple):
    """The best point, the index of the level that gave it, and whether the next level agreed."""

    point: Point
    level: int
    accurate: bool


@dataclass
class Search:
    """A likelihood over a box of parameters.

    Attributes:
        curve: The distribution of the measured magnitudes.
        low, high: Bounds on the parameter vector; equal ones hold an element fixed.
        breaks: Where the summary's cells must end.
        relabel: Returns a vector's equivalent in the conventional order, or None if it is in that order.
    """

    curve: Curve
    sample: Sample
    low: Floats
    high: Floats
    breaks: tuple[float, ...] = ()
    relabel: Callable[[Floats], Floats | None] = lambda x: None
    _terms: dict[int, Terms] = field(default_factory=dict)

    @property
    def free(self) -> Ints:
        return np.flatnonzero(self.low < self.high)

    def terms(self, level: int) -> Terms:
        if level not in self._terms:
            terms = make_terms(self.sample, LEVELS[level], self.breaks, _BLOCKS)
            self._terms[level] = terms if LEVELS[level].cell else jax.device_put(terms)
        return self._terms[level]

    def run(self, terms: Terms, start: Floats, steps: int = MAX_STEPS, hold: int | None = None) -> Point:
        """Descend from `start`, with element `hold` kept where it is."""
        low, high = self.low.copy(), self.high.copy()
        if hold is not None:
            low[hold] = high[hold] = start[hold]
        return Point(*map(np.asarray, _descend(self.curve, terms, start, low, high, np.asarray(steps))))

    def best(self, level: int, starts: Sequence[Floats]) -> Point:
        """The highest of the maxima that `starts` lead to."""
        terms = self.terms(level)
        point = min((self.run(terms, start) for start in starts), key=lambda point: point.loss)
        twin = self.relabel(point.x)
        return point if twin is None else self.run(terms, twin)

    def maximise(self, starts: Sequence[Floats]) -> Maximum:
        """Climb the levels until two neighbours agree in ln L and its slope at the maximum."""
        point = self.best(0, starts)
        for level in range(1, len(LEVELS)):
            check = self.run(self.terms(level), point.x, steps=1)
            if np.isinf(check.loss) and np.isinf(point.loss):
                return Maximum(point, level - 1, False)
            shift = (check.gradient - point.gradient) ** 2 / np.maximum(np.abs(np.diag(point.hessian)), 1.0)
            if (
                abs(check.loss - point.loss) < _AGREEMENT + 1e-13 * abs(point.loss)
                and shift.max() < _AGREEMENT
            ):
                return Maximum(point, level - 1, True)
            # The coarser summary may have had false maxima, so begin again while that is cheap.
            point = self.best(level, [point.x, *starts] if LEVELS[level].cell else [point.x])
        return Maximum(point, len(LEVELS) - 1, False)

    def scores(self, x: Floats, level: int) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Each galaxy's weight, ln L and gradient of ln L, a piece of the sample at a time."""
        mesh, size = LEVELS[level].mesh(self.sample), 4 * GALAXY_BLOCK
        for _, galaxies in self.sample.chunks(size):
            block = jax.tree.map(
                lambda leaf: padded(leaf, size), galaxy_block(galaxies, self.sample.two_limits)
            )
            values, scores = (
                np.asarray(part)[: len(galaxies.mag)] for part in _scores(self.curve, x, mesh, block)
            )
            yield galaxies.weight, values, scores

    def pull(self, x: Floats, galaxy: int) -> Floats:
        """One galaxy's gradient of ln L, from the function that is already compiled."""
        block = galaxy_block(self.sample.galaxies([galaxy]), self.sample.two_limits)
        terms = self.terms(0)
        blocks, used = stack(block, SUMMARY_BLOCK, len(terms.blocks.mag))
        gradient: Floats = -self.run(
            terms._replace(blocks=blocks, used=np.asarray(used)), x, steps=1
        ).gradient
        return gradient
