"""Scorers, splitters and their metadata work in the estimators that choose a penalty."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context, linear_model
from sklearn.datasets import make_classification
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import get_scorer, log_loss, make_scorer, mean_squared_error, r2_score, recall_score, roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, StratifiedGroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import downslope

CS = np.logspace(-4, 1, 6)
#: For each search: options for both libraries, what makes scikit-learn's converge, and the attribute to compare.
SEARCHES = {
    "RidgeCV": ({"alphas": [0.1, 30, 1000]}, {}, "best_score_"),
    "LassoCV": ({"alphas": 5}, {"tol": 1e-12, "max_iter": 10**5}, "mse_path_"),
    "ElasticNetCV": ({"alphas": 5}, {"tol": 1e-12, "max_iter": 10**5}, "mse_path_"),
    "LogisticRegressionCV": (
        {"Cs": CS, "scoring": "neg_log_loss", "l1_ratios": [0], "use_legacy_attributes": False},
        {"tol": 1e-12, "solver": "newton-cg"},
        "scores_",
    ),
}


def ours(name, **options):
    return getattr(downslope, name)(**SEARCHES[name][0] | options)


def fit_theirs(name, x, y, arguments=None, **options):
    shared, strict, _ = SEARCHES[name]
    with warnings.catch_warnings(action="ignore"):
        return getattr(linear_model, name)(**shared | strict | options).fit(x, y, **arguments or {})


def assert_same_search(found, expected):
    attribute = SEARCHES[type(found).__name__][2]
    assert_allclose(getattr(found, attribute), getattr(expected, attribute), atol=1e-6, strict=True)
    assert_allclose(found.coef_, expected.coef_, atol=1e-6)


def rows_for(name, data):
    noisy = data[1] + 3 * np.random.default_rng(1).standard_normal(300)
    return data[0], noisy > np.median(noisy) if name.startswith("Logistic") else noisy


@pytest.fixture
def imbalanced():
    return make_classification(300, 8, weights=[0.75], flip_y=0.1, random_state=0)


@pytest.mark.parametrize("scoring", ["recall", "f1", "jaccard", "neg_brier_score", "roc_auc", "f1_macro"])
@pytest.mark.parametrize("labels", [[1, 2], ["no", "yes"]], ids=str)
def test_scorers_take_the_later_class_as_positive(imbalanced, scoring, labels):
    x, codes = imbalanced
    found = ours("LogisticRegressionCV", scoring=scoring).fit(x, np.take(labels, codes))
    # scikit-learn's search cannot give the classes to f1_macro, and its labels do not matter to it.
    options = {"scoring": (lambda *rows: get_scorer(scoring)(*rows)) if scoring == "f1_macro" else scoring}
    expected = fit_theirs("LogisticRegressionCV", x, np.take(labels, codes), **options)
    assert_same_search(found, expected)
    assert found.C_ == expected.C_


def test_score_takes_text_labels_and_the_users_own_positive_label(imbalanced):
    x, y = imbalanced[0], np.take(["no", "yes"], imbalanced[1])
    for scoring, positive in [("recall", "yes"), (make_scorer(recall_score, pos_label="no"), "no")]:
        model = ours("LogisticRegressionCV", scoring=scoring).fit(x, y)
        assert model.score(x, y) == recall_score(y, model.predict(x), pos_label=positive)
    assert CS[0] == model.C_


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("options", [{}, {"scoring": "neg_brier_score"}, {"refit": False}], ids=str)
def test_a_class_of_one_row_does_not_decide_the_penalty(options):
    y = np.repeat([0, 1, 2], [50, 49, 1])
    x = np.random.default_rng(0).standard_normal((100, 4)) + y.clip(max=1)[:, np.newaxis]
    found = ours("LogisticRegressionCV", **options).fit(x, y)
    if found.refit:
        assert found.C_ == fit_theirs("LogisticRegressionCV", x, y, **options).C_ > 0.01
    else:
        assert found.predict_proba(x)[:, 2].mean() == pytest.approx(0.01, abs=0.005)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("scoring", ["neg_brier_score", "neg_log_loss"])
def test_folds_whose_rows_lack_a_class_are_scored(data, classes, scoring):
    x, y = data[0][:60], np.array(["a", "b", "c"])[np.arange(60) * classes // 60]
    scores = ours("LogisticRegressionCV", scoring=scoring, cv=KFold(classes)).fit(x, y).scores_
    # Each fold is tested on a class that it has never seen, which gets a probability of 0 whatever the penalty.
    if scoring == "neg_log_loss":
        assert_allclose(scores, -log_loss([0], [[0.0, 1.0]], labels=[0, 1]))
    else:
        assert np.all(scores == -1) if classes == 2 else np.all((scores <= -1.5) & (scores >= -2))


def test_classes_of_three_rows_get_three_folds(data):
    x, y = data[0][:12], np.arange(12) % 4
    assert_same_search(ours("LogisticRegressionCV").fit(x, y), fit_theirs("LogisticRegressionCV", x, y, cv=3))


def test_a_fold_on_which_the_score_is_undefined_is_left_out(imbalanced):
    x, y = imbalanced
    splits = list(KFold(3).split(x))
    one_class = (splits[0][0], splits[0][1][y[splits[0][1]] == 0])
    with pytest.warns(UndefinedMetricWarning):
        found = ours("LogisticRegressionCV", scoring="roc_auc", cv=[one_class, *splits]).fit(x, y)
    assert found.C_ == fit_theirs("LogisticRegressionCV", x, y, scoring="roc_auc", cv=splits).C_ > CS[0]
    with pytest.warns(UndefinedMetricWarning), pytest.raises(ValueError, match="NaN on every fold"):
        found.set_params(cv=[one_class]).fit(x, y)


def test_folds_of_one_row_choose_by_the_squared_error(data):
    x, y = (values[:40] for values in rows_for("RidgeCV", data))
    found, expected = ours("RidgeCV", cv=LeaveOneOut()).fit(x, y), fit_theirs("RidgeCV", x, y)
    assert_same_search(found, expected)
    expected = fit_theirs("RidgeCV", x, y, cv=30, scoring="neg_mean_squared_error")
    assert_same_search(ours("RidgeCV", cv=30).fit(x, y), expected)


@pytest.mark.parametrize("name", SEARCHES)
def test_groups_reach_the_splitter(data, name):
    (x, y), groups = rows_for(name, data), np.arange(300) % 7
    expected = fit_theirs(name, x, y, cv=list(GroupKFold(3).split(x, y, groups)))
    assert_same_search(ours(name, cv=GroupKFold(3)).fit(x, y, groups=groups), expected)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(FunctionTransformer(), ours(name, cv=GroupKFold(3)))
        assert_same_search(pipeline.fit(x, y, groups=groups)[-1], expected)
        with pytest.raises(TypeError, match="not routed"):
            ours(name, cv=KFold(3)).fit(x, y, groups=groups)
    with pytest.raises(ValueError, match=r"passing group to .* enable_metadata_routing"):
        ours(name).fit(x, y, group=groups)


@pytest.mark.parametrize("name", SEARCHES)
@pytest.mark.parametrize("folds", [None, 3])
def test_groups_stay_together_without_a_splitter(data, name, folds):
    (x, y), groups = rows_for(name, data), np.arange(300) % 7
    splitter = (StratifiedGroupKFold if name.startswith("Logistic") else GroupKFold)(folds or 5)
    expected = fit_theirs(name, x, y, cv=list(splitter.split(x, y, groups)))
    assert_same_search(ours(name, cv=folds).fit(x, y, groups=groups), expected)


def test_a_splitter_sees_the_labels_themselves(imbalanced):
    class OnlyFrom(KFold):
        def split(self, x, y):
            yield np.arange(len(y)), np.flatnonzero(y == "no")

    x, y = imbalanced[0], np.take(["no", "yes"], imbalanced[1])
    found = ours("LogisticRegressionCV", cv=OnlyFrom()).fit(x, y)
    assert_same_search(found, fit_theirs("LogisticRegressionCV", x, y, cv=OnlyFrom()))


@pytest.mark.parametrize(("name", "cv"), [("RidgeCV", None), ("RidgeCV", 3), ("LogisticRegressionCV", 3)])
@pytest.mark.parametrize("request_for_weights", [True, False, "costs"])
def test_a_scorer_gets_the_metadata_that_it_requests(data, name, cv, request_for_weights):
    (x, y), arguments = rows_for(name, data), {"sample_weight": 1.0 + np.arange(300) % 4}
    if request_for_weights == "costs":
        arguments["costs"] = 1.0 + np.arange(300) % 11
    with config_context(enable_metadata_routing=True):
        scorer = get_scorer("neg_mean_absolute_error" if name == "RidgeCV" else "accuracy")
        scorer.set_score_request(sample_weight=request_for_weights)
        found = ours(name, scoring=scorer, cv=cv).fit(x, y, **arguments)
        expected = fit_theirs(name, x, y, arguments, scoring=scorer, cv=cv)
        assert_same_search(found, expected)
        if request_for_weights == "costs" and name == "LogisticRegressionCV":
            assert found.score(x, y, costs=arguments["costs"]) == expected.score(x, y, costs=arguments["costs"])


def test_an_outer_search_routes_weights_and_groups_through_the_inner_one(data):
    x, y = rows_for("LogisticRegressionCV", data)
    metadata = {"sample_weight": 1.0 + np.arange(300) % 4, "groups": np.arange(300) % 7}
    shared, strict, _ = SEARCHES["LogisticRegressionCV"]
    with config_context(enable_metadata_routing=True), warnings.catch_warnings(action="ignore"):
        options = shared | {
            "cv": GroupKFold(2),
            "scoring": get_scorer("accuracy").set_score_request(sample_weight=True),
        }
        found, expected = (
            cross_validate(search.set_fit_request(sample_weight=True), x, y, cv=GroupKFold(3), params=metadata)
            for search in (
                downslope.LogisticRegressionCV(**options),
                linear_model.LogisticRegressionCV(**options | strict),
            )
        )
    assert_allclose(found["test_score"], expected["test_score"], equal_nan=False)


@pytest.mark.parametrize(("name", "cv"), [("RidgeCV", None), ("RidgeCV", 3), ("LogisticRegressionCV", 3)])
def test_scorers_that_take_no_weights_work(data, name, cv):
    def error(y, predictions):
        return mean_squared_error(1.0 * y, 1.0 * predictions)

    (x, y), weights = rows_for(name, data), 1.0 + np.arange(300) % 4
    with config_context(enable_metadata_routing=True):
        scorer = make_scorer(error, greater_is_better=False)
        expected = fit_theirs(name, x, y, {"sample_weight": weights}, scoring=scorer, cv=cv)
    for scoring in (scorer, lambda model, x, y: -error(y, model.predict(x))):
        assert_same_search(ours(name, scoring=scoring, cv=cv).fit(x, y, weights), expected)


def test_a_scorer_may_call_score_and_read_the_penalty(imbalanced):
    def scoring(model, x, y):
        return model.score(x, y) - model.C / 100

    found = ours("LogisticRegressionCV", scoring=scoring).fit(*imbalanced)
    assert_same_search(found, fit_theirs("LogisticRegressionCV", *imbalanced, scoring=scoring))


@pytest.mark.parametrize("name", SEARCHES)
def test_a_fold_with_no_weight_is_skipped(data, name):
    (x, y), weights = rows_for(name, data), np.repeat([0.0, 1, 2], 100)
    splits = list(KFold(3).split(x))
    expected = fit_theirs(name, x, y, {"sample_weight": weights}, cv=splits[1:])
    assert_same_search(ours(name, cv=[*splits, splits[0][::-1]]).fit(x, y, weights), expected)
    with pytest.raises(ValueError, match="no split of cv has rows with a weight"):
        ours(name, cv=splits[:1]).fit(x, y, weights)


def test_rows_of_a_class_with_no_weight_are_not_scored_as_another_class(data):
    x, y = data[0], np.digitize(data[1], np.quantile(data[1], [0.3, 0.6]))
    splits = list(KFold(3).split(x))
    found = ours("LogisticRegressionCV", cv=splits, class_weight={1: 0}).fit(x, y)
    without = [[rows[y[rows] != 1] for rows in split] for split in splits]
    assert_same_search(found, fit_theirs("LogisticRegressionCV", x, y == 2, {"sample_weight": y != 1}, cv=without))


@pytest.mark.parametrize("options", [{"scoring": "roc_auc"}, {"scoring": None, "class_weight": "balanced"}], ids=str)
def test_a_classifiers_scorer_sees_the_offset(data, options):
    (x, y), offset, train, test = rows_for("LogisticRegressionCV", data), data[1] / 2, slice(200), slice(200, None)
    rows = np.arange(300)
    found = ours("LogisticRegressionCV", cv=[(rows[train], rows[test])], **options).fit(x, y, offset=offset)

    def measure(parameters, rows):
        scores = x[rows] @ parameters[:-1] + parameters[-1] + offset[rows]
        return roc_auc_score(y[rows], scores) if options["scoring"] else np.mean((scores > 0) == y[rows])

    assert_allclose(found.scores_[0, 0], [measure(parameters, test) for parameters in found.coefs_paths_[0, 0, :, 0]])
    assert_allclose(found.score(x, y, offset=offset), measure(np.append(found.coef_, found.intercept_), rows))


def test_a_ridge_search_gets_no_credit_for_the_offset(data):
    (x, y), offset = rows_for("RidgeCV", data), 100 * np.random.default_rng(2).standard_normal(300)
    for scoring in (None, "neg_mean_absolute_error"):
        found = ours("RidgeCV", cv=3, scoring=scoring).fit(x, y + offset, offset=offset)
        expected = fit_theirs("RidgeCV", x, y, cv=3, scoring=scoring)
        assert_same_search(found, expected)
        assert_allclose(found.score(x, y + offset, offset=offset), r2_score(y, expected.predict(x)))
