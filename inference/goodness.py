"""Probabilities calibrated on mocks, which are drawn from a fit at each galaxy's own limits and fitted again."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..models.arrays import CHUNK, Array, Floats, padded, slices, standard_size
from ..models.chebyshev import ORDER, Axis, cell_edges, cell_nodes, node_weights
from ..models.compiling import compiled
from ..models.curve import Curve
from ..models.draws import Cumulative, draw_grid, draw_magnitudes, tabulate
from ..models.errors import whole_number
from ..models.model import Model
from ..models.sample import Sample
from ..models.stepwise import just_inside
from ..models.summary import LEVELS, SUMMARY_BLOCK, stack, summarise
from .criteria import require_converged, require_unweighted, sample_of
from .curves import resume
from .fitting import fit_shape
from .normalisation import curve_of
from .result import Fit
from .runtime import Device, batch_size, concurrently, map_batch, random_key, running_on
from .search import BLOCKS
from .steps import constrained_sample

MOCKS = (9, 10_000)
_BINS = 1024  # of the cumulative probabilities


class _Piece(NamedTuple):
    """Some galaxies, as places on the grid of a `Cumulative`. The padding has no weight."""

    number: Array
    mag: Array
    bright: Array
    faint: Array
    weight: Array

    def draw(self, truth: Cumulative, key: Array, mock: Array) -> Array:
        key = jax.random.fold_in(jax.random.fold_in(key, mock), self.number)
        return truth.draw(key, self.bright, self.faint)


def observed_curve(fit: Fit, sample: Sample, params: Any = None) -> tuple[Curve, Floats, Floats]:
    """The distribution of measured magnitudes, its parameter vector, and a grid to tabulate it on."""
    model = curve_of(fit)
    curve, x = model.pack(fit.params if params is None else params)
    return curve.observed(sample), x, draw_grid(sample.low.mag, sample.high.faint, model.breaks)


def _pieces(sample: Sample, grid: Floats) -> list[_Piece]:
    size, ticks = min(standard_size(len(sample), 1024), CHUNK), np.arange(len(grid), dtype=float)
    pieces = []
    for number, (_, (mag, bright, faint, weight)) in enumerate(sample.chunks(size)):
        own, low, high = (
            padded(np.interp(m, grid, ticks), size) for m in (just_inside(mag, bright, faint), bright, faint)
        )
        pieces.append(jax.device_put(_Piece(np.asarray(number), own, low, high, padded(weight, size, 0.0))))
    return pieces


@compiled
def _moments(truth: Cumulative, axis: Axis, key: Array, mocks: Array, piece: _Piece) -> Array:
    def one(mock: Array) -> Array:
        cell, terms = axis.powers(truth.magnitude(piece.draw(truth, key, mock)))
        return jnp.zeros((len(axis.edges), ORDER)).at[cell].add(piece.weight[:, None] * terms)

    return map_batch(one, mocks)


@compiled
def _histograms(truth: Cumulative, fitted: Array, key: Array, mocks: Array, piece: _Piece) -> Array:
    """Of each galaxy's cumulative probability under the fitted tables. Mock 0 is the real sample."""

    def one(item: tuple[Array, Array]) -> Array:
        log_number, mock = item
        place = jnp.where(mock == 0, piece.mag, piece.draw(truth, key, mock))
        u = Cumulative(truth.grid, log_number).fraction(place, piece.bright, piece.faint)
        return jnp.zeros(_BINS).at[jnp.clip(u * _BINS, 0, _BINS - 1).astype(jnp.int32)].add(piece.weight)

    return map_batch(one, (fitted, mocks))


@compiled
def _tables(curve: Curve, vectors: Array, grid: Array) -> Array:
    return map_batch(lambda x: Cumulative.of(curve, x, grid).log_number, vectors)


@compiled
def _magnitudes(truth: Cumulative, key: Array, mock: Array, piece: _Piece) -> Array:
    return truth.magnitude(piece.draw(truth, key, mock))


def _anderson_darling(counts: Floats) -> Floats:
    total, u = counts.sum(-1, keepdims=True), np.arange(1, _BINS) / _BINS
    statistic: Floats = (total * (counts.cumsum(-1)[:, :-1] / total - u) ** 2 / (u * (1 - u))).sum(-1) / _BINS
    return statistic


def _over_pieces(
    kernel: Callable[[Array], Callable[[_Piece], Array]], mocks: Array, pieces: list[_Piece]
) -> Floats:
    """Sum a kernel over the pieces of the sample, for batches of mocks."""
    size = batch_size(32 * len(pieces[0].mag))

    def total(part: slice) -> Floats:
        return np.asarray(sum(map(kernel(padded(mocks[part], size)), pieces)))

    return np.concatenate(concurrently(total, list(slices(len(mocks), size)), "Drawing mocks"))[: len(mocks)]


def _refit_batch(fit: Fit, truth: Cumulative, key: Array, mocks: Array, pieces: list[_Piece]) -> Floats:
    """The windows stay as they are, so a mock needs only new weights for its magnitudes."""
    search, x = resume(fit, "Goodness of fit")
    sample, cell = search.sample, LEVELS[fit.level].cell or 0.0
    edges = cell_edges(
        max(sample.low.mag - 6, sample.low.bright), sample.high.faint, cell, np.array(search.breaks)
    )
    axis = Axis.of(edges)
    moments = _over_pieces(
        lambda batch: lambda piece: _moments(truth, axis, key, batch, piece), mocks, pieces
    )
    cells = np.flatnonzero(moments[:, :, 0].any(0))
    weights = node_weights(moments[:, cells]).reshape(len(mocks), -1)
    block = summarise(sample, cell, search.breaks)[0]._replace(
        mag=cell_nodes(edges, cells).ravel(), mag_weight=weights
    )
    blocks, used = stack(block, SUMMARY_BLOCK, BLOCKS)
    terms = search.terms(fit.level)._replace(blocks=blocks, used=np.asarray(used))
    return np.array([point.x for point in search.run(terms, [x] * len(mocks), tolerance=1e-6)])


def _prepare(fit: Fit, mocks: int, purpose: str) -> tuple[Sample, Array]:
    sample = sample_of(fit, purpose)
    require_converged(fit, purpose)
    require_unweighted(sample, purpose)
    return constrained_sample(fit, sample), np.arange(
        1, whole_number("The number of mocks", mocks, *MOCKS) + 1
    )


def _tail_probability(observed: float, mocks: Floats) -> float:
    return float((1 + np.sum(mocks >= observed)) / (1 + len(mocks)))


def goodness_of_fit(fit: Fit, mocks: int = 199, *, seed: int = 0, device: Device = None) -> dict[str, Any]:
    """How often the fitted model, if true, would fit as badly as it does.

    If it is true, each galaxy's cumulative probability within its own window is uniform. The statistic is
    Anderson and Darling's. The least `p_value` that the mocks can give is 1 / (mocks + 1).
    """
    sample, numbers = _prepare(fit, mocks, "Goodness of fit")
    with running_on(device):
        curve, x, grid = observed_curve(fit, sample)
        truth, key, pieces = tabulate(curve, x, grid), random_key(seed), _pieces(sample, grid)

        def refit_alone(mock: int) -> Floats:
            mag = np.concatenate([_magnitudes(truth, key, np.asarray(mock), piece) for piece in pieces])[
                : len(sample)
            ]
            _, bright, faint, _ = sample.galaxies()
            refitted = fit_shape(fit.model, sample.replaced(abs_mag=mag.clip(bright, faint)))
            return curve_of(fit).pack(refitted.params)[1]

        if fit.details.get("path") == "summary":
            refits = _refit_batch(fit, truth, key, numbers, pieces)
        else:
            refits = np.array(concurrently(refit_alone, numbers.tolist(), "Fitting mocks"))
        vectors = np.vstack([x, refits])

        def histograms(batch: Array) -> Callable[[_Piece], Array]:
            fitted = _tables(curve, vectors[batch], grid)
            return lambda piece: _histograms(truth, fitted, key, batch, piece)

        statistics = _anderson_darling(_over_pieces(histograms, np.r_[0, numbers], pieces))
    return {
        "statistic": float(statistics[0]),
        "p_value": _tail_probability(statistics[0], statistics[1:]),
        "mocks": mocks,
    }


def calibrate_aic(
    models: dict[str, Model], fits: dict[str, Fit], null: str, mocks: int, seed: int
) -> dict[str, Any]:
    """How often each other model would beat `null` by as much, were it true. Bins and knots are chosen anew."""
    sample, numbers = _prepare(fits[null], mocks, "The calibration of Delta AIC")
    others = [name for name, fit in fits.items() if name != null and fit.status == "converged"]
    truth, key = tabulate(*observed_curve(fits[null], sample)), random_key(seed)
    _, bright, faint, _ = sample.galaxies()

    def gains(number: int) -> list[float]:
        mock = sample.replaced(abs_mag=draw_magnitudes(truth, jax.random.fold_in(key, number), bright, faint))
        base, *rest = (fit_shape(models[name], mock) for name in (null, *others))
        return [base.aic - fit.aic if fit.status == "converged" else -np.inf for fit in rest]

    table = np.array(concurrently(gains, numbers.tolist(), "Fitting mocks"))
    alternatives = {
        name: {
            "delta_aic": (delta := fits[null].aic - fits[name].aic),
            "p_value": _tail_probability(delta, column),
            "threshold": float(np.quantile(column, 0.95, method="higher")),
        }
        for name, column in zip(others, table.T, strict=True)
    }
    return {"null": null, "mocks": mocks, "alternatives": alternatives}
