"""The estimators behave as scikit-learn's do."""

import doctest
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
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


def test_check_input_is_accepted_and_is_no_metadata(data):
    expected = linear_model.Lasso(0.1, tol=1e-12, max_iter=10**5).fit(*data).coef_
    assert_allclose(downslope.Lasso(0.1).fit(*data, None, False).coef_, expected, atol=1e-8)
    assert_allclose(downslope.ElasticNet(0.1, l1_ratio=1).fit(*data, check_input=False).coef_, expected, atol=1e-8)
    assert set(downslope.ElasticNet().get_metadata_routing().fit.requests) == {"sample_weight", "offset"}


@pytest.mark.parametrize(("name", "targets"), [("Lasso", ()), ("ElasticNet", (1,)), ("Lasso", (2,)), ("LassoCV", ())])
def test_dual_gap_has_scikit_learns_shape_and_shows_convergence(data, name, targets):
    x, y = data[0], np.multiply.outer(data[1], np.ones(targets))
    ours, theirs = (getattr(module, name)().fit(x, y) for module in (downslope, linear_model))
    assert ours.dual_gap_.shape == theirs.dual_gap_.shape
    assert np.all((ours.dual_gap_ >= 0) & (ours.dual_gap_ <= 1e-13 * ours.report_["objective"]))
    with pytest.warns(ConvergenceWarning):
        assert np.all(ours.set_params(solver="gd", max_iter=1).fit(x, y).dual_gap_ == np.inf)


@pytest.mark.parametrize("targets", [(), (1,), (2,)])
def test_leave_one_out_results_keep_the_axes_of_y(data, targets):
    x, y = data[0], np.multiply.outer(data[1], np.ones(targets))
    ours, theirs = (module.RidgeCV(store_cv_results=True).fit(x, y) for module in (downslope, linear_model))
    assert_allclose(ours.cv_results_, theirs.cv_results_, atol=1e-9, strict=True)
    assert type(ours.intercept_) is type(theirs.intercept_)


def test_sparse_coefficients_predict_and_save(data, tmp_path):
    x, y = data[0], data[1] > 0
    model = downslope.LogisticRegression(l1_ratio=1, C=0.05).fit(x, y)
    coefficients, expected = model.coef_, model.predict_proba(x)
    assert sparse.issparse(model.sparsify().coef_)
    model.save(tmp_path / "model.json")
    for found in (model, downslope.load(tmp_path / "model.json")):
        assert_array_equal(found.predict_proba(x), expected)
    assert_array_equal(model.densify().coef_, coefficients, strict=True)


def test_n_iter_is_zero_if_no_step_was_allowed_or_needed(data):
    with pytest.warns(ConvergenceWarning):
        assert downslope.LogisticRegression(max_iter=0).fit(data[0], data[1] > 0).n_iter_ == 0
    assert downslope.Lasso(0.1, warm_start=True).fit(*data).fit(*data).n_iter_ == 0
    assert Ridge(solver="svd").fit(*data).solver_ == "auto"


@pytest.mark.parametrize(
    ("options", "ignored"), [({"penalty": None, "C": 4}, "C"), ({"penalty": "l2", "l1_ratio": 1}, "l1_ratio")]
)
def test_a_parameter_that_penalty_overrides_is_a_warning(data, options, ignored):
    with pytest.warns(UserWarning, match=f"will ignore the {ignored}"):
        downslope.LogisticRegression(**options).fit(data[0], np.arange(300) % 2)
