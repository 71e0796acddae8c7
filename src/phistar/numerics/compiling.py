"""`jax.jit` as this package's own kernels use it."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any, TypeVar, cast

import equinox as eqx
import jax

F = TypeVar("F", bound=Callable[..., Any])

# The kernels are many small operations, for which XLA's defaults on a CPU are slow. The first option halves
# their run time and the second their compilation. Neither changes what is computed.
_OPTIONS: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": "", "xla_cpu_use_fusion_emitters": False}


@cache
def _options() -> dict[str, Any]:
    """Return those of the compiler options that this version of XLA accepts."""
    nothing, known = jax.jit(lambda: None).lower(), {}
    for name, value in _OPTIONS.items():
        with suppress(jax.errors.JaxRuntimeError):
            nothing.compile({name: value})
            known[name] = value
    return known


def compiled(function: F, in_place: bool = False) -> F:
    """Compile a function of pytrees. Arrays are traced; any other leaf is static, so a new value recompiles.

    The result cannot be called inside another `jit`. The plain function is its `__wrapped__`. With `in_place`,
    the first argument is an array that the call uses up, so that the result can take its memory.
    """

    @wraps(function)
    def joined(structure: Any, static: tuple[Any, ...], first: Any, *rest: Any) -> Any:
        pairs = zip(static, (first, *rest), strict=True)
        leaves = [fixed if array is None else array for fixed, array in pairs]
        return function(*jax.tree.unflatten(structure, leaves))

    del joined.__wrapped__  # jit must see the signature above

    @cache
    def jitted() -> Any:
        donated = [2] if in_place else []
        return jax.jit(joined, static_argnums=(0, 1), donate_argnums=donated, compiler_options=_options())

    @wraps(function)
    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        arrays = [leaf if eqx.is_array(leaf) else None for leaf in leaves]
        static = tuple(leaf if array is None else None for leaf, array in zip(leaves, arrays, strict=True))
        return jitted()(structure, static, *arrays)

    return cast(F, call)
