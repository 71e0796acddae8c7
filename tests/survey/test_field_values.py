import numpy as np
import pytest
from astropy import units as u
from astropy.table import QTable

from phistar import InputError, read_fields


def written(tmp_path, content):
    path = tmp_path / "table.dat"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


FIELDS = "field,n,err,area\nA,10,1,2\nB,20,4,2\nC,40,2,1\n"
VALUES = {"value": "n", "error": "err"}


def test_field_tables(tmp_path):
    path = written(tmp_path, FIELDS + "Total,70,7,5\n")
    fields = read_fields(path, **VALUES, name="Field")
    assert fields.x == pytest.approx(np.log([10, 20, 40]))
    assert fields.sigma == pytest.approx([0.1, 0.2, 0.05])
    assert fields.names == ("A", "B", "C")
    assert read_fields(path, **VALUES, scale="log10").sigma == pytest.approx(np.log(10) * np.array([1, 4, 2]))
    counted = read_fields(written(tmp_path, FIELDS.replace("20", "0")), counts="n", area="area")
    assert (counted.counts.tolist(), counted.areas.tolist()) == ([10, 0, 40], [2, 2, 1])
    mixed = QTable({"n": [1.0, 2, 4] * u.Jy, "err": [100.0, 100, 100] * u.mJy})
    assert read_fields(mixed, **VALUES).sigma == pytest.approx([0.1, 0.05, 0.025])


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ("20", "", VALUES, "row 2, the value is missing.*Fill"),
        ("20", "0", VALUES, "row 2, the value is zero or negative.*--counts"),
        ("20,4", "20,-4", VALUES, "row 2, the error is zero or negative"),
        ("20,4", "20,9999", VALUES, "row 2, column 'err' has 9999.*placeholder"),
        ("10", "-99", {"value": "n", "error": "err"}, "row 1"),
        ("20", "2.5", {"counts": "n"}, "row 2, the count is not a whole number"),
        ("C,40,2,1\n", "", VALUES, "at least three"),
        ("", "", {"value": "n"}, "needs --error"),
        ("", "", {"value": "n", "error": "N"}, "same column"),
        ("", "", {"counts": "n", "error": "err"}, "goes with --value"),
        ("", "", VALUES | {"area": "area"}, "goes with --counts"),
        ("", "", VALUES | {"scale": "log"}, "--scale must be"),
    ],
)
def test_bad_field_tables(tmp_path, old, new, options, message):
    with pytest.raises(InputError, match=message):
        read_fields(written(tmp_path, FIELDS.replace(old, new)), **options)
