"""NumPyro's NUTS inside one `jit` that takes the data as an argument, so that a new catalogue compiles nothing.

It runs in coordinates that the Hessian at the maximum makes round, so the defaults need no tuning.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np

# ArviZ loads NumPyro lazily. Importing one of its submodules first would then run it twice, and break it.
from numpyro import distributions as dist
from numpyro import infer

from phistar.errors import InputError
from phistar.inference.bayes.targets import Target
from phistar.numerics.arrays import Array, Floats, slices
from phistar.numerics.compiling import compiled
from phistar.numerics.devices import batch_size, concurrently, map_batch

MAX_DEPTH = 8
ACCEPT = {False: 0.8, True: 0.99}  # the target acceptance of an ordinary run and of a careful one
_ADAPTED = 8  # up to this many parameters, a careful warm-up also refines the mass matrix


class _Priors(eqx.Module):
    """Priors with their arrays in order of name.

    NumPyro's own order is that of a set, which differs from one process to the next and would make every run
    miss the compilation cache.
    """

    arrays: list[Array]
    places: tuple[int, ...] = eqx.field(static=True)
    structure: Any = eqx.field(static=True)

    @classmethod
    def of(cls, priors: list[Any]) -> "_Priors":
        def by_name(node: Any) -> Iterator[Any]:
            for leaf in jax.tree.leaves(node, is_leaf=lambda each: isinstance(each, dist.Distribution)):
                yield from by_name(vars(leaf)) if isinstance(leaf, dist.Distribution) else [leaf]

        priors = jax.tree.map(lambda leaf: np.array(leaf, float), priors)
        leaves, structure = jax.tree.flatten(priors)
        rank = {id(leaf): k for k, leaf in enumerate(by_name(priors))}
        order = np.argsort([rank.get(id(leaf), -1) for leaf in leaves])
        return cls([leaves[k] for k in order], tuple(np.argsort(order).tolist()), structure)

    def restored(self) -> list[Any]:
        priors: list[Any] = jax.tree.unflatten(self.structure, [self.arrays[k] for k in self.places])
        return priors


class _Problem(NamedTuple):
    """A `Target` as arrays, in the order of `names`. `least` is a floor on each coordinate's prior curvature."""

    likelihood: Any
    names: tuple[str, ...]
    priors: _Priors
    start: list[Floats]
    bounds: list[Floats]
    precision: Floats
    least: Floats


@compiled
def _run(problem: _Problem, warmup: int, draws: int, keys: Array, careful: bool, steps: Array) -> Any:
    likelihood, names, _, start, bounds, precision, least = problem
    priors = problem.priors.restored()
    maps = [dist.biject_to(prior.support) for prior in priors]
    free = [to_support.inv(value) for to_support, value in zip(maps, start, strict=True)]
    centre, unravel = jax.flatten_util.ravel_pytree([jnp.nan_to_num(u, posinf=0.0, neginf=0.0) for u in free])

    def constrain(vector: jax.Array) -> tuple[list[Array], Array]:
        values, log_prior = [], jnp.zeros(())
        for prior, to_support, u, (low, high) in zip(priors, maps, unravel(vector), bounds, strict=True):
            values.append(value := to_support(u))
            log_prior += prior.log_prob(value).sum() + to_support.log_abs_det_jacobian(u, value).sum()
            log_prior += jnp.where(((value >= low) & (value <= high)).all(), 0.0, -jnp.inf)
        return values, log_prior

    def slopes(vector: Array) -> tuple[Array, Array]:
        gradient, values = jax.grad(lambda v: constrain(v)[::-1], has_aux=True)(vector)
        return jax.flatten_util.ravel_pytree(values)[0], gradient

    stretch, curvature = jax.jacfwd(slopes)(centre)
    curvature = jnp.diag(jnp.fmax(-jnp.diag(curvature), least))
    strengths, axes = jnp.linalg.eigh(stretch.T @ precision @ stretch + curvature)
    root = axes / jnp.sqrt(jnp.maximum(strengths, 1e-3))[None, :]

    def potential(z: Array) -> Any:
        values, log_prior = constrain(centre + root @ z)
        return -likelihood(dict(zip(names, values, strict=True))) - log_prior

    def chain(key: Array) -> Any:
        begin, advance = infer.hmc.hmc(potential, algo="NUTS")
        scatter, key = jax.random.split(key)
        state = begin(
            jax.random.uniform(scatter, centre.shape, minval=-1.0),
            warmup,
            step_size=0.5,
            adapt_mass_matrix=careful and centre.size <= _ADAPTED,
            dense_mass=careful and centre.size <= _ADAPTED,
            target_accept_prob=ACCEPT[careful],
            max_tree_depth=MAX_DEPTH,
            rng_key=key,
        )

        def record(state: Any) -> Any:
            values, log_prior = constrain(centre + root @ state.z)
            return values, {
                "lp": -state.potential_energy,
                "total_log_likelihood": -state.potential_energy - log_prior,
                "energy": state.energy,
                "diverging": state.diverging,
                "acceptance_rate": state.accept_prob,
                "n_steps": state.num_steps,
                "step_size": state.adapt_state.step_size,
            }

        def step(k: Array, carry: Any) -> Any:
            state = advance(carry[0])
            slot = jnp.maximum(k - warmup, 0)
            return state, jax.tree.map(lambda rows, row: rows.at[slot].set(row), carry[1], record(state))

        shapes = jax.eval_shape(record, state)
        rows = jax.tree.map(lambda row: jnp.zeros((draws, *row.shape), row.dtype), shapes)
        return jax.lax.fori_loop(0, steps, step, (state, rows))[1]

    return map_batch(chain, keys)


def choose_priors(target: Target, priors: Any) -> dict[str, Any]:
    """Check the user's priors, and complete them with the target's defaults."""
    priors = priors or {}
    if not isinstance(priors, dict) or set(priors) - set(target.priors):
        names = ", ".join(target.priors)
        raise InputError(f"priors must be a dictionary with keys among {names}, not {priors!r}.")
    for name, prior in priors.items():
        shape = np.shape(target.start[name])
        if not isinstance(prior, dist.Distribution) or prior.is_discrete or prior.shape() not in ((), shape):
            each = f" for one value or for all {shape[0]}" if shape else " for one value"
            raise InputError(f"The prior of {name} must be a continuous NumPyro distribution{each}.")
    return target.priors | priors


def _inside(name: str, value: Floats, prior: Any, bounds: tuple[float, float]) -> Floats:
    """Move a start that the prior or the bounds exclude to just within the nearest edge."""
    support = getattr(prior.support, "base_constraint", prior.support)
    low = np.maximum(getattr(support, "lower_bound", -np.inf), bounds[0])
    high = np.minimum(getattr(support, "upper_bound", np.inf), bounds[1])
    if (low >= high).any():
        raise InputError(f"The prior of {name} lies outside its bounds, {bounds[0]:g} to {bounds[1]:g}.")
    margin = np.minimum(0.01, (high - low) / 10)
    return np.where(value <= low, low + margin, np.where(value >= high, high - margin, value))


def sample(
    target: Target, priors: dict[str, Any], key: Array, chains: int, warmup: int, draws: int, careful: bool
) -> tuple[dict[str, Floats], dict[str, Array]]:
    """Draws and sampler statistics, each with the axes (chain, draw)."""
    names = tuple(target.start)
    bounds = {name: target.bounds.get(name, (-np.inf, np.inf)) for name in names}
    start = {name: _inside(name, target.start[name], priors[name], bounds[name]) for name in names}
    moved = np.concatenate([np.ravel(start[name] != target.start[name]) for name in names])
    # Without a Hessian, begin with short steps and let warm-up find the scale.
    precision = 100 * np.eye(len(moved)) if target.precision is None else target.precision
    # Against an edge, the likelihood's slope sets a width of about 1.
    least = np.where(moved, 1.0, 1e-3)
    ordered, ends = _Priors.of([priors[name] for name in names]), [np.array(bounds[name]) for name in names]
    problem = _Problem(target.likelihood, names, ordered, list(start.values()), ends, precision, least)
    keys, size = jax.random.split(key, chains), min(chains, batch_size(chains, 1))

    def run(job: tuple[slice, int]) -> Any:
        return _run(problem, warmup, draws, keys[job[0]], careful, np.asarray(job[1]))

    # An empty run compiles, and then all the chains can start together.
    jobs = [(slice(size), 0), *((part, warmup + draws) for part in slices(chains, size))]
    runs = concurrently(run, jobs, "Sampling chains")[1:]
    values, stats = jax.tree.map(lambda *parts: np.concatenate(parts), *runs)
    return dict(zip(names, values, strict=True)), stats
