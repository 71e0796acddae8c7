"""The mocks behind a goodness of fit, which are drawn as counts."""

import jax
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from reference import TRUTH, survey
from scipy import stats

import phistar as ps
from phistar.inference.uncertainty import goodness, mock_terms
from phistar.models.likelihood.summary import LEVELS
from phistar.models.mocks.cell_counts import Splits
from phistar.models.mocks.magnitudes import draw_grid, tabulate


def truth_for(sample):
    return tabulate(*ps.Schechter().pack(TRUTH), draw_grid(sample.low.mag, sample.high.faint))


@given(st.integers(0, 10**6), st.sampled_from([0.01, 0.7, np.inf]), st.sampled_from([0, 12]))
def test_every_galaxy_is_counted_once(seed, width, stray):
    random = np.random.default_rng(seed)
    mag = random.normal(-20, 1, 200) - stray * (np.arange(200) == 0)
    sample = ps.Sample(
        mag, mag + min(width, 1) * random.random(200), mag - width * random.uniform(0.1, 1, 200)
    )
    with jax.enable_x64(True):
        splits, cells = Splits.of(sample, jax.device_get(truth_for(sample)))
        counts = np.asarray(mock_terms._counts(splits, jax.random.key(seed), np.arange(1)))[0]
    assert counts.sum() == counts[: len(cells.expected)].sum() == 200
    assert counts.min() == 0 and cells.expected.sum() == pytest.approx(200)


@pytest.mark.validation
@pytest.mark.parametrize("windows", ["one", "cut", "scattered"])
def test_sums_over_a_mock_have_the_mean_and_variance_of_each_galaxys_own_draw(windows, x64):
    sample, mocks = survey(60_000, windows), 400
    terms = mock_terms.mock_terms(
        sample, truth_for(sample), LEVELS[0], (), jax.random.key(0), np.arange(mocks)
    )
    grid = np.linspace(-27, -15, 48001)
    density, (_, bright, faint, _) = np.exp(reference.schechter(grid, **TRUTH)), sample.galaxies()

    def in_windows(values):
        cumulative = np.r_[0, np.cumsum((values * density)[1:] + (values * density)[:-1])]
        return np.interp(faint, grid, cumulative) - np.interp(bright, grid, cumulative)

    for function in lambda mag: mag + 20, lambda mag: np.sin(2 * mag), lambda mag: 10 ** (-0.4 * (mag + 20)):
        first, second = (in_windows(function(grid) ** power) / in_windows(1.0) for power in (1, 2))
        sums = (terms.blocks.points.weight * function(terms.blocks.points.mag)[None]).sum((1, 2))
        standard = (sums - first.sum()) / np.sqrt((second - first**2).sum())
        assert abs(standard.mean()) < 3.3 / np.sqrt(mocks)
        assert abs(standard.std() - 1) < 3.3 / np.sqrt(2 * mocks)


@pytest.mark.validation
@pytest.mark.parametrize(("n", "windows"), [(40, "one"), (300, "cut"), (20_000, "two")])
def test_counts_and_galaxies_give_one_distribution_of_the_statistic(monkeypatch, n, windows):
    fit, gains = ps.fit(ps.Schechter(), survey(n, windows)), []
    monkeypatch.setattr(goodness, "_tail_probability", lambda _, mocks: gains.append(mocks))
    for narrow in 0.5, np.inf:  # the second draws and fits whole mocks
        monkeypatch.setattr(goodness, "_NARROW", narrow)
        ps.goodness_of_fit(fit, 300)
    assert stats.ks_2samp(*gains).pvalue > 0.01
    assert not np.allclose(*gains)
