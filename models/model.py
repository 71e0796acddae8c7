"""What every model has in common."""

import abc
import re
from typing import Any

import equinox as eqx

from .arrays import Array, Params


class Model(eqx.Module):
    """A likelihood with named parameters."""

    @property
    def name(self) -> str:
        """The name in tables and JSON: the class's, in snake case."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(self).__name__).lower()

    @abc.abstractmethod
    def log_likelihood(self, params: Params, data: Any) -> Array:
        """ln L with every constant, as a pure JAX function of float64 parameters."""
