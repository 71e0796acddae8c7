import jax
import jax.numpy as jnp
import pytest

from phistar.numerics.minimiser import minimise, newton


def test_a_search_does_not_linger_on_a_kink(x64):
    visits = []

    def evaluate(x):
        jax.debug.callback(visits.append, x)
        return 6e4 + jnp.abs(x[0]) + x @ x, jnp.array([jnp.sign(x[0]), 0]) + 2 * x, 2 * jnp.eye(2)

    best = minimise(evaluate, jnp.array([0.3, 0.2]), newton(), tolerance=1e-10)
    jax.effects_barrier()
    assert best.loss == pytest.approx(6e4, abs=1e-6)
    assert len(visits) < 60
