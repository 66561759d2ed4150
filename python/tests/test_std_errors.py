"""Standard errors, intervals and p-values are those of statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import downslope

LOG = sm.families.links.Log()
MODELS = {
    "squared": (downslope.LinearRegression(), sm.families.Gaussian()),
    "logistic": (downslope.LogisticRegression(C=np.inf), sm.families.Binomial()),
    "poisson": (downslope.PoissonRegressor(alpha=0), sm.families.Poisson()),
    "gamma": (downslope.GammaRegressor(alpha=0), sm.families.Gamma(LOG)),
    "tweedie": (downslope.TweedieRegressor(alpha=0, power=1.5), sm.families.Tweedie(LOG, var_power=1.5)),
}


@pytest.mark.parametrize("loss", MODELS)
@pytest.mark.parametrize("kind", ["classical", "robust"])
@pytest.mark.parametrize("weighted", [False, True])
def test_one_output(data, loss, kind, weighted):
    (x, signal), (model, family), random = data, MODELS[loss], np.random.default_rng(3)
    mean, offset = np.exp(signal / 8), random.uniform(-0.2, 0.2, 300)
    y = {"logistic": random.random(300) < mean / (1 + mean), "poisson": random.poisson(mean)}.get(
        loss, random.gamma(2, mean / 2)
    ).astype(float)
    counts = np.arange(300) % 3 if weighted else np.ones(300, int)
    model.set_params(std_errors=kind).fit(x, y, counts, offset=offset)

    rows, is_t = np.repeat(np.arange(300), counts), kind == "classical" and loss in ("squared", "gamma", "tweedie")
    peer = sm.GLM(y[rows], sm.add_constant(x[rows]), family, offset=offset[rows])
    theirs = peer.fit(tol=1e-13, cov_type="HC0" if kind == "robust" else "nonrobust", use_t=is_t)
    assert_allclose(np.append(model.intercept_std_error_, model.std_errors_), theirs.bse, rtol=1e-6)
    assert_allclose(model.p_values_.ravel(), theirs.pvalues[1:], rtol=1e-4)
    assert_allclose(model.intervals_.reshape(-1, 2), theirs.conf_int()[1:], atol=1e-6)
    assert_allclose(model.report_["inference"]["deviance"], theirs.deviance)
    if loss != "tweedie":
        assert_allclose(model.report_["inference"]["aic"], theirs.aic)


def test_classes(data):
    x, y = data[0], np.digitize(data[1] + 3 * np.random.default_rng(3).standard_normal(300), [-2, 2])
    model = downslope.LogisticRegression(C=np.inf, std_errors=True).fit(x, y)
    theirs = sm.MNLogit(y, sm.add_constant(x)).fit(disp=0)
    # Theirs are differences from the first class, and ours from the mean of all.
    centring = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(7))
    expected = np.sqrt(np.diag(centring @ theirs.cov_params() @ centring.T)).reshape(3, 7)
    assert_allclose(np.column_stack([model.intercept_std_error_, model.std_errors_]), expected, rtol=1e-6)


def test_what_cannot_be_estimated_is_named(data):
    x = np.column_stack([data[0], data[0][:, 0] + data[0][:, 1]])
    model = downslope.LinearRegression(std_errors=True).fit(x, data[1])
    assert np.isnan(model.std_errors_).tolist() == [True, True, False, False, False, False, True]
    assert_allclose(model.std_errors_[2:6], sm.OLS(data[1], sm.add_constant(data[0])).fit().bse[3:])
    assert '"c1", "c2", "c7"' in model.report_["notices"][-1]
