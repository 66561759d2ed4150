"""A model gets no credit for what its offset explains, and an exposure in place of an offset is noticed."""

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
    "poisson": (downslope.PoissonRegressor(alpha=0), sm.families.Poisson()),
    "gamma": (downslope.GammaRegressor(alpha=0), sm.families.Gamma(LOG)),
    "tweedie": (downslope.TweedieRegressor(alpha=0, power=1.5), sm.families.Tweedie(LOG, var_power=1.5)),
}


@pytest.fixture
def claims():
    """The claims follow the years at risk, and the one feature is noise."""
    random = np.random.default_rng(0)
    years = random.uniform(0.1, 10, 3000)
    columns = {"noise": random.standard_normal(3000), "years": years, "weight": random.uniform(0.5, 2, 3000)}
    return pd.DataFrame(columns).assign(claims=random.poisson(2 * years) + 0.5)


def explained_by_statsmodels(claims, family, offset):
    def deviance(design):
        return sm.GLM(claims.claims, design, family, offset=offset, var_weights=claims.weight).fit(tol=1e-13).deviance

    return 1 - deviance(sm.add_constant(claims[["noise"]])) / deviance(np.ones(len(claims)))


@pytest.mark.parametrize("loss", MODELS)
def test_the_null_model_has_the_offset(claims, loss, command, tmp_path):
    model, family = MODELS[loss]
    offset, flag, metric = (
        (claims.years, "--offset", "r2") if loss == "squared" else (np.log(claims.years), "--exposure", "d2")
    )
    expected = explained_by_statsmodels(claims, family, offset)
    assert 0 < expected < 0.002

    rows = claims[["noise"]], claims.claims, claims.weight
    found = [clone(model).fit(*rows, offset=offset).score(*rows, offset=offset)]
    claims.to_csv(tmp_path / "claims.csv", index=False)
    train = "train", "claims.csv", "--target=claims", f"--loss={loss}", flag, "years", "-o", "model.json"
    for line in (train, ("eval", "model.json", "claims.csv")):
        found.append(json.loads(command(*line, "--weights=weight", "--json"))["metrics"][metric])
    assert_allclose(found, expected, atol=1e-10)


def test_r2_of_the_huber_loss_and_of_a_saved_model_leave_out_the_offset(claims, command, tmp_path):
    claims.to_csv(tmp_path / "claims.csv", index=False)
    train = "train", "claims.csv", "--target=claims", "--features=noise", "-o", "model.json", "--json"
    report = json.loads(command(*train, "--loss=huber", "--offset=years"))
    saved = downslope.load(tmp_path / "model.json")
    expected = 1 - np.mean((claims.claims - saved.predict(claims)) ** 2) / np.var(claims.claims - claims.years)
    assert_allclose([report["metrics"]["r2"], saved.score(claims, claims.claims)], expected, atol=1e-10)

    command(*train, "--loss=poisson", "--exposure=years")
    saved = downslope.load(tmp_path / "model.json")
    expected = 1 - np.sum((claims.claims - saved.predict(claims)) ** 2) / sm.OLS(claims.claims, claims.years).fit().ssr
    assert_allclose(saved.score(claims, claims.claims), expected, atol=1e-10)


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_a_raw_exposure_as_the_offset_is_a_warning(claims, loss, unit):
    model, rows = clone(MODELS[loss][0]), (claims[["noise"]], claims.claims * unit)
    with pytest.warns(UserWarning, match="raw exposure"):
        model.fit(*rows, offset=claims.years)
    assert model.fit(*rows, offset=np.log(365 * claims.years)).report_["notices"] == []
