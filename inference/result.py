"""The result of maximising any model's likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from phistar.models.model import Model
from phistar.numerics.arrays import Array
from phistar.presentable import Result

STATUSES = {
    "converged": "a maximum was found",
    "boundary": "a parameter ran to its bound",
    "singular": "the data do not constrain some combination of the parameters",
    "not_converged": "the search did not reach a maximum",
    "inaccurate": "the likelihood could not be evaluated accurately",
    "failed": "the model could not be fitted",
}


@dataclass(frozen=True, repr=False)
class Fit(Result):
    """A maximum-likelihood fit, in NumPy arrays and Python numbers. A batch adds a leading axis to each.

    Attributes:
        model: The model, with any grid resolved.
        status: A key of `STATUSES`.
        params: The parameters at the maximum.
        errors: Their standard errors; NaN where there is none.
        covariance: Of the likelihood's own parameters, in the order of `params`.
        log_likelihood: ln L at the maximum.
        n_params: The number of free parameters.
        aic: 2 n_params - 2 ln L; with unequal weights, tr(J^-1 V) stands for n_params.
        bic: n_params ln N - 2 ln L; NaN with unequal weights.
        n_data: The number of galaxies or fields.
        device: Where the fit ran.
        notes: What the user should know, in whole sentences.
        details: Results particular to the model, which are also attributes. They hold only numbers,
            strings, arrays, and lists and dictionaries of those, so that they can be saved.
        data: What was fitted. It is not saved.
    """

    model: Model
    status: Any
    params: dict[str, Any]
    errors: dict[str, Any]
    covariance: Array
    log_likelihood: Any
    n_params: int
    aic: Any
    bic: Any
    n_data: int
    device: str
    notes: tuple[str, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
    data: Any = None

    def extended(self, notes: Sequence[str] = (), **details: Any) -> "Fit":
        """A copy with more notes and details."""
        return replace(self, notes=(*self.notes, *notes), details=self.details | details)

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["details"][name]
        except KeyError:
            raise AttributeError(f"This fit has no {name!r}.") from None
