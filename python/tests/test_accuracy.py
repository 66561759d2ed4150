"""Problems on which the distance from the optimum is easily understated."""

import warnings

import numpy as np
import pytest
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

import downslope


@pytest.mark.parametrize("seed", [5, 25])
def test_a_diagonal_does_not_overlook_the_intercept(seed):
    random = np.random.default_rng(seed)
    x = random.standard_normal((700, 1)) + 1e-3 * random.standard_normal((700, 800))
    y, weights = random.random(700) < expit(0.3 * x[:, 0]), random.exponential(size=700) ** 2
    x, weights = x.astype(np.float32), weights / weights.mean()

    def objective(dtype):
        fit = downslope.LogisticRegression(C=1 / 700).fit(x.astype(dtype), y, weights)
        losses = np.logaddexp(0, (1 - 2 * y) * (x @ fit.coef_[0] + fit.intercept_))
        return np.mean(weights * losses) + np.sum(fit.coef_**2) / 2

    assert objective(np.float32) <= objective(np.float64) * (1 + 1e-9)


@pytest.mark.parametrize("seed", [1, 2, 11])
def test_huber_with_next_to_no_curvature_arrives_or_says_that_it_has_not(seed):
    random = np.random.default_rng(seed)
    x = np.eye(600, dtype=np.float32)[np.minimum(random.zipf(1.5, 300), 600) - 1]
    x[:, 0], y = random.standard_normal(300), random.standard_t(2, 300)

    def objective(fit):
        errors = np.abs(x @ fit.coef_ + fit.intercept_ - y)
        return np.mean(errors.clip(max=0.01) * (errors - errors.clip(max=0.01) / 2)) + 1e-8 * np.sum(fit.coef_**2) / 2

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fits = [downslope.HuberRegression(alpha=1e-8, delta=0.01).fit(own, y) for own in (x, x.astype(np.float64))]
    claimed = [objective(fit) for fit in fits if fit.report_["converged"]]
    assert claimed
    assert max(claimed) <= min(map(objective, fits)) * (1 + 1e-9)
