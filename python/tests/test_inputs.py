"""Arrays and frames of every kind give the fit of a clean copy."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from downslope import LinearRegression, load


def read_only(x):
    x.flags.writeable = False
    return x


def unaligned(x):
    moved = np.frombuffer(bytearray(x.nbytes + 1), dtype=x.dtype, offset=1).reshape(x.shape)
    moved[:] = x
    return moved


FORMS = {
    "column-major": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": read_only,
    "unaligned": unaligned,
    "list": np.ndarray.tolist,
    "pandas": pd.DataFrame,
    "pandas nullable": lambda x: pd.DataFrame(x).astype("Int64").add_prefix("x"),
    "polars": pl.DataFrame,
} | {dtype: lambda x, dtype=dtype: x.astype(dtype) for dtype in ("f4", "f2", "i2", "i8", ">f8", ">i4", "O")}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_gives_the_same_fit(data, form):
    clean, y = np.round(10 * data[0]), data[1]
    x = FORMS[form](clean.copy())
    model, expected = LinearRegression().fit(x, y), LinearRegression().fit(clean, y)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-12)
    assert_allclose(model.predict(x), expected.predict(clean), atol=1e-5)
    assert_array_equal(np.asarray(x, dtype=float), clean)


@pytest.mark.parametrize("form", [unaligned, lambda values: np.repeat(values, 2)[::2]], ids=["unaligned", "strided"])
@pytest.mark.parametrize("name", ["data", "indices", "indptr"])
def test_the_arrays_of_a_sparse_matrix_may_lie_anywhere(data, form, name):
    x, y = sparse.csr_array(data[0]), data[1]
    moved = form(getattr(x, name))
    setattr(x, name, moved)
    assert_allclose(LinearRegression().fit(x, y).predict(x), LinearRegression().fit(*data).predict(data[0]))
    assert getattr(x, name) is moved


def test_unaligned_coefficients_predict_and_save(data, tmp_path):
    model = LinearRegression().fit(*data)
    expected, model.coef_ = model.predict(data[0]), unaligned(model.coef_)
    assert_array_equal(model.predict(data[0]), expected)
    model.save(tmp_path / "model.json")
    assert_array_equal(load(tmp_path / "model.json").coef_, model.coef_)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", ["C", "F"])
def test_numpy_makes_no_copy_of_a_float_array(dtype, order):
    x = np.asarray(np.random.default_rng(0).random((20_000, 50)), dtype=dtype, order=order)
    y, model = x[:, 0].copy(), LinearRegression()
    tracemalloc.start()
    predictions = model.fit(x, y).predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10
    assert predictions.dtype == dtype


def test_frames_name_the_coefficients(data):
    frame = pl.DataFrame(data[0], schema=list("abcdef"))
    model = LinearRegression().fit(frame, pl.Series("price", data[1]))
    assert list(model.feature_names_in_) == list(model.report_["coefficients"]) == list("abcdef")
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame.select(list("bacdef")))


def test_bad_values_are_located(data):
    x, y = data
    model = LinearRegression().fit(x, y)
    with pytest.raises(ValueError, match=r"weights\[3\] is negative"):
        LinearRegression().fit(x, y, np.where(np.arange(300) == 3, -1, 1))
    with pytest.raises(ValueError, match="masked"):
        LinearRegression().fit(np.ma.masked_greater(x, 5), y)
    x[17, 4] = np.nan
    for call in (lambda: LinearRegression().fit(x, y), lambda: model.predict(x)):
        with pytest.raises(ValueError, match=r"X\[17, 4\] is NaN"):
            call()
