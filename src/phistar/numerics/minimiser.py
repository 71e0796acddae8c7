"""One minimiser for every model: an optax transformation proposes steps inside a trust region."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from phistar.numerics.arrays import Array

_STALLED = 1e-7  # after a step that failed, the least promise that is worth another


class Point(NamedTuple):
    """A position with the loss and its derivatives, traced or on the host. L-BFGS has None for `hessian`."""

    x: Any
    loss: Any
    gradient: Any
    hessian: Any

    def row(self, index: Any) -> "Point":
        """Select from points that are stacked along a leading axis."""
        return Point(*(leaf[index] for leaf in self))

    @staticmethod
    def joined(stacks: Sequence["Point"]) -> "Point":
        return Point(*map(np.concatenate, zip(*stacks, strict=True)))


def newton() -> optax.GradientTransformationExtraArgs:
    """Propose Newton's step, made to go downhill along every eigenvector and no farther than `radius`."""

    def update(gradient: Array, state: Any, params: Any = None, *, hessian: Array, radius: Array) -> Any:
        curvature, axes = jnp.linalg.eigh(hessian)
        along = -(gradient @ axes) / jnp.maximum(jnp.abs(curvature), 1e-12)
        return axes @ jnp.clip(along, -radius, radius), state

    return optax.GradientTransformationExtraArgs(optax.init_empty_state, update)


def lbfgs(memory: int) -> optax.GradientTransformationExtraArgs:
    """Propose the L-BFGS step, shortened to `radius`. The coordinates should have a curvature near 1."""
    direction = optax.scale_by_lbfgs(memory, scale_init_precond=False)

    def update(gradient: Array, state: Any, params: Array, *, hessian: None, radius: Array) -> Any:
        step, state = direction.update(gradient, state, params)
        return -step * jnp.minimum(1.0, radius / jnp.abs(step).max()), state

    return optax.GradientTransformationExtraArgs(direction.init, update)


def with_jacobian(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    """Return the value and Jacobian of a function of a short vector, from one trace."""
    jacobian, value = jax.jacfwd(lambda x: (function(x),) * 2, has_aux=True)(x)
    return value, jacobian


def derivatives(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array, Array]:
    """Return the value, gradient and Hessian of a scalar function of a vector, from one trace."""

    def slope(x: Array) -> tuple[Array, tuple[Array, Array]]:
        value, gradient = jax.value_and_grad(function)(x)
        return gradient, (value, gradient)

    hessian, (value, gradient) = jax.jacfwd(slope, has_aux=True)(x)
    return value, gradient, hessian


def minimise(
    evaluate: Callable[[jax.Array], tuple[Array, Array, Array | None]],
    start: Array,
    solver: optax.GradientTransformationExtraArgs,
    *,
    bounds: tuple[Array | float, Array | float] = (-jnp.inf, jnp.inf),
    radius: float = 1.0,
    tolerance: Array | float = 1e-12,
    max_steps: Array | int = 300,
    second_order: bool = True,
) -> Point:
    """Descend from `start` until a step promises less than `tolerance`.

    `evaluate` returns the loss, its gradient and its Hessian (None unless `second_order`). It is traced
    once, which keeps compilation short. Equal bounds hold a coordinate fixed. The caller judges
    convergence from the gradient; the loss is infinite if it was not finite at the start.
    """
    low, high = bounds
    start = jnp.clip(start, low, high)

    def advance(carry: Any) -> Any:
        best, state, step, proposed, reach, _, count = carry
        x = jnp.clip(optax.apply_updates(best.x, step), low, high)
        trial = Point(x, *evaluate(x))
        finite = jnp.isfinite(sum(leaf.sum() for leaf in jax.tree.leaves(trial)))
        better = finite & (trial.loss <= best.loss + 1e-14 * jnp.abs(best.loss))
        best, state = optax.tree.where(better, (trial, proposed), (best, state))
        length = jnp.abs(step).max()
        reach = jnp.where(better, jnp.maximum(reach, 2 * length), length / 4)

        free = ~(((best.x <= low) & (best.gradient >= 0)) | ((best.x >= high) & (best.gradient <= 0)))
        gradient = jnp.where(free, best.gradient, 0.0)
        hessian = jnp.where(free[:, None] & free[None, :], best.hessian, unit) if second_order else None
        step, proposed = solver.update(gradient, state, best.x, hessian=hessian, radius=reach)
        step = jnp.where(free, step, 0.0)
        promise = -gradient @ step
        if second_order:  # on a kink, ever shorter steps would cross and recross it
            promise = jnp.where(better | (promise > _STALLED), promise, 0.0)
        return best, state, step, proposed, reach, promise, count + 1

    def unfinished(carry: Any) -> Any:
        *_, promise, count = carry
        return (promise > tolerance) & (count < max_steps)

    zero = jnp.zeros_like(start)
    unit: Any = jnp.eye(start.size) if second_order else None
    infinite, state = jnp.asarray(jnp.inf, float), solver.init(start)
    carry = (Point(start, infinite, zero, unit), state, zero, state, jnp.asarray(radius, float), infinite, 0)
    best: Point = jax.lax.while_loop(unfinished, advance, carry)[0]
    return best
