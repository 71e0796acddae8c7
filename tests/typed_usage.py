"""A user's program, for mypy rather than pytest. An ignore comment that is not needed is an error in strict mode."""

from typing import assert_type

import phistar as ps

sample = ps.read_catalog("survey.fits", z="z", z_range=(0.02, 0.2), mag="r", mag_limit=17.6, area=364)
assert_type(sample, ps.Sample)
fit = ps.fit(ps.Schechter(), sample)
assert_type(fit.log_likelihood, float)
if fit.density:
    assert_type(fit.density["number"], float)
    fit.density["numbr"]  # type: ignore[typeddict-item]
assert_type(ps.fit(ps.Stepwise(), sample).bins, int)
assert_type(ps.fit(ps.CosmicVariance(), ps.Fields([1, 2, 3], 0.1)).upper_limit, float)
assert_type(ps.compare(sample).best, str | None)
assert_type(ps.goodness_of_fit(fit)["p_value"], float)

ps.Shechter()  # type: ignore[attr-defined]
ps.read_catalog("survey.fits", z="z", mag="r", mag_limt=17.6)  # type: ignore[call-arg]
print(fit.log_likelihod)  # type: ignore[attr-defined]
