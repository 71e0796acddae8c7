import numpy as np
import pytest

import phistar as ps

MODEL = ps.CosmicVariance()
MEASURED = ps.Fields([1.0, 2.0, 3.5], [0.2, 0.5, 0.3])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ps.Fields([1, 0, 2], 0.1), "row 2, the value is zero or negative.*--counts"),
        (lambda: ps.Fields([1, -1, -2], 0.1, rows=[4, 7, 9]), "rows 7, 9, the value"),
        (lambda: ps.Fields([1, 1, 2], [0.1, 0.1, 0], names="abc"), r"row 3 \(field 'c'\), the error is zero"),
        (lambda: ps.Fields.from_ln([1, np.nan, 2], 0.1), "row 2, the value is missing.*Fill it in"),
        (lambda: ps.Fields.from_ln([1, None, 2], 0.1), "row 2, the value is missing"),
        (lambda: ps.Fields([1, 1, 2], np.ma.array([1, 1, 1], mask=[1, 0, 0])), "row 1, the error is missing"),
        (lambda: ps.Fields.from_log10([1, -9999, 2], 0.1), "row 2.*placeholders"),
        (lambda: ps.Fields([1, 1, 1e-300], 1e300), "relative error"),
        (lambda: ps.Fields([[1, 1, 2], [1, 2, 0]], 0.1), "row 3 of catalogue 1"),
        (lambda: ps.Fields([1, 2], 0.1), "at least three fields"),
        (lambda: ps.Fields([], []), "at least three fields"),
        (lambda: ps.Fields(1.0, 0.1), "shape"),
        (lambda: ps.Fields([1, 2, 3], [0.1, 0.1]), "errors must be one number or match"),
        (lambda: ps.Fields([1, 2, 3], 0.1, names=["a"]), "names must list 3"),
        (lambda: ps.Fields(["a", "b", "c"], 0.1), "must hold numbers"),
        (lambda: ps.Fields.from_counts([1, 2.5, 3]), "row 2, the count is not a whole number"),
        (lambda: ps.Fields.from_counts([1, 2, -3]), "row 3, the count is negative"),
        (lambda: ps.Fields.from_counts([0, 0, 0]), "every count is zero"),
        (lambda: ps.Fields.from_counts([1, 2, 3], [1, 0, 1]), "row 2, the area is zero"),
        (lambda: ps.fit(MODEL, [1, 2, 3]), "Fields"),
    ],
)
def test_bad_input_names_the_row_and_the_remedy(make, words):
    with pytest.raises(ps.InputError, match=words):
        make()


def test_every_scale_gives_natural_logarithms():
    for fields in (
        ps.Fields.from_ln(MEASURED.x, MEASURED.sigma),
        ps.Fields.from_log10(np.log10([1.0, 2.0, 3.5]), np.array([0.2, 0.25, 0.3 / 3.5]) / np.log(10)),
    ):
        np.testing.assert_allclose([fields.x, fields.sigma], [MEASURED.x, MEASURED.sigma])
