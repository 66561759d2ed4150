"""Estimators that an earlier release pickled open whole.

Each file in ``pickles/`` was written by the release of its name. It holds a fitted estimator of each class, with
its data and with what ``repr``, ``get_params`` and ``predict`` gave in that release.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import downslope

CASES = [
    pytest.param(path, index, id=f"{path.stem}-{type(case['estimator']).__name__}")
    for path in sorted((Path(__file__).parent / "pickles").glob("*.pickle"))
    for index, case in enumerate(pickle.loads(path.read_bytes()))
]


@pytest.mark.parametrize(("path", "index"), CASES)
def test_an_old_pickle_works_and_has_the_default_of_each_new_parameter(path, index, tmp_path):
    case = pickle.loads(path.read_bytes())[index]
    old, x, y = case["estimator"], case["x"], case["y"]
    expected = type(old)().get_params() | case["parameters"]
    assert old.get_params() == clone(old).get_params() == expected
    assert repr(old) == case["repr"]

    assert_same = assert_allclose if y.dtype == np.float64 else assert_array_equal
    assert_same(old.predict(x), case["predictions"])
    old.save(tmp_path / "model.json")
    assert_same(downslope.load(tmp_path / "model.json").predict(x), case["predictions"])
    assert old.report_["rows"] == len(x)

    coefficients = old.coef_.copy()
    assert_allclose(old.fit(x, y).coef_, coefficients, atol=1e-6)
