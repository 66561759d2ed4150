"""Every loss, penalty and search gives what scikit-learn's converges to."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit

import downslope

STRICT = {"tol": 1e-13, "max_iter": 100_000}


def both(name, options, strict, x, y, weights=None):
    with warnings.catch_warnings(action="ignore"):
        theirs = getattr(linear_model, name)(**options | strict).fit(x, y, sample_weight=weights)
    return getattr(downslope, name)(**options).fit(x, y, weights), theirs


def assert_same(ours, theirs, *names, atol=1e-7):
    for name in names:
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=atol, rtol=1e-6, err_msg=name)
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name)), name


@pytest.fixture(params=[False, True], ids=["plain", "weighted"])
def weights(request):
    return 0.5 + np.arange(300) % 4 if request.param else None


def labels(y, classes):
    noisy = y + 2 * np.random.default_rng(1).standard_normal(len(y))
    return np.array(["b", "a", "d", "c"])[np.searchsorted(np.quantile(noisy, [0.3, 0.6, 0.8][: classes - 1]), noisy)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Lasso", {"alpha": 0.3}),
        ("Lasso", {"alpha": 0.01, "positive": True}),
        ("ElasticNet", {"alpha": 0.5, "l1_ratio": 0.7, "fit_intercept": False}),
    ],
)
@pytest.mark.parametrize("targets", [(), (1,), (2,)])
def test_lasso(data, weights, name, options, targets):
    x, y = data
    ours, theirs = both(
        name, options, STRICT, x, np.multiply.outer(y, np.ones(targets).cumsum().reshape(targets)), weights
    )
    assert_same(ours, theirs, "coef_", "intercept_")
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    assert (ours.coef_ == 0).any()
    assert_allclose(ours.predict(x), theirs.predict(x), atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("PoissonRegressor", {}),
        ("PoissonRegressor", {"alpha": 0, "fit_intercept": False}),
        ("GammaRegressor", {"alpha": 0.01}),
        ("TweedieRegressor", {}),
        ("TweedieRegressor", {"link": "log"}),
        ("TweedieRegressor", {"power": 1.5, "alpha": 0.1}),
        ("TweedieRegressor", {"power": 3, "alpha": 0.1}),
    ],
)
def test_amounts(data, weights, name, options):
    x, y = data[0], np.exp(data[1] / 6)
    ours, theirs = both(name, options, STRICT | {"solver": "newton-cholesky"}, x, y, weights)
    assert_same(ours, theirs, "coef_", "intercept_")
    assert_allclose(ours.predict(x), theirs.predict(x), rtol=1e-6, strict=True)
    assert_allclose(ours.score(x, y, weights), theirs.score(x, y, weights))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": np.inf},
        {"penalty": None, "fit_intercept": False},
        {"C": 0.05, "class_weight": "balanced"},
        {"class_weight": {"a": 3}},
        {"C": 0.05, "penalty": "l1"},
        {"C": 0.05, "l1_ratio": 0.5},
    ],
    ids=str,
)
@pytest.mark.parametrize("classes", [2, 3])
def test_logistic(data, weights, options, classes):
    x, y = data[0] - 2, labels(data[1], classes)
    solver = "saga" if "l1" in str(options) else "newton-cg"
    ours, theirs = both("LogisticRegression", options, STRICT | {"solver": solver}, x, y, weights)
    theirs.intercept_ -= theirs.intercept_.mean() * (classes > 2)
    assert_same(ours, theirs, "coef_", "intercept_", atol=1e-6)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    assert_array_equal(ours.predict(x), theirs.predict(x), strict=True)
    assert_allclose(ours.predict_proba(x), theirs.predict_proba(x), atol=1e-6, strict=True)
    assert_allclose(ours.decision_function(x), theirs.decision_function(x), atol=1e-5, strict=True)


@pytest.mark.parametrize("values", [[False, True], [-1, 1], [10.0, 50.0, 20.0], [-7, 2**60, 2**60 + 1]], ids=str)
def test_labels_keep_their_type_and_are_sorted(data, values, tmp_path):
    y = np.resize(values, 300)
    model = downslope.LogisticRegression().fit(data[0], y)
    assert_array_equal(model.classes_, np.unique(y), strict=True)
    model.save(tmp_path / "model.json")
    assert_array_equal(downslope.load(tmp_path / "model.json").predict(data[0]), model.predict(data[0]), strict=True)
    assert_allclose(
        model.predict_proba(data[0]),
        linear_model.LogisticRegression(tol=1e-8).fit(data[0], y).predict_proba(data[0]),
        atol=1e-4,
    )


@pytest.mark.parametrize(
    "options",
    [
        {"store_cv_results": True},
        {"fit_intercept": False, "alpha_per_target": True},
        {"scoring": "neg_mean_absolute_error", "store_cv_results": True},
        {"cv": 4},
        {"cv": TimeSeriesSplit(3), "scoring": "neg_median_absolute_error"},
    ],
    ids=str,
)
@pytest.mark.parametrize("shape", ["tall", "wide", "two targets"])
def test_ridge_cv(data, weights, options, shape):
    x, y = data
    x = np.hstack([x, np.random.default_rng(2).standard_normal((300, 400 if shape == "wide" else 30))])
    y = np.column_stack([y, np.cos(y)]) if shape == "two targets" else y
    ours, theirs = both("RidgeCV", options | {"alphas": [30, 0.1, 3, 3000]}, {}, x, y, weights)
    assert_same(ours, theirs, "alpha_", "best_score_", "coef_", "intercept_")
    if options.get("store_cv_results"):
        assert_same(ours, theirs, "cv_results_")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LassoCV", {}),
        ("LassoCV", {"alphas": [0.01, 1, 0.1], "cv": ShuffleSplit(3, random_state=0), "fit_intercept": False}),
        ("LassoCV", {"alphas": 7, "positive": True}),
        ("ElasticNetCV", {"alphas": 12, "l1_ratio": [0.2, 0.9], "cv": 3}),
    ],
)
def test_lasso_cv(data, weights, name, options):
    x = np.hstack([data[0], np.random.default_rng(2).standard_normal((300, 10))])
    ours, theirs = both(name, options, STRICT, x, data[1], weights)
    assert_same(ours, theirs, "alphas_", "mse_path_", "alpha_", "coef_", "intercept_")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scoring": "neg_log_loss", "use_legacy_attributes": False},
        {"scoring": "roc_auc_ovr", "refit": False},
        {"class_weight": "balanced", "l1_ratios": [0.0]},
        {"scoring": "neg_log_loss", "l1_ratios": [0.2, 0.7], "use_legacy_attributes": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("classes", [2, 3])
def test_logistic_cv(data, weights, options, classes):
    x, y = data[0] - 2, labels(data[1], classes)
    strict = STRICT | {"tol": 1e-10, "solver": "saga" if any(options.get("l1_ratios", [])) else "newton-cg"}
    ours, theirs = both("LogisticRegressionCV", options | {"Cs": [0.3, 0.03, 1], "cv": 3}, strict, x, y, weights)
    assert_same(ours, theirs, "Cs_", "C_", "coef_", atol=1e-6)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    for name in ("scores_", "coefs_paths_"):
        found, expected = (pd.Series(v) if isinstance(v, dict) else [v] for v in (vars(ours)[name], vars(theirs)[name]))
        for own, other in zip(found, expected, strict=True):
            assert_allclose(own[..., :6], other[..., :6], atol=1e-5, strict=True)


def test_an_offset_is_a_feature_whose_coefficient_is_one(data):
    x, y = data
    shifted = downslope.LassoCV().fit(x, y, offset=x[:, 0])
    assert_allclose(shifted.predict(x, offset=x[:, 0]), downslope.LassoCV().fit(x, y - x[:, 0]).predict(x) + x[:, 0])
    plain, moved = (downslope.LogisticRegression(C=np.inf).fit(x, labels(y, 2), offset=o) for o in (None, x[:, 0]))
    assert_allclose(moved.coef_ + np.eye(6)[0], plain.coef_, atol=1e-9)
    with pytest.raises(ValueError, match="pass offset="):
        moved.predict(x)


def test_huber_shrugs_off_outliers(data):
    x, y = data
    spoilt = np.where(np.arange(300) % 20 == 0, 1e6, y)
    model = downslope.HuberRegression(delta=1.35).fit(x, spoilt)
    assert_allclose(np.clip(model.predict(x) - spoilt, -1.35, 1.35) @ x, 0, atol=1e-6)
    assert_allclose(model.coef_, downslope.LinearRegression().fit(x, y).coef_, atol=0.15)


def test_separable_classes_are_reported(data):
    with pytest.warns(ConvergenceWarning, match="separa"):
        model = downslope.LogisticRegression(C=np.inf).fit(data[0], data[0][:, 0] > 2)
    assert model.score(data[0], data[0][:, 0] > 2) == 1


def test_a_warm_start_goes_on_from_the_last_fit(data):
    x, y = data[0], labels(data[1], 3)
    with pytest.warns(ConvergenceWarning):
        twice = downslope.LogisticRegression(learning_rate=0.01, max_iter=5, warm_start=True).fit(x, y).fit(x, y)
    with pytest.warns(ConvergenceWarning):
        once = downslope.LogisticRegression(learning_rate=0.01, max_iter=10).fit(x, y)
    assert_same(twice, once, "coef_", "intercept_")


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (downslope.LogisticRegression(C=0), "C must"),
        (downslope.LogisticRegression(penalty="l0"), "penalty"),
        (downslope.LogisticRegression(l1_ratio=2), "l1_ratio"),
        (downslope.LogisticRegression(std_errors="robust"), "no penalty"),
        (downslope.TweedieRegressor(power=1.5, link="identity"), "link"),
        (downslope.TweedieRegressor(power=-1), "power"),
        (downslope.GammaRegressor(), r"y\[0\] is 0.*above 0"),
        (downslope.ElasticNetCV(l1_ratio=0), "give alphas"),
        (downslope.LinearRegression(std_errors="HC3"), "std_errors"),
    ],
    ids=str,
)
def test_what_cannot_be_fitted_is_named(data, estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(data[0], np.arange(300) % 2)


def test_liblinear_warns_of_its_intercept(data):
    with pytest.warns(UserWarning, match="penalised the intercept"):
        downslope.LogisticRegression(solver="liblinear").fit(data[0], np.arange(300) % 2)


@pytest.mark.parametrize("kind", ["two classes", "three classes", "counts", "two targets"])
def test_a_saved_model_predicts_the_same(data, kind, tmp_path):
    x, y = pd.DataFrame(data[0], columns=list("abcdef")), data[1]
    extra = {"offset": data[0][:, 0] / 10} if kind == "counts" else {}
    model, y = {
        "two classes": (downslope.LogisticRegression(), labels(y, 2)),
        "three classes": (downslope.LogisticRegression(), labels(y, 3)),
        "counts": (downslope.PoissonRegressor(), y.round() ** 2),
        "two targets": (downslope.Lasso(0.1), np.column_stack([y, -y])),
    }[kind]
    model.fit(x, y, **extra).save(tmp_path / "model.json")
    saved = downslope.load(tmp_path / "model.json")
    method = "predict_proba" if "classes" in kind else "predict"
    for found in (getattr(saved, method)(x.assign(**extra).iloc[:, ::-1]), getattr(saved, method)(data[0], **extra)):
        assert_allclose(found, getattr(model, method)(x, **extra), strict=True)
    if "classes" in kind:
        assert saved.score(x, y) == model.score(x, y)
