"""The built-in models, by their names on the command line, in tables and in saved files."""

from typing import Any

from phistar.models.forms.built_in import DoublePowerLaw, DoubleSchechter, Saunders, Schechter
from phistar.models.forms.joint import Joint
from phistar.models.forms.spline import Spline
from phistar.models.forms.stepwise import Stepwise
from phistar.models.likelihood.cosmic_variance import CosmicVariance

_KINDS = (Schechter, DoubleSchechter, Saunders, DoublePowerLaw, Spline, Stepwise, Joint, CosmicVariance)
BUILT_IN: dict[str, Any] = {kind.class_name(): kind for kind in _KINDS}
# The models that share the conditional likelihood, and that a comparison fits by default.
COMPARED = {name: kind for name, kind in BUILT_IN.items() if getattr(kind, "conditional", False)}
