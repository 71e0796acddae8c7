import numpy as np
import pytest

import phistar as ps

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([-20, np.nan], -19), "position 1 .*abs_mag is missing"),
        ((np.ma.array([-20.0, -21], mask=[1, 0]), -19), "position 0 .*abs_mag is missing"),
        (([-20, -18], -19), "fainter than abs_faint"),
        (([-20, -22], -19, -21), "brighter than abs_bright"),
        (([-20, -20], -20, -20), "not brighter"),
        (([-20, -21], [-19, -19, -19]), "one number or 2"),
        (([-20, -21], -19, None, [1, 0]), "weight is not a positive"),
        (([-20, -9999], -19), "placeholders"),
        (([-20, -21], -19, None, [1, 1e-18]), "The weights run from"),
        (([], -19), "one value a galaxy"),
        ((["bright"], -19), "must hold numbers"),
    ],
)
def test_bad_samples_name_the_cause(arguments, message):
    with pytest.raises(ps.InputError, match=message):
        ps.Sample(*arguments)


def test_a_sample_does_not_follow_later_changes_to_its_input():
    mag = np.array([-20.0, -21.0])
    sample = ps.Sample(mag, -19)
    mag[0] = -25
    assert sample.abs_mag[0] == -20


def test_a_float32_galaxy_at_its_limit_is_kept():
    assert ps.Sample(np.float32([-20, -18.3]), -18.3).abs_mag[1] == -18.3
