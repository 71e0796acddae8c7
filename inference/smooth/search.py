"""The maximum of a smooth model's likelihood, found on a summary and checked against a finer one.

A summary that fails its check gives way to the next level of accuracy, and in the end to the sum over
galaxies. So the user never chooses between speed and a right answer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from phistar.models.data.sample import Galaxies, Sample
from phistar.models.forms.luminosity_function import Curve
from phistar.models.likelihood.merging import merged
from phistar.models.likelihood.summary import (
    GALAXY_BLOCK,
    LEVELS,
    SUMMARY_BLOCK,
    Block,
    Terms,
    galaxy_block,
    make_terms,
    stack,
)
from phistar.numerics.arrays import Array, Floats, Ints, padded, slices
from phistar.numerics.compiling import compiled
from phistar.numerics.devices import batch_size, concurrently, is_parallel, map_batch
from phistar.numerics.minimiser import Point, derivatives, minimise, newton, with_jacobian
from phistar.numerics.quadrature import Mesh

T = TypeVar("T")

_AGREEMENT = 2e-5  # in ln L, between one level and the next
_COST = 400  # numbers on the device for each term of a block
_RESTART = 2
BLOCKS = 8  # room for this many blocks lets one compilation serve most catalogues
MAX_STEPS = 200


class _Task(NamedTuple):
    """What differs between the descents of a batch."""

    start: Array
    low: Array
    high: Array
    weights: tuple[Array, ...]


@compiled
def _descend(curve: Curve, terms: Terms, tasks: _Task, steps: Array, tolerance: Array) -> Point:
    """Minimise -ln L by Newton's method. With one step, only evaluate it."""

    def solve(task: _Task) -> Point:
        blocks = terms.blocks.reweighted(task.weights)

        def evaluate(x: Array) -> tuple[Array, Array, Array]:
            def add(k: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
                block = jax.tree.map(lambda leaf: leaf[k], blocks)
                parts = derivatives(lambda x: curve.block_sum(curve.unpack(x), terms.mesh, block), x)
                return tuple(total - part for total, part in zip(sums, parts, strict=True))

            empty = (-terms.constant, jnp.zeros_like(x), jnp.zeros((x.size, x.size)))
            loss, gradient, hessian = jax.lax.fori_loop(0, terms.used, add, empty)
            return loss, gradient, hessian

        bounds = task.low, task.high
        return minimise(evaluate, task.start, newton(), bounds=bounds, tolerance=tolerance, max_steps=steps)

    points: Point = map_batch(solve, tasks)
    return points


@compiled
def _scores(curve: Curve, x: Array, mesh: Mesh, block: Block) -> tuple[Array, Array]:
    return with_jacobian(lambda x: curve.log_densities(curve.unpack(x), mesh, block), x)


def with_rows(terms: Terms, block: Block) -> Terms:
    """These terms with another summary, whose weights have a row for each of many descents."""
    blocks, used = stack(block, SUMMARY_BLOCK, 1 if is_parallel() else BLOCKS)
    return terms._replace(blocks=blocks, used=np.asarray(used))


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
        relabel: Returns vectors' equivalents in the conventional order.
        rough: Whether to save passes over a large sample, for a trial in which ln L may be off by 0.01.
    """

    curve: Curve
    sample: Sample
    low: Floats
    high: Floats
    breaks: tuple[float, ...] = ()
    relabel: Callable[[Floats], Floats] = lambda x: x
    rough: bool = False
    _terms: dict[int, Terms] = field(default_factory=dict, init=False)

    @property
    def free(self) -> Ints:
        return np.flatnonzero(self.low < self.high)

    def terms(self, level: int) -> Terms:
        if level not in self._terms:
            self._terms[level] = make_terms(self.sample, LEVELS[level], self.breaks, BLOCKS, self.rough)
        return self._terms[level]

    def run(
        self,
        terms: Terms,
        starts: Any,
        steps: int = MAX_STEPS,
        hold: Sequence[int] = (),
        tolerance: float = 1e-10,
    ) -> Point:
        """Descend from each start, with the elements in `hold` kept where they are, and stack the points reached.

        The weights in `terms` may have a leading axis, with a row for each start.
        """
        starts = np.asarray(starts, float)
        held = np.array([k in hold for k in range(len(self.low))])
        weights = jax.tree.map(
            lambda weight: np.broadcast_to(weight, (len(starts), *weight.shape[-2:])), terms.blocks.weights
        )
        tasks = _Task(starts, np.where(held, starts, self.low), np.where(held, starts, self.high), weights)
        shared = terms._replace(blocks=terms.blocks.reweighted([None] * 3))
        size = batch_size(len(starts), _COST * terms.blocks.mag.shape[-1])

        def descend(part: slice) -> Point:
            batch = jax.tree.map(lambda leaf: padded(leaf[part], size, rows=True), tasks)
            points = _descend(self.curve, shared, batch, np.asarray(steps), np.asarray(tolerance))
            return Point(*map(np.asarray, points))

        batches = concurrently(descend, list(slices(len(starts), size)), "Refitting")
        return Point.joined(batches).row(slice(len(starts)))

    def evaluate(self, terms: Terms, x: Floats) -> Point:
        return self.run(terms, [x], steps=1).row(0)

    def best(self, level: int, starts: Sequence[Floats]) -> Point:
        """The highest of the maxima that `starts` lead to."""
        terms = self.terms(level)
        points = self.run(terms, starts)
        point = points.row(points.loss.argmin())
        twin = self.relabel(point.x)
        return point if np.array_equal(twin, point.x) else self.run(terms, [twin]).row(0)

    def maximise(self, starts: Sequence[Floats]) -> Maximum:
        """Climb the levels until two neighbours agree in ln L and its slope at the maximum."""
        point = self.best(0, starts)
        for level in range(1, len(LEVELS)):
            check = self.evaluate(self.terms(level), point.x)
            if np.isinf(check.loss) and np.isinf(point.loss):
                return Maximum(point, level - 1, False)
            shift = (check.gradient - point.gradient) ** 2 / np.maximum(np.abs(np.diag(point.hessian)), 1.0)
            if (
                abs(check.loss - point.loss) < _AGREEMENT + 1e-13 * abs(point.loss)
                and shift.max() < _AGREEMENT
            ):
                return Maximum(point, level - 1, True)
            # The coarser summary may have had false maxima, so begin again on the first much finer one.
            point = self.best(level, [point.x, *starts] if level == _RESTART else [point.x])
        return Maximum(point, len(LEVELS) - 1, False)

    def scores(self, x: Floats, level: int, keep: Callable[[Floats, Floats, Floats], T]) -> list[T]:
        """What to `keep` of the galaxies' weights, ln L and gradients of ln L, for each piece of the sample."""
        sample, mesh = self.sample, LEVELS[level].mesh(self.sample)
        few, size = merged(sample) if self.rough else None, (128 if is_parallel() else 4) * GALAXY_BLOCK

        def score(part: slice) -> T:
            galaxies = sample.galaxies(part) if few is None else Galaxies(*(column[part] for column in few))
            block = jax.tree.map(lambda leaf: padded(leaf, size), galaxy_block(galaxies, sample.two_limits))
            found = (np.asarray(each)[: len(galaxies.mag)] for each in _scores(self.curve, x, mesh, block))
            return keep(galaxies.weight, *found)

        parts = list(slices(len(sample if few is None else few.mag), size))
        return concurrently(score, parts, "Summing over galaxies")

    def pull(self, x: Floats, galaxies: Sequence[int]) -> Floats:
        """A few galaxies' gradient of ln L, from the function that is already compiled."""
        block = galaxy_block(self.sample.galaxies(list(galaxies)), self.sample.two_limits)
        terms = self.terms(0)
        blocks, used = stack(block, SUMMARY_BLOCK, len(terms.blocks.mag))
        blocks = blocks._replace(pair_weight=jax.tree.map(np.zeros_like, terms.blocks.pair_weight))
        gradient: Floats = -self.evaluate(terms._replace(blocks=blocks, used=np.asarray(used)), x).gradient
        return gradient
