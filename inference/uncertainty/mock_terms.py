"""Many mocks of one sample, as summaries. The windows stay, so a mock needs only a row of weights for its points.

A mock is drawn as counts in narrow cells of magnitude, at a cost that does not depend on the number of galaxies.
"""

import jax
import numpy as np

from phistar.inference.smooth.search import with_block
from phistar.models.data.sample import Sample
from phistar.models.likelihood.summary import Level, summarise
from phistar.models.likelihood.terms import Points, Terms
from phistar.models.mocks.cell_counts import Splits, expected_numbers
from phistar.models.mocks.magnitudes import Cumulative
from phistar.numerics.arrays import Array, padded, slices
from phistar.numerics.chebyshev import ORDER, Accumulator, cell_edges
from phistar.numerics.compiling import compiled
from phistar.numerics.devices import batch_size, concurrently, map_batch


@compiled
def _counts(splits: Splits, key: Array, mocks: Array) -> Array:
    return map_batch(lambda mock: splits.draw(jax.random.fold_in(key, mock)), mocks)


def mock_terms(
    sample: Sample, truth: Cumulative, level: Level, breaks: tuple[float, ...], key: Array, mocks: Array
) -> Terms:
    """Terms whose points have a row of weights for each of the numbered `mocks`.

    The counts give a mock's departure from the mean. The mean itself comes from the windows as they are.
    """
    assert level.cell is not None
    (block, constant), truth = summarise(sample, level.cell, breaks), jax.device_get(truth)
    splits, cells = Splits.of(sample, truth)
    size = batch_size(len(mocks), 32 * len(splits.numbers))
    batches = [padded(mocks[part], size) for part in slices(len(mocks), size)]
    counts = np.concatenate(concurrently(lambda batch: _counts(splits, key, batch), batches, "Drawing mocks"))

    # The node weights of one galaxy in each cell, and in a last row those of the mean mock.
    rows, middles = len(cells.expected), np.asarray(truth.grid[1:] + truth.grid[:-1]) / 2
    brightest = max(sample.low.mag - 6, sample.low.bright)
    edges = cell_edges(brightest, sample.high.faint, level.cell, np.array(breaks))
    total = Accumulator([edges], rows + 1)
    total.add([middles], cells.shares, cells.of_step)
    total.add([middles], expected_numbers(truth, block.windows), np.full_like(cells.of_step, rows))
    (nodes,), weights = total.finish()
    weights = (counts[: len(mocks), :rows] - cells.expected[None, :]) @ weights[:-1] + weights[-1:]
    used = (np.abs(weights).reshape(len(mocks), -1, ORDER).max((0, 2)) > 1e-12).repeat(ORDER)
    terms = Terms(block, 0, np.asarray(constant), level.mesh(sample))
    return with_block(terms, block._replace(points=Points(nodes[used], weights[:, used])))
