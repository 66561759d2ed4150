"""The estimators behave as scikit-learn's do."""

import doctest
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import downslope
from downslope import LinearRegression, Ridge, _amounts, _lasso, _least_squares, _logistic

ESTIMATORS = [getattr(downslope, name)() for name in downslope.__all__ if hasattr(getattr(downslope, name), "fit")]


@parametrize_with_checks(ESTIMATORS)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_feature_names(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LinearRegression", {}),
        ("LinearRegression", {"positive": True}),
        ("Ridge", {"alpha": 30.0}),
        ("Ridge", {"alpha": 5, "solver": "svd", "tol": 0.1}),
    ],
)
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("targets", [(), (1,), (3,)])
def test_results_are_scikit_learns(data, name, options, fit_intercept, weighted, targets):
    x, y = data
    y = np.multiply.outer(y, np.arange(1, np.prod(targets) + 1).reshape(targets))
    weights = np.arange(300) % 4 * 2.5 if weighted else None
    ours, theirs = (
        getattr(module, name)(fit_intercept=fit_intercept, **options).fit(x, y, weights)
        for module in (downslope, linear_model)
    )
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-10, strict=True)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-9, strict=True)
    assert_allclose(ours.predict(x), theirs.predict(x), atol=1e-9, strict=True)


def test_positive_ridge_is_exact(data):
    # scikit-learn's own is iterative and can stop far short, so SciPy solves it, with the penalty as rows.
    x, y = data
    expected, _ = nnls(np.vstack([x - x.mean(axis=0), 5 * np.eye(6)]), np.append(y - y.mean(), np.zeros(6)))
    assert_allclose(Ridge(25, positive=True).fit(x, y).coef_, expected, atol=1e-12)


def test_a_penalty_for_each_target(data):
    x, y = data[0], np.column_stack([data[1], -data[1]])
    ours = Ridge([1, 1000]).fit(x, y)
    assert_allclose(ours.coef_, linear_model.Ridge(np.array([1, 1000])).fit(x, y).coef_)
    assert list(ours.report_["intercept"]) == ["0", "1"]


def test_grid_search_in_worker_processes(data):
    def search(ridge):
        grid = {"ridge__alpha": [0.1, 10, 1000]}
        return GridSearchCV(make_pipeline(StandardScaler(), ridge), grid, n_jobs=2).fit(*data)

    assert_allclose(*(search(ridge).cv_results_["mean_test_score"] for ridge in (Ridge(), linear_model.Ridge())))


def test_pickle_and_clone(data):
    model = Ridge(2.0, device="cpu").fit(*data)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(data[0]), model.predict(data[0]))
    with pytest.raises(NotFittedError):
        clone(model).predict(data[0])


@pytest.mark.parametrize("device", ["cpu", "gpu", "reference"])
def test_gradient_descent_on_each_device(data, device, request):
    if device == "gpu":
        request.getfixturevalue("gpu")
    x, y = data
    with pytest.warns(ConvergenceWarning, match="limit of 1 iteration"):
        model = LinearRegression(learning_rate=0.01, max_iter=1, device=device).fit(x, y)
    assert_allclose(model.coef_, 0.01 * x.T @ y / len(y), rtol=1e-5)
    assert (model.n_iter_, len(model.loss_curve_), model.report_["device"]["kind"]) == (1, 2, device)
    assert_allclose(model.loss_curve_[0], np.mean(y**2) / 2, rtol=1e-5)
    converged = LinearRegression(solver="gd", device=device).fit(x, y)
    assert_allclose(converged.coef_, LinearRegression().fit(x, y).coef_, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"alpha": -1}, ValueError, "alpha"),
        ({"alpha": [1, 2]}, ValueError, "alpha has 2 values"),
        ({"solver": "newton"}, ValueError, "solver"),
        ({"device": "tpu"}, ValueError, "device"),
        ({"device": "gpu:99"}, downslope.GpuError, "gpu|GPU"),
        ({"max_iter": 1.5}, TypeError, "max_iter"),
        ({"learning_rate": -1}, ValueError, "learning_rate"),
        ({"learning_rate": 10}, downslope.DivergenceError, "works"),
    ],
)
def test_bad_parameters_are_named(data, options, error, message):
    with pytest.raises(error, match=message):
        Ridge(**options).fit(*data)


def test_verbose_shows_progress(data, capsys):
    LinearRegression(verbose=1).fit(*data)
    assert "iteration 0: J = " in capsys.readouterr().err


@pytest.mark.parametrize("module", [downslope, _amounts, _lasso, _least_squares, _logistic])
def test_docstrings(module):
    failed, attempted = doctest.testmod(module)
    assert failed == 0 < attempted
