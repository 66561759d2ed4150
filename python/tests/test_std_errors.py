"""Standard errors, intervals and p-values are those of statsmodels."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.base import clone

import downslope

LOG = sm.families.links.Log()
MODELS = {
    "squared": (downslope.LinearRegression(), sm.families.Gaussian()),
    "logistic": (downslope.LogisticRegression(C=np.inf), sm.families.Binomial()),
    "poisson": (downslope.PoissonRegressor(alpha=0), sm.families.Poisson()),
    "gamma": (downslope.GammaRegressor(alpha=0), sm.families.Gamma(LOG)),
    "tweedie": (downslope.TweedieRegressor(alpha=0, power=1.5), sm.families.Tweedie(LOG, var_power=1.5)),
}
SIMULATED = {loss: model for loss, (model, _) in MODELS.items()} | {
    "multinomial": downslope.LogisticRegression(C=np.inf),
    "huber": downslope.HuberRegression(),
}


def draw_targets(random, loss, mean, weights=1):
    """Draw targets of this mean, whose variance is inversely proportional to `weights` wherever the loss allows it."""
    if loss == "logistic":
        return (random.random(len(mean)) < mean / (1 + mean)).astype(float)
    if loss == "multinomial":
        return random.choice(3, len(mean), p=[0.7, 0.2, 0.1])
    if loss == "poisson":
        return random.poisson(mean * weights) / weights
    if loss == "gamma":
        return random.gamma(2 * weights, mean / (2 * weights))
    if loss == "tweedie":
        return random.gamma(random.poisson(2 * np.sqrt(mean) * weights), np.sqrt(mean) / 2) / weights
    return mean + random.standard_normal(len(mean)) / np.sqrt(weights)


def assert_same_inference(model, theirs, has_aic):
    assert_allclose(np.append(model.intercept_std_error_, model.std_errors_), theirs.bse, rtol=1e-6)
    assert_allclose(model.p_values_.ravel(), theirs.pvalues[1:], rtol=1e-4)
    assert_allclose(model.intervals_.reshape(-1, 2), theirs.conf_int()[1:], atol=1e-6)
    inference = model.report_["inference"]
    assert_allclose(inference["deviance"], theirs.deviance)
    assert inference["degrees_of_freedom"] == theirs.df_resid
    assert inference["aic"] == (pytest.approx(theirs.aic, rel=1e-7) if has_aic else None)


def fit_glm(peer, kind, loss):
    uses_t = kind == "classical" and loss in ("squared", "gamma", "tweedie")
    return peer.fit(tol=1e-13, cov_type="HC0" if kind == "robust" else "nonrobust", use_t=uses_t)


@pytest.mark.parametrize("loss", MODELS)
@pytest.mark.parametrize("kind", ["classical", "robust"])
@pytest.mark.parametrize("weighted", [False, True])
def test_frequency_weights_are_repeated_rows(data, loss, kind, weighted):
    (x, signal), (model, family), random = data, MODELS[loss], np.random.default_rng(3)
    offset, y = random.uniform(-0.2, 0.2, 300), draw_targets(random, loss, np.exp(signal / 8))
    counts = np.arange(300) % 3 if weighted else np.ones(300, int)
    model = clone(model).set_params(std_errors=kind, weight_type="frequency").fit(x, y, counts, offset=offset)

    rows = np.repeat(np.arange(300), counts)
    theirs = fit_glm(sm.GLM(y[rows], sm.add_constant(x[rows]), family, offset=offset[rows]), kind, loss)
    assert_same_inference(model, theirs, has_aic=loss != "tweedie")


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("loss", MODELS)
@pytest.mark.parametrize("kind", ["classical", "robust"])
def test_weights_are_variance_weights_by_default(data, loss, kind):
    (x, signal), (model, family), random = data, MODELS[loss], np.random.default_rng(3)
    weights = random.uniform(0.2, 9, 300)
    y = draw_targets(random, loss, np.exp(signal / 8), weights)
    weights[:20] = 0
    model = clone(model).set_params(std_errors=kind).fit(x, y, weights)

    reported = "robust" if loss == "logistic" else kind
    assert model.report_["inference"]["kind"] == reported
    theirs = fit_glm(sm.GLM(y[20:], sm.add_constant(x[20:]), family, var_weights=weights[20:]), reported, loss)
    assert_same_inference(model, theirs, has_aic=loss not in ("tweedie", "logistic"))


@pytest.mark.parametrize("loss", SIMULATED)
@pytest.mark.parametrize("kind", ["classical", "robust"])
@pytest.mark.parametrize("equal", [False, True])
def test_the_unit_of_variance_weights_does_not_matter(data, loss, kind, equal):
    random = np.random.default_rng(3)
    weights = np.ones(300) if equal else random.uniform(0.2, 9, 300)
    y = draw_targets(random, loss, np.exp(data[1] / 8), weights)
    model = clone(SIMULATED[loss]).set_params(std_errors=kind)
    # Classical Poisson errors take the weights as exposures, whose unit is that of the rate too.
    target_unit = (lambda unit: 1 / unit) if loss == "poisson" else (lambda _: 1)
    errors = [model.fit(data[0], y * target_unit(unit), weights * unit).std_errors_ for unit in (1, 1e-4, 1e4)]
    assert_allclose(errors[1:], [errors[0]] * 2, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
def test_class_weights_are_not_observations(data, command, tmp_path):
    x, y, counts = data[0], data[1] + 4 * np.random.default_rng(3).standard_normal(300) > 2, np.arange(300) % 3
    rows = np.repeat(np.arange(300), counts)
    peer = sm.GLM(y[rows], sm.add_constant(x[rows]), sm.families.Binomial(), var_weights=np.where(y[rows], 5, 1))
    theirs = fit_glm(peer, "robust", "logistic")
    model = downslope.LogisticRegression(C=np.inf, std_errors=True, class_weight={True: 5}, weight_type="frequency")
    assert_same_inference(model.fit(x, y, counts), theirs, has_aic=False)

    pd.DataFrame(x).add_prefix("x").assign(y=y, counts=counts).to_csv(tmp_path / "rows.csv", index=False)
    flags = "--target y --loss logistic --weights counts --weight-type frequency --class-weights True=5 --std-errors"
    report = json.loads(command("train", "rows.csv", *flags.split(), "--json"))
    assert_allclose(list(report["std_errors"]["coefficients"].values()), theirs.bse[1:], rtol=1e-6)
    assert "are robust" in report["notices"][0]


def test_the_command_gives_the_errors_of_weighted_least_squares(data, command, tmp_path):
    (x, y), weights = data, np.random.default_rng(3).uniform(10, 500, 300)
    pd.DataFrame(x).add_prefix("x").assign(y=y, w=weights).to_csv(tmp_path / "rows.csv", index=False)
    report = json.loads(command("train", "rows.csv", "--target=y", "--weights=w", "--std-errors=robust", "--json"))
    theirs = sm.WLS(y, sm.add_constant(x), weights).fit(cov_type="HC0")
    assert_allclose(list(report["std_errors"]["coefficients"].values()), theirs.bse[1:], rtol=1e-6)


def noise_problem(random, loss, weighting, rows):
    """Return features, and targets that do not depend on them, with weights of the type that `weighting` names."""
    x, mean = random.standard_normal((rows, 10)), np.full(rows, 0.25 if loss == "logistic" else 2.0)
    if "variance" in weighting:
        weights = random.uniform(0.5, 8, rows)
        return x, draw_targets(random, loss, mean, weights), weights
    y = draw_targets(random, loss, mean)
    if "frequency" not in weighting:
        return x, y, None
    # Observations that repeat are counted. Few distinct feature vectors and rounded targets make many repeat.
    x, y = x[random.integers(60, size=rows)], y if loss == "multinomial" else np.ceil(4 * y) / 4
    distinct, counts = np.unique(np.column_stack([x, y]), axis=0, return_counts=True)
    return distinct[:, :-1], distinct[:, -1], counts


@pytest.mark.parametrize("kind", ["classical", "robust"])
@pytest.mark.parametrize(
    ("loss", "weighting"),
    [(loss, weighting) for loss in SIMULATED for weighting in ("none", "variance", "frequency")]
    + [(loss, f"{own} and class") for loss in ("logistic", "multinomial") for own in ("none", "variance", "frequency")],
)
def test_five_percent_of_p_values_on_noise_are_below_five_percent(loss, weighting, kind):
    model, random = clone(SIMULATED[loss]).set_params(std_errors=kind, n_jobs=1), np.random.default_rng(0)
    if "frequency" in weighting:
        model.set_params(weight_type="frequency")
    if "class" in weighting:
        model.set_params(class_weight="balanced")
    p_values = [model.fit(*noise_problem(random, loss, weighting, 1000)).p_values_ for _ in range(100)]
    # The fraction of 1,000 independent p-values has a standard deviation of 0.007.
    assert np.mean(np.array(p_values) < 0.05) == pytest.approx(0.05, abs=0.025)


def test_overdispersion_is_a_warning(data):
    counts = 10 * np.random.default_rng(3).poisson(2, 300)
    with pytest.warns(UserWarning, match="overdispersion"):
        downslope.PoissonRegressor(alpha=0, std_errors="classical").fit(data[0], counts)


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
