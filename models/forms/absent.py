"""What stands for a user's own form in a loaded fit."""

from typing import Any

import equinox as eqx

from phistar.errors import InputError
from phistar.models.forms.parameters import Magnitude
from phistar.models.forms.parametric import Form
from phistar.numerics.arrays import Params


class AbsentForm(Form):
    """A file holds a form's name and numbers but never its code, so this one cannot be evaluated."""

    label: str = eqx.field(static=True)
    parameters, has_code = {"unknown": Magnitude()}, False

    @property
    def name(self) -> str:
        return self.label

    def pack(self, params: Params, mag: Any = None) -> Any:
        raise InputError(
            f"The form {self.label!r} is not phistar's, and a saved result does not hold its code. To draw it, "
            "put it back with dataclasses.replace(fit, model=YourForm())."
        )

    log_phi = pack
