"""SciPy's matrices give what their dense copies give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file

import downslope


@pytest.fixture
def rows(data):
    return np.where(data[0] > 3, data[0], 0), np.abs(data[1]).round() % 3


@pytest.mark.parametrize("make", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize(("dtype", "index"), [(np.float64, np.int64), (np.float32, np.int32), (np.int64, np.int32)])
def test_any_format_and_type(rows, make, dtype, index):
    dense, y = rows[0].astype(dtype), rows[1]
    x = make(dense)
    if hasattr(x, "indptr"):
        x.indices, x.indptr = x.indices.astype(index), x.indptr.astype(index)
    before = x.data.copy()
    ours, expected = (downslope.LogisticRegression().fit(own, y) for own in (x, dense))
    assert_allclose(ours.coef_, expected.coef_, atol=1e-9)
    assert_allclose(ours.predict_proba(x), expected.predict_proba(dense), atol=1e-6, strict=True)
    assert_array_equal(x.data, before)


@pytest.mark.parametrize(
    "estimator",
    [
        downslope.RidgeCV(),
        downslope.LassoCV(alphas=10),
        downslope.LogisticRegressionCV(Cs=3, scoring="f1_macro"),
        downslope.PoissonRegressor(alpha=0, std_errors="robust"),
    ],
    ids=str,
)
def test_searches_and_standard_errors(rows, estimator):
    ours, expected = (clone(estimator).fit(x, rows[1]) for x in (sparse.csr_array(rows[0]), rows[0]))
    for name in ("coef_", "intercept_", "mse_path_", "best_score_", "std_errors_"):
        assert_allclose(getattr(ours, name, 0), getattr(expected, name, 0), atol=1e-9)


def test_the_command_predicts_a_libsvm_file_from_a_saved_model(rows, command, tmp_path):
    x, y = sparse.csr_array(rows[0]), rows[1]
    model = downslope.Ridge().fit(x, y)
    model.save(tmp_path / "model.json")
    dump_svmlight_file(x, y, str(tmp_path / "rows.svm"))
    printed = command("predict", "model.json", "rows.svm", "--index-base", 0)
    assert_allclose(np.array(printed.split()[1:], float), model.predict(x))
    assert_allclose(downslope.load(tmp_path / "model.json").predict(x), model.predict(x))
