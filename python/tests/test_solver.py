"""Problems on which a solver can claim an optimum that it lacks. Each right answer comes from elsewhere."""

import warnings

import numpy as np
import pytest
import statsmodels.api as sm
from corpus.problems import make
from corpus.trial import allowed_verdicts, run
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import KFold

import downslope

FAR = 999_999_999


@pytest.mark.parametrize("first", range(0, 462, 66))
def test_no_fit_of_the_corpus_claims_a_convergence_that_it_lacks(first):
    problems = [problem for problem in map(make, range(first, first + 66)) if problem.x.size < 100_000]
    for problem in problems:
        outcome = run(problem)
        assert outcome.verdict in allowed_verdicts(problem), f"seed {problem.seed}, {problem}: {outcome.detail}"


@pytest.mark.parametrize("shape", [(100, 9000), (10, 100_000), (700, 8500)])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_least_squares_interpolates_very_wide_data(shape, convert):
    random = np.random.default_rng(2)
    x, y = random.standard_normal(shape) * (random.random(shape) < 0.1), random.standard_normal(shape[0])
    assert_allclose(downslope.LinearRegression().fit(convert(x), y).predict(x), y, atol=1e-10)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "model",
    [
        downslope.LogisticRegression(),
        downslope.LogisticRegression(C=np.inf),
        downslope.LogisticRegression(l1_ratio=1),
        downslope.PoissonRegressor(alpha=0),
        downslope.TweedieRegressor(power=1.5, alpha=1e-3),
    ],
    ids=repr,
)
def test_a_far_value_that_agrees_with_the_trend_is_as_good_as_a_milder_one(model, seed):
    random = np.random.default_rng(seed)
    x = random.standard_normal((1000, 3))
    y = (random.logistic(size=1000) < x.sum(axis=1)).astype(float)
    x[5, 0], y[5] = -FAR, 0
    far = clone(model).fit(x, y)
    # At this value the row's loss has already vanished.
    x[5, 0] = -500
    assert_allclose(far.coef_, clone(model).fit(x, y).coef_, rtol=1e-6)
    assert far.coef_.ravel()[0] > 0.2


def test_huber_crosses_a_stretch_without_curvature():
    x = np.random.default_rng(0).standard_normal((200_001, 2)).astype(np.float32)
    y = np.where(np.arange(len(x)) % 2, -100.0, 100.0)
    assert downslope.HuberRegression(delta=1, alpha=100).fit(x, y).intercept_ > 98


def test_offsets_that_predict_the_labels_are_no_separation():
    random = np.random.default_rng(0)
    x, y = random.standard_normal((500, 3)), random.integers(0, 2, 500)
    offset = 10.0 * (2 * y - 1)
    expected = sm.GLM(y, sm.add_constant(x), sm.families.Binomial(), offset=offset).fit(tol=1e-14).params
    assert_allclose(downslope.LogisticRegression(C=np.inf).fit(x, y, offset=offset).coef_[0], expected[1:], atol=1e-6)


@pytest.mark.parametrize("duration", [60, 3600])
def test_two_timestamps_beside_ten_thousand_levels_give_the_effect_of_the_duration(duration):
    random, rows = np.random.default_rng(0), 100_000
    levels, start = random.integers(0, 10_000, rows), 1.7e9 + 3e7 * random.random(rows)
    lengths = random.exponential(duration, rows)
    one_hot = sparse.csr_array((np.ones(rows), (np.arange(rows), levels)))
    x = sparse.hstack([sparse.csr_array(np.column_stack([start, start + lengths])), one_hot], format="csr")
    y = random.standard_normal(10_000)[levels] + lengths / duration + random.standard_normal(rows)
    assert_allclose(downslope.Ridge().fit(x, y).coef_[:2] * duration, [-1, 1], atol=0.02)


def hard_for_leave_one_out(name):
    random = np.random.default_rng(0)
    x = random.standard_normal({"wide": (60, 2000), "square": (41, 40)}.get(name, (100, 3)))
    y = x[:, 1] + 0.1 * random.standard_normal(len(x))
    if name in ("wide", "square"):
        x = 1000 + 1000 * x
    elif name == "timestamps":
        x[:, 0] = 1.7e9 + 3e8 * random.random(100)
        x[:, 1] += x[:, 0]
    elif name == "far value":
        x[0, 0] = FAR
    elif name == "far row":
        x[0, :2] = FAR
    elif name == "single rows":
        x = np.column_stack([x, 1000 * np.eye(100, 20)])
    return x, y


@pytest.mark.parametrize("name", ["wide", "square", "timestamps", "far value", "far row", "single rows"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_leave_one_out_errors_are_those_of_refitting(name, fit_intercept):
    x, y = hard_for_leave_one_out(name)
    found = downslope.RidgeCV([0.01, 1.0], fit_intercept=fit_intercept, store_cv_results=True).fit(x, y).cv_results_
    for step, alpha in enumerate([0.01, 1.0]):
        ridge = linear_model.Ridge(alpha, fit_intercept=fit_intercept, solver="svd")
        refits = [ridge.fit(np.delete(x, row, 0), np.delete(y, row)).predict(x[[row]])[0] for row in range(len(y))]
        assert_allclose(np.sqrt(found[:, step]), np.abs(refits - y), rtol=1e-4, atol=1e-5)


def test_a_huge_value_in_the_test_fold_leaves_the_fit_of_the_others_alone():
    random = np.random.default_rng(0)
    x = random.standard_normal((500, 5))
    y = x @ random.standard_normal(5) + random.standard_normal(500)
    x[3, 0] = 1e9
    train, test = next(KFold().split(x))
    found = downslope.LassoCV(alphas=[0.1, 0.01]).fit(x, y)
    for alpha, error in zip(found.alphas_, found.mse_path_[:, 0], strict=True):
        fresh = linear_model.Lasso(alpha, tol=1e-12).fit(x[train], y[train])
        assert_allclose(error, np.mean((fresh.predict(x[test]) - y[test]) ** 2), rtol=1e-8)


def test_a_warm_start_that_overflows_gives_the_cold_fit():
    random = np.random.default_rng(0)
    x = random.standard_normal((300, 2))
    y = random.poisson(np.exp(x[:, 0]))
    warm = downslope.PoissonRegressor(alpha=0, warm_start=True).fit(x, y).fit(1e4 * x, y)
    assert_allclose(warm.coef_, downslope.PoissonRegressor(alpha=0).fit(1e4 * x, y).coef_, rtol=1e-8)


@pytest.mark.parametrize("model", [downslope.LinearRegression(), downslope.PoissonRegressor(alpha=0)], ids=repr)
def test_wide_columns_of_zeros_and_no_intercept_leave_nothing_to_fit(model):
    assert not clone(model).set_params(fit_intercept=False).fit(np.zeros((4, 30)), [1, 2, 0, 1]).coef_.any()


def test_few_rows_to_a_class_fit_as_in_scikit_learn():
    x, y = np.random.default_rng(0).standard_normal((50, 8)), np.arange(50) % 30
    with warnings.catch_warnings(action="ignore"):
        expected = linear_model.LogisticRegression(solver="newton-cg", tol=1e-12).fit(x, y)
        found = downslope.LogisticRegression().fit(x, y)
    assert_allclose(found.coef_, expected.coef_, atol=1e-7)


def test_tol_gap_trades_passes_for_accuracy():
    random = np.random.default_rng(0)
    x = random.standard_normal((40_000, 10))
    y = random.logistic(size=len(x)) < x[:, 0]
    loose, exact = (downslope.LogisticRegression(tol_gap=gap).fit(x, y).report_ for gap in (1e-4, None))
    assert loose["passes"] < exact["passes"]
    assert 1e-13 < loose["objective"] / exact["objective"] - 1 < 1e-4
    with pytest.raises(ValueError, match="tol_gap"):
        downslope.LogisticRegression(tol_gap=0).fit(x, y)
