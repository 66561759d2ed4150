"""A warm start never fails where a cold fit works, and goes on from the last fit wherever the shapes allow."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import downslope


def frame(x, prefix):
    return pd.DataFrame(x).add_prefix(prefix)


CHANGES = {
    "frame to array": lambda x, y: ((frame(x, "a"), y), (x, y)),
    "array to frame": lambda x, y: ((x, y), (frame(x, "a"), y)),
    "other names": lambda x, y: ((frame(x, "a"), y), (frame(x, "b"), y)),
    "frame to sparse": lambda x, y: ((frame(x, "a"), y), (sparse.csr_array(x), y)),
    "fewer columns": lambda x, y: ((x, y), (x[:, :3], y)),
    "other labels": lambda x, y: ((x, y), (x, y + 5)),
    "two classes to three": lambda x, y: ((x, y.clip(max=2)), (x, y)),
    "three classes to two": lambda x, y: ((x, y), (x, y.clip(max=2))),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    ("name", "options"), [("LogisticRegression", {}), ("Lasso", {"alpha": 0.01}), ("PoissonRegressor", {})]
)
def test_a_refit_on_other_data_is_scikit_learns_cold_fit(data, change, name, options):
    first, second = CHANGES[change](data[0] - 2, 1 + np.digitize(data[1], np.quantile(data[1], [0.3, 0.6])))
    ours = getattr(downslope, name)(warm_start=True, **options).fit(*first).fit(*second)
    theirs = getattr(linear_model, name)(tol=1e-10, max_iter=10**5, **options).fit(*second)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-4, strict=True)


def test_a_refit_may_change_the_number_of_targets_or_the_link(data):
    x, y = data[0], np.exp(data[1] / 6)
    ridge = downslope.ElasticNet(0.1, l1_ratio=0, warm_start=True).fit(x, y)
    for targets in (np.column_stack([y, -y]), y):
        assert_allclose(ridge.fit(x, targets).coef_, clone(ridge).fit(x, targets).coef_, atol=1e-7)
    tweedie = downslope.TweedieRegressor(warm_start=True).fit(x, 1e6 * y).set_params(power=1.5)
    assert_array_equal(tweedie.fit(x, y).coef_, clone(tweedie).fit(x, y).coef_)


def test_descent_goes_on_across_new_names_and_for_each_target(data):
    x, y = data[0], np.column_stack([data[1], -data[1]])
    with pytest.warns(ConvergenceWarning):
        twice = downslope.Lasso(0.1, learning_rate=0.01, max_iter=5, warm_start=True).fit(frame(x, "a"), y).fit(x, y)
    with pytest.warns(ConvergenceWarning):
        once = downslope.Lasso(0.1, learning_rate=0.01, max_iter=10).fit(x, y)
    assert_allclose(twice.coef_, once.coef_, atol=1e-7)
