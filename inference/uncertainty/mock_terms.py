"""Many mocks of one sample, as summaries. The windows stay, so a mock needs only a row of weights for its magnitudes.

A small sample's mocks are drawn galaxy by galaxy. A large one's are drawn as counts in narrow cells, at a cost that
does not depend on N.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from phistar.inference.smooth.search import with_rows
from phistar.models.data.sample import Sample
from phistar.models.likelihood.summary import Block, Level, Terms, summarise
from phistar.models.mocks.cell_counts import Splits, expected_numbers
from phistar.models.mocks.magnitudes import Cumulative, place_windows
from phistar.numerics.arrays import CHUNK, Array, Floats, padded, slices, standard_size
from phistar.numerics.chebyshev import ORDER, Accumulator, Axis, cell_edges, cell_nodes, node_weights
from phistar.numerics.compiling import compiled
from phistar.numerics.devices import batch_size, concurrently, map_batch

MANY = 50_000  # galaxies, above which counts are drawn


@compiled
def _moments(truth: Cumulative, axis: Axis, key: Array, mocks: Array, number: Array, windows: Array) -> Array:
    """The Chebyshev moments of a batch of mocks, for piece `number` of the sample."""
    bright, faint, weight = windows

    def one(mock: Array) -> Array:
        places = truth.draw(jax.random.fold_in(jax.random.fold_in(key, mock), number), bright, faint)
        cell, powers = axis.powers(truth.magnitude(places))
        return jnp.zeros((len(axis.edges), ORDER)).at[cell].add(weight[:, None] * powers)

    return map_batch(one, mocks)


@compiled
def _counts(splits: Splits, key: Array, mocks: Array) -> Array:
    return map_batch(lambda mock: splits.draw(jax.random.fold_in(key, mock)), mocks)


def in_batches(draw: Callable[[Array], Array], mocks: Array, cost: int) -> Floats:
    """A row for each of the numbered mocks."""
    size = batch_size(len(mocks), cost)
    batches = [padded(mocks[part], size) for part in slices(len(mocks), size)]
    return np.concatenate(concurrently(draw, batches, "Drawing mocks"))[: len(mocks)]


def _by_galaxy(
    sample: Sample, truth: Cumulative, edges: Floats, key: Array, mocks: Array
) -> tuple[Floats, Floats]:
    size, axis = min(standard_size(len(sample), 1024), CHUNK // 4), Axis.of(edges)
    pieces = place_windows(sample, np.asarray(truth.grid), size)

    def draw(batch: Array) -> Array:
        return sum(_moments(truth, axis, key, batch, np.asarray(k), piece) for k, piece in enumerate(pieces))

    moments = in_batches(draw, mocks, 32 * size)
    cells = np.flatnonzero(moments[:, :, 0].any(0))
    return cell_nodes(edges, cells).ravel(), node_weights(moments[:, cells]).reshape(len(mocks), -1)


def _by_count(
    sample: Sample, truth: Cumulative, edges: Floats, key: Array, mocks: Array, windows: Block
) -> tuple[Floats, Floats]:
    """The counts give a mock's departure from the mean. The mean itself comes from the windows as they are."""
    truth = jax.device_get(truth)
    splits, cells = Splits.of(sample, truth)
    counts = in_batches(lambda batch: _counts(splits, key, batch), mocks, 32 * len(splits.numbers))
    rows, middles = len(cells.expected), (truth.grid[1:] + truth.grid[:-1]) / 2
    total = Accumulator([edges], rows + 1)
    total.add([middles], cells.shares, cells.of_step)
    total.add([middles], expected_numbers(truth, windows), np.full_like(cells.of_step, rows))
    (nodes,), weights = total.finish()
    weights = (counts[:, :rows] - cells.expected[None, :]) @ weights[:-1] + weights[-1:]
    used = (np.abs(weights).reshape(len(mocks), -1, ORDER).max((0, 2)) > 1e-12).repeat(ORDER)
    return nodes[used], weights[:, used]


def mock_terms(
    sample: Sample, truth: Cumulative, level: Level, breaks: tuple[float, ...], key: Array, mocks: Array
) -> Terms:
    """Terms whose magnitudes have a row of weights for each of the numbered `mocks`."""
    assert level.cell is not None
    low = max(sample.low.mag - 6, sample.low.bright)
    arguments = sample, truth, cell_edges(low, sample.high.faint, level.cell, np.array(breaks)), key, mocks
    block, constant = summarise(sample, level.cell, breaks)
    mag, weights = _by_count(*arguments, block) if len(sample) > MANY else _by_galaxy(*arguments)
    terms = Terms(block, None, np.asarray(constant), level.mesh(sample))
    return with_rows(terms, block._replace(mag=mag, mag_weight=weights))
