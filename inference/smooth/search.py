"""The maximum of a smooth model's likelihood, found on a summary and checked against a finer one.

A summary that fails its check gives way to the next level of accuracy, and in the end to the sum over
galaxies. So the user never chooses between speed and a right answer.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from phistar.errors import InputError
from phistar.inference.criteria import require_fit
from phistar.inference.result import LuminosityFit
from phistar.models.data.sample import Sample
from phistar.models.forms.luminosity_function import SmoothFunction
from phistar.models.forms.shape import Shape
from phistar.models.likelihood import summary
from phistar.models.likelihood.terms import Block, Likelihood, Terms
from phistar.numerics.arrays import Array, Floats, Ints, capacity, padded, slices
from phistar.numerics.compiling import compiled
from phistar.numerics.devices import batch_size, concurrently, is_parallel, map_batch
from phistar.numerics.minimiser import Point, minimise, newton, with_jacobian
from phistar.numerics.quadrature import FINE_PANELS, Mesh, make_mesh

T = TypeVar("T")

_AGREEMENT = 2e-5  # in ln L, between one level and the next
_COST = 400  # numbers on the device for each term of a block
_RESTART = 2  # the first level that is much finer than the first
_SCORE_RULE = np.polynomial.legendre.leggauss(2)  # on a fine mesh, enough for the sums that errors need
BLOCKS = 8  # room for this many blocks lets one compilation serve most catalogues
MAX_STEPS = 200


@compiled
def _descend(shape: Shape, terms: Terms, tasks: Any, steps: Array, tolerance: Array) -> Point:
    """Minimise -ln L by Newton's method for each task: a start, two bounds and weights. One step only evaluates."""

    def solve(task: Any) -> Point:
        start, low, high, weights = task
        likelihood = Likelihood(shape, terms._replace(blocks=terms.blocks.reweighted(weights)))

        def loss(x: Array) -> Any:
            return [-each for each in likelihood.derivatives(x)]

        return minimise(loss, start, newton(), bounds=(low, high), tolerance=tolerance, max_steps=steps)

    return map_batch(solve, tasks)


@compiled
def _scores(shape: Shape, x: Array, mesh: Mesh, block: Block) -> tuple[Array, Array]:
    return with_jacobian(lambda x: block.pointwise(shape, shape.unpack(x), mesh), x)


def with_block(terms: Terms, block: Block) -> Terms:
    """Replace the summary in `terms` by `block`, whose weights may have a row for each of many descents."""
    blocks, used = summary.stack(block, summary.SUMMARY_BLOCK, 1 if is_parallel() else BLOCKS)
    return terms._replace(blocks=blocks, used=used)


class Maximum(NamedTuple):
    """The best point, the index of the level that gave it, and whether the next level agreed."""

    point: Point
    level: int
    accurate: bool


class Search:
    """A model's likelihood for one sample, over the box of its bounds: from `low` to `high`."""

    def __init__(self, model: SmoothFunction, sample: Sample) -> None:
        bounds = model.bounds(sample)
        self.model, self.sample, self.names = model, sample, list(bounds)
        self.low, self.high = np.array(list(bounds.values()), float).T.copy()
        self.shape, self._further = model.observed(sample.mag_error), model.further_terms(sample)
        self._terms: dict[int, Terms] = {}

    @classmethod
    def of_fit(cls, fit: LuminosityFit, purpose: str, **needs: bool) -> tuple["Search", Floats]:
        """Rebuild a fit's search and the vector at its maximum. `purpose` and `needs` go to `require_fit`."""
        sample, model = require_fit(fit, purpose, **needs), fit.model
        if not isinstance(model, SmoothFunction):
            raise InputError(f"{purpose} is for the parametric forms and the spline, not for {model.name}.")
        return cls(model, sample), model.vector(fit.params, sample)

    @property
    def free(self) -> Ints:
        """The elements of the vector that are not held fixed."""
        return np.flatnonzero(self.low < self.high)

    def terms(self, level: int) -> Terms:
        if level not in self._terms:
            terms = summary.make_terms(self.sample, summary.LEVELS[level], self.model.breaks, BLOCKS)
            self._terms[level] = terms._replace(further=self._further)
        return self._terms[level]

    def run(
        self, terms: Terms, starts: Any, steps: int = MAX_STEPS, hold: Any = (), tolerance: float = 1e-10
    ) -> Point:
        """Descend from each start, with the elements in `hold` kept where they are, and stack the points reached.

        The weights in `terms` may have a leading axis, with a row for each start.
        """
        starts, held = np.asarray(starts, float), np.array([k in hold for k in range(len(self.low))])
        rows = len(starts)
        weights = jax.tree.map(lambda w: np.broadcast_to(w, (rows, *w.shape[-2:])), terms.blocks.weights)
        tasks = starts, np.where(held, starts, self.low), np.where(held, starts, self.high), weights
        shared = terms._replace(blocks=terms.blocks.reweighted([None] * 3))
        size = batch_size(rows, _COST * terms.blocks.points.mag.shape[-1])

        def descend(part: slice) -> Point:
            batch = jax.tree.map(lambda leaf: padded(leaf[part], size, rows=True), tasks)
            points = _descend(self.shape, shared, batch, np.asarray(steps), np.asarray(tolerance))
            return Point(*map(np.asarray, points))

        batches = concurrently(descend, list(slices(rows, size)), "Refitting")
        return Point.joined(batches).row(slice(rows))

    def evaluate(self, terms: Terms, x: Floats) -> Point:
        """Evaluate -ln L with its gradient and Hessian at `x`."""
        return self.run(terms, [x], steps=1).row(0)

    def best(self, level: int, starts: Sequence[Floats]) -> Point:
        """The highest of the maxima that `starts` lead to."""
        points = self.run(terms := self.terms(level), starts)
        point = points.row(points.loss.argmin())
        twin = self.model.in_order(point.x)
        return point if np.array_equal(twin, point.x) else self.run(terms, [twin]).row(0)

    def maximise(self, starts: Sequence[Floats]) -> Maximum:
        """Climb the levels until two neighbours agree in ln L and its slope at the maximum."""
        point = self.best(0, starts)
        for level in range(1, len(summary.LEVELS)):
            check = self.evaluate(self.terms(level), point.x)
            if np.isinf(check.loss) and np.isinf(point.loss):
                return Maximum(point, level - 1, False)
            shift = (check.gradient - point.gradient) ** 2 / np.maximum(np.abs(np.diag(point.hessian)), 1.0)
            if max(abs(check.loss - point.loss) - 1e-13 * abs(point.loss), shift.max()) < _AGREEMENT:
                return Maximum(point, level - 1, True)
            # The coarser summary may have had false maxima, so begin again on the first much finer one.
            point = self.best(level, [point.x, *starts] if level == _RESTART else [point.x])
        return Maximum(point, len(summary.LEVELS) - 1, False)

    def scores(self, x: Floats, keep: Callable[[Floats, Floats, Floats], T]) -> list[T]:
        """For each piece of the sample, return `keep(weights, ln L, gradients of ln L)`, with a row a galaxy."""
        sample = self.sample
        size = min(capacity(len(sample)), (128 if is_parallel() else 16) * summary.GALAXY_BLOCK)
        mesh = make_mesh(sample.low.mag, sample.high.faint, FINE_PANELS)._replace(rule=_SCORE_RULE)

        def score(part: slice) -> T:
            galaxies = sample.galaxies(part)
            block = summary.plain_sum(galaxies, sample.two_limits)
            block = jax.tree.map(lambda leaf: padded(leaf, size), block)
            found = (np.asarray(each)[: len(galaxies.mag)] for each in _scores(self.shape, x, mesh, block))
            return keep(galaxies.weight, *found)

        return concurrently(score, list(slices(len(sample), size)), "Summing over galaxies")

    def gradient_of(self, x: Floats, galaxies: Sequence[int]) -> Floats:
        """The gradient of a few galaxies' ln L, from the function that is already compiled."""
        terms = self.terms(0)
        block = summary.plain_sum(self.sample.galaxies(list(galaxies)), self.sample.two_limits)
        blocks, used = summary.stack(block, summary.SUMMARY_BLOCK, len(terms.blocks.points.mag))
        no_weight = jax.tree.map(np.zeros_like, terms.blocks.weights[2])
        blocks = blocks.reweighted([*blocks.weights[:2], no_weight])
        return -np.asarray(self.evaluate(terms._replace(blocks=blocks, used=used, further=()), x).gradient)
