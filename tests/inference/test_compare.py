import numpy as np
import pytest
from reference import survey

import phistar as ps


def test_the_comparison_ranks_by_aic_and_gives_the_papers_numbers():
    comparison = ps.compare(survey(3000, "two", 1))
    table, (sty, eep) = (
        comparison.table.dropna(),
        (comparison.fits[name] for name in ("schechter", "stepwise")),
    )
    assert comparison.best == table["aic"].idxmin() == table.index[0]
    np.testing.assert_allclose(
        table["weight"], np.exp(-table["delta_aic"] / 2) / np.exp(-table["delta_aic"] / 2).sum()
    )
    assert comparison.paper["delta_aic"] == pytest.approx(
        -2 * (sty.log_likelihood - eep.log_likelihood + eep.bins - 2)
    )
    close = comparison.verdict.split(";")[0].replace(",", " ").replace(".", " ").split()
    assert [name in close for name in table.index] == (table["delta_aic"] <= 2).tolist()


def test_a_second_catalogue_compiles_nothing(compilations):
    ps.compare(survey(5000, "two", 1))
    compilations.clear()
    ps.compare(survey(5700, "two", 2))
    assert compilations == []
