"""The highest peak of the cosmic-variance likelihood, found on the device for any number of catalogues.

mu is profiled out, which leaves one dimension, u = ln(1 + sigma_v^2 / floor). With `floor` near the
smallest error squared, the profile is smooth on a scale of 1 in u, whatever the number of fields. A grid
in u finds its peaks, and Newton's method climbs the two highest.

Counts may also have `shared` errors: a matrix whose every column shifts the fields' logarithms together, by an unknown
amount that is normal with unit variance. Those amounts are profiled out with mu.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phistar.models.data.fields import Fields
from phistar.models.likelihood.cosmic_variance import LN_2PI, field_series, in_variance
from phistar.numerics.arrays import Array, padded, slices, standard_size
from phistar.numerics.compiling import compiled
from phistar.numerics.devices import concurrently, is_parallel
from phistar.numerics.minimiser import minimise, newton

GRID = 48  # the most points on the grid
SPACING = 0.4  # in u, unless GRID points do not then reach the top
MAX_COUNT_SIGMA = 10.0  # the widest log-normal tried for counts
TOLERANCE = 1e-7  # in ln L, before a last Newton step


class Profile(NamedTuple):
    """The likelihood at one v = sigma_v^2 and the best mu there. Derivatives are of `loss`, in v.

    Attributes:
        loss: -ln L, plus `penalty` if the likelihood is restricted.
        penalty: Half the logarithm of the information on mu.
        information: The second derivative in mu.
        drift: d mu / dv.
        pulls: For counts, there are three rows: the first two derivatives in mu of each field's ln L, and the shift of its
            logarithm by the shared errors.
    """

    variance: Array
    mu: Array
    loss: Array
    slope: Array
    curvature: Array
    penalty: Array
    information: Array
    drift: Array
    pulls: Array


class Peaks(NamedTuple):
    """The results of the search, with a row for each catalogue.

    Attributes:
        peaks: The maxima of the ordinary and of the restricted likelihood.
        null: The greatest ln L with sigma_v = 0.
        roots: For measured values, the variances at which the Q statistic equals each target.
        table: For counts, the restricted loss and its slope in u, at each point of the grid.
    """

    peaks: Profile
    null: Array
    roots: Any
    table: Any


class VarianceGrid(NamedTuple):
    """Each catalogue's grid has `steps` equal steps in u = ln(1 + sigma_v^2 / floor), from 0 to `top`."""

    floor: Array
    top: Array
    steps: Array


def noise(fields: Fields) -> Any:
    """Each field's measurement variance in the logarithm; for counts, 1 / the count at the pooled rate."""
    if not fields.counted:
        return fields.sigma**2
    total_count = (fields.counts * fields.used).sum(axis=-1, keepdims=True)
    total_area = (fields.areas * fields.used).sum(axis=-1, keepdims=True)
    return total_area / (total_count * fields.areas)


def _weigh(fields: Fields, variance: Array) -> tuple[Array, Array]:
    """Each field's inverse variance, and the mean logarithm with those weights."""
    weight = fields.used / (variance + noise(fields))
    x = jnp.log((fields.counts + 0.5) / fields.areas) if fields.counted else fields.x
    return weight, (weight * x).sum() / weight.sum()


def _measured_sums(fields: Fields, mu: Array, variance: Array, weight: Array) -> tuple[Any, ...]:
    """Return mu, ln L, its derivatives in (mu, mu), v, (mu, v) and (v, v), and no `pulls`."""
    residual = fields.x - mu
    pull = weight * residual
    # One logarithm serves eight fields; the limits on the errors keep their product in range.
    ln_weights = jnp.log((weight + (1 - fields.used)).reshape(8, -1).prod(axis=0)).sum()
    value = (ln_weights - (weight * residual**2).sum() - LN_2PI * fields.used.sum()) / 2
    in_v, in_v_v = ((pull**2).sum() - weight.sum()) / 2, (weight**2).sum() / 2 - (weight * pull**2).sum()
    return mu, value, -weight.sum(), in_v, -(weight * pull).sum(), in_v_v, None


def _counted_sums(fields: Fields, design: Array, mu: Array, variance: Array) -> tuple[Array, ...]:
    """Return what `_measured_sums` does, at the one peak that ln L has in the coefficients of `design`, mu first."""
    prior, reach = np.arange(design.shape[1]) > 0, 1 + jnp.sqrt(variance)

    def climb(state: Any) -> Any:
        x, _, _, count = state
        series = field_series(fields, design @ x, variance)
        in_v, in_mu_v, third = in_variance(series)
        slope, mixed = series[1] @ design - prior * x, in_mu_v @ design
        inverse = jnp.linalg.inv((design.T * series[2][None, :]) @ design - np.diag(prior))
        step, drift = -inverse @ slope, -inverse @ mixed
        # The second derivatives in mu and v, as the other coefficients follow their best values.
        in_mu_mu = 1 / inverse[0, 0]
        in_v_v = (third / 2 + series[1] * in_mu_v).sum() + mixed @ drift + drift[0] ** 2 * in_mu_mu
        value, pulls = series[0].sum() - (prior * x) @ x / 2, jnp.stack([*series[1:3], design @ (prior * x)])
        sums = value, in_mu_mu, in_v.sum(), -drift[0] * in_mu_mu, in_v_v, pulls
        return x + step / jnp.maximum(jnp.abs(design @ step).max() / reach, 1), sums, slope @ step, count + 1

    start = (mu * ~prior, (*[mu] * 5, jnp.zeros((3, len(fields)))), jnp.ones(()), 0)
    x, sums, _, _ = jax.lax.while_loop(lambda s: (s[2] > 1e-14) & (s[3] < 60), climb, start)
    return x[0], *sums


def _profile(fields: Fields, shared: Array, variance: Array, restricted: Array | float) -> Profile:
    weight, mu = _weigh(fields, variance)
    # The restricted likelihood's penalty is half ln of the determinant of the information on what is profiled out.
    if fields.counted:
        design = jnp.pad(shared, ((0, 0), (1, 0)), constant_values=1.0)
        mu, value, in_mu_mu, in_v, in_mu_v, in_v_v, pulls = _counted_sums(fields, design, mu, variance)
        total, *powers = ((design.T * weight[None, :] ** k) @ design for k in (1, 2, 3))
        total += np.diag(np.arange(len(total)) > 0)
        second, third = (jnp.linalg.solve(total, each) for each in powers)
        penalty, fall = jnp.linalg.slogdet(total)[1] / 2, jnp.trace(second) / 2
        bend = jnp.trace(third - second @ second / 2)
    else:
        mu, value, in_mu_mu, in_v, in_mu_v, in_v_v, pulls = _measured_sums(fields, mu, variance, weight)
        second, third = (weight**2).sum() / weight.sum(), (weight**3).sum() / weight.sum()
        penalty, fall, bend = jnp.log(weight.sum()) / 2, second / 2, third - second**2 / 2
    drift, loss, slope = -in_mu_v / in_mu_mu, restricted * penalty - value, -restricted * fall - in_v
    curvature = restricted * bend - in_v_v - in_mu_v * drift
    return Profile(variance, mu, loss, slope, curvature, penalty, -in_mu_mu, drift, pulls)


def _two_lowest_dips(loss: Array) -> Array:
    """Where a tabulated curve has its two lowest local minima; the lowest twice if there is only one."""
    walled = jnp.pad(loss, 1, constant_values=jnp.inf)
    dips = jnp.where((loss <= walled[:-2]) & (loss <= walled[2:]), loss, jnp.inf)
    first = jnp.argmin(dips)
    rest = jnp.where(jnp.arange(GRID) == first, jnp.inf, dips)
    index = jnp.stack([first, jnp.where(rest.min() < jnp.inf, jnp.argmin(rest), first)])
    left, middle, right = (walled[index + shift] for shift in range(3))
    vertex = (left - right) / (2 * (left - 2 * middle + right))
    return index + jnp.where(jnp.isfinite(vertex), vertex, 0.0)


def _q_root(fields: Fields, target: Array) -> Array:
    """The variance at which the weighted sum of squared residuals Q falls to `target`, or 0.

    1 / Q is concave and rises, so Newton's steps from zero never overshoot.
    """

    def advance(state: Any) -> Any:
        variance, _, count = state
        weight, mu = _weigh(fields, variance)
        residual = fields.x - mu
        q = (weight * residual**2).sum()
        step = jnp.where(q > target, (q / target - 1) * q / ((weight * residual) ** 2).sum(), 0.0)
        return variance + step, q / target - 1, count + 1

    start = (jnp.zeros(()), jnp.ones(()), 0)
    return jax.lax.while_loop(lambda state: (state[1] > 1e-4) & (state[2] < 100), advance, start)[0]


def _search(fields: Fields, grid: VarianceGrid, points: Array, targets: Array, shared: Array) -> Peaks:
    (floor, top, steps), profile = grid, partial(_profile, fields, shared)

    def tabulate(k: Array, table: jax.Array) -> jax.Array:
        at = profile(floor * jnp.expm1(top * jnp.minimum(k / steps, 1.0)), 1.0)
        slope = [at.slope * (floor + at.variance)] if fields.counted else []
        row = jnp.stack([at.loss - at.penalty, at.loss, *slope])
        return table.at[k].set(jnp.where(k <= steps, row, jnp.inf))

    table = jax.lax.fori_loop(0, points, tabulate, jnp.full((GRID, 2 + fields.counted), jnp.inf))
    starts = top / steps * jax.vmap(_two_lowest_dips, in_axes=1, out_axes=1)(table[:, :2])
    restricted = np.array([0.0, 1.0])

    def descend(start: Array, restricted: Array) -> tuple[Array, Array]:
        def evaluate(x: Array) -> tuple[Array, Array, Array]:
            at, scale = profile(floor * jnp.expm1(x[0]), restricted), floor * jnp.exp(x[0])
            slope = at.slope * scale
            return at.loss, slope[None], (at.curvature * scale**2 + slope)[None, None]

        bounds = 0.0, top
        best = minimise(evaluate, start[None], newton(), bounds=bounds, radius=SPACING, tolerance=TOLERANCE)
        slope, curvature = best.gradient[0], best.hessian[0, 0]
        last = jnp.where(jnp.abs(slope) < SPACING * curvature, -slope / curvature, 0.0)
        return jnp.clip(best.x[0] + last, 0.0, top), best.loss

    def try_start(state: Any) -> Any:
        rank, best, lowest = state
        ends, losses = jax.vmap(descend)(jnp.where(rank == 0, starts[0], starts[1]), restricted)
        return rank + 1, jnp.where(losses < lowest, ends, best), jnp.minimum(losses, lowest)

    tries = 1 + (starts[0] != starts[1]).any()
    _, best, _ = jax.lax.while_loop(lambda s: s[0] < tries, try_start, (0, starts[0], jnp.full(2, jnp.inf)))
    variance = floor * jnp.expm1(jnp.where(best > 1e-12, best, 0.0))
    peaks = jax.vmap(profile)(variance, restricted)
    if fields.counted:
        return Peaks(peaks, -table[0, 0], None, table[:, 1:])
    return Peaks(peaks, -table[0, 0], jax.vmap(_q_root, in_axes=(None, 0))(fields, targets), None)


_search_batch = compiled(jax.vmap(_search, in_axes=(0, 0, None, None, None)))


def lay_grid(fields: Fields) -> VarianceGrid:
    """A grid for each catalogue of a batch. For measured values, no maximum can lie beyond it."""
    errors = noise(fields)
    floor = errors.min(axis=-1)
    if fields.counted:
        floor, widest = np.minimum(floor, 0.25), np.asarray(MAX_COUNT_SIGMA**2)
    else:
        # Past this, the likelihood's normalisation alone is worse than the fit at the values' own variance.
        widest = np.e * (fields.x.var(axis=-1, ddof=1) + errors.mean(axis=-1))
    top = np.log1p(widest / floor)
    return VarianceGrid(floor, top, np.minimum(np.ceil(top / SPACING), GRID - 1))


def search(fields: Fields, grid: VarianceGrid, targets: Array, shared: Array) -> Peaks:
    """Search a batch of catalogues, in pieces of a standard size. The result is in NumPy arrays."""
    catalogues, n = fields.shape
    size = standard_size(n, 64 if catalogues == 1 else 8)
    chunk = 1 if catalogues == 1 else max(1, (1 << 9 if fields.counted else 1 << 16) // size)
    if is_parallel():
        chunk = min(64 * chunk, standard_size(catalogues, 1, 8))
    shared = padded(shared, size, 0.0, rows=True)

    def piece(part: slice) -> Any:
        rows = np.minimum(part.start + np.arange(chunk), catalogues - 1)
        some, their_grid = jax.tree.map(lambda leaf: np.asarray(leaf[rows], float), (fields, grid))
        points = np.asarray(int(their_grid.steps.max()) + 1)
        return _search_batch(some.padded(size), their_grid, points, targets, shared)

    pieces = concurrently(piece, list(slices(catalogues, chunk)), "Fitting catalogues")
    found: Peaks = jax.tree.map(lambda *leaves: np.concatenate(leaves)[:catalogues], *jax.device_get(pieces))
    return found
