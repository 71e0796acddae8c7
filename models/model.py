"""What every model has in common."""

import abc
import re
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import equinox as eqx

from phistar.numerics.arrays import Array, Params


class Model(eqx.Module):
    """A likelihood with named parameters."""

    if not TYPE_CHECKING:
        # Equinox would build a pytree whenever a method is looked up, which takes a seventh of a small fit's time.
        __getattribute__ = object.__getattribute__

    @classmethod
    def class_name(cls) -> str:
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()

    @property
    def name(self) -> str:
        """The name in tables and JSON: the class's, in snake case."""
        return self.class_name()

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords that make this model again when a saved result is loaded."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def has_own_likelihood(self) -> bool:
        """Whether a user's subclass has replaced `log_likelihood`."""
        return not type(self).log_likelihood.__module__.startswith("phistar.")

    def __hash__(self) -> int:
        """A model can be a static argument of `jax.jit`, although arrays such as bin edges have no hash."""
        return hash(type(self))

    @abc.abstractmethod
    def log_likelihood(self, params: Params, data: Any) -> Array:
        """Return ln L with every constant, as a pure JAX function of float64 parameters."""
