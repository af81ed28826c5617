import numpy as np
import pytest
from scipy import stats

from bayestpp.numerics.density_table import CDF, LOG_DENSITY, QUANTILE, look_up, tabulate

LAWS = [
    stats.gamma(0.3, scale=1e6),
    stats.lognorm(2, scale=1e-7),
    stats.halfcauchy(),
    stats.beta(0.5, 3),
    stats.uniform(1, 2),
    stats.truncnorm(-2e4, 4e4, 2, 1e-4),
]


@pytest.mark.parametrize("law", LAWS, ids=lambda law: law.dist.name)
def test_a_table_matches_its_law(law):
    low, high = (np.array([end], dtype=float) for end in law.support())
    tables, row = tabulate(lambda x: law.logpdf(x) + 3, low, high, np.array([0.5])), np.int64(0)
    shares = np.array([1e-4, 0.01, 0.3, 0.5, 0.9, 0.9999])
    values = law.ppf(shares)
    np.testing.assert_allclose(
        look_up(tables, LOG_DENSITY, row, values), law.logpdf(values), atol=1e-4
    )
    np.testing.assert_allclose(look_up(tables, CDF, row, values), shares, atol=2e-4)
    np.testing.assert_allclose(law.cdf(look_up(tables, QUANTILE, row, shares)), shares, atol=2e-4)
    assert look_up(tables, LOG_DENSITY, row, low[0] - 1) == -np.inf
