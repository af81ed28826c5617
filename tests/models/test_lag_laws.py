import numpy as np
import oracle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import kl_divergence

import bayestpp as bt
from bayestpp.models.lag_laws import FAMILY_LAWS, GridLags, population_law

FAMILIES = pytest.mark.parametrize("family", FAMILY_LAWS)


def law_of(family, lag, sd, top=4.0):
    return population_law(family, np.float64(lag), np.float64(sd), top)


@FAMILIES
@given(lag=st.floats(0.3, 3.9), sd=st.floats(0.1, 6))
def test_a_law_is_its_family_cut_to_the_bounds(family, lag, sd):
    law, whole = law_of(family, lag, sd), oracle.untruncated_law(family, lag, sd)
    mass, shares = whole.cdf(4) - whole.cdf(0), torch.tensor([0.01, 0.4, 0.97]).double()
    points = law.icdf(shares)
    np.testing.assert_allclose((whole.cdf(points) - whole.cdf(0)) / mass, shares)
    np.testing.assert_allclose(law.cdf(points), shares)
    np.testing.assert_allclose(law.log_prob(points), whole.logpdf(points) - np.log(mass), atol=1e-9)
    many = law.icdf((torch.arange(20_000).double() + 0.5) / 20_000)
    assert [law.mean.item(), law.stddev.item()] == pytest.approx(
        [many.mean().item(), many.std().item()], rel=2e-3
    )


@FAMILIES
def test_the_closed_form_kl_equals_quadrature(family):
    guide, prior = law_of(family, 0.6, 0.5), law_of(family, 2.5, 2.0)

    def integrand(x):
        own, other = (
            law.log_prob(torch.tensor(x, dtype=torch.float64)).item() for law in (guide, prior)
        )
        return np.exp(own) * (own - other)

    assert kl_divergence(guide, prior).item() == pytest.approx(oracle.quadrature(integrand, 0, 4))


def test_a_grid_law_is_flat_in_each_cell():
    law = GridLags(torch.tensor([0.0, 1.0, 3.0]).double(), torch.tensor([[0.25, 0.75]]).log())
    points = torch.tensor([[0.5], [2.0]]).double()
    np.testing.assert_allclose(law.log_prob(points).exp(), [[0.25], [0.375]])
    np.testing.assert_allclose(law.cdf(points), [[0.125], [0.625]])
    np.testing.assert_allclose(law.icdf(law.cdf(points)), points)
    assert [law.mean.item(), law.variance.item()] == pytest.approx(
        [1.625, 0.25 / 3 + 0.75 * 13 / 3 - 1.625**2]
    )


@FAMILIES
def test_simulated_lags_have_the_stated_moments_after_truncation(family):
    parameters = {"baseline": 1, "branching": 0.5, "decay": 1, "lag": 1.2, "lag_sd": 0.8}
    lags = (
        bt.DelayedHawkes(4, lags="sequence", lag_family=family)
        .draw_lags(parameters, 40_000, 0)
        .ravel()
    )
    assert 0 <= lags.min() < lags.max() <= 4
    oracle.assert_agrees(lags[:, None], 1.2)
    if family != "exponential":
        oracle.assert_agrees((lags[:, None] - 1.2) ** 2, 0.8**2)


def test_impossible_moments_are_refused():
    parameters = {"baseline": 1, "branching": 0.5, "decay": 1, "lag": 3}
    with pytest.raises(ValueError, match=r"No exponential law.*Raise max_lag"):
        bt.DelayedHawkes(4, lags="sequence", lag_family="exponential").simulate(parameters, end=1)
