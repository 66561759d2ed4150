"""Narrow types, tensors of other libraries, and a matrix that stays on the GPU."""

import ctypes
import json
import multiprocessing
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from corpus.problems import make
from corpus.trial import allowed_verdicts, run
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import downslope

NARROW = [np.float16, np.int8, np.uint8, np.bool_]


def whole_numbers(dtype, rows=3000, columns=7):
    random = np.random.default_rng(0)
    x = random.integers(0, 2 if dtype == np.bool_ else 100, (rows, columns)).astype(dtype)
    scores = (x.astype(float) - x.mean(dtype=float)) @ random.standard_normal(columns)
    return x, scores / scores.std() + random.logistic(size=rows) > 0


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, pd.DataFrame, lambda x: x[::-1][::-1]])
def test_a_narrow_type_gives_the_fit_of_its_numbers(dtype, convert):
    x, y = whole_numbers(dtype)
    found, expected = (downslope.LogisticRegression().fit(own, y) for own in (convert(x), x.astype(float)))
    assert_allclose(found.coef_, expected.coef_, rtol=1e-6)
    probabilities = found.predict_proba(convert(x))
    assert probabilities.dtype == np.float64
    assert_allclose(probabilities, expected.predict_proba(x.astype(float)), rtol=1e-6)


@pytest.mark.parametrize("dtype", NARROW)
def test_a_narrow_array_is_not_copied(dtype):
    x, y = whole_numbers(dtype, 20_000, 200)
    model = downslope.LogisticRegression()
    tracemalloc.start()
    model.fit(x, y).predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("form", ["npy", "npy with the target", "parquet"])
def test_a_narrow_file_takes_the_memory_of_its_own_type(dtype, form, command, tmp_path):
    x, y = whole_numbers(dtype, 30_000, 100)
    np.save(tmp_path / "y.npy", y)
    np.save(tmp_path / "x.npy", np.column_stack([x, y.astype(dtype)]) if "target" in form else x)
    pd.DataFrame(x, columns=[f"c{j + 1}" for j in range(100)]).to_parquet(tmp_path / "x.parquet")
    target = ["--target", "c101"] if "target" in form else ["--target-file", "y.npy"]
    # As float32, these rows would have to be streamed.
    fit = json.loads(command("train", f"x.{form.split()[0]}", *target, "--max-memory", "16M", "--json"))
    assert not any("streaming" in notice for notice in fit["notices"])
    expected = downslope.LinearRegression().fit(x.astype(float), y)
    assert_allclose(list(fit["coefficients"].values()), expected.coef_, atol=1e-4 * np.abs(expected.coef_).max())


def test_a_later_file_of_a_wider_type_loses_nothing(command, tmp_path):
    frames = [pd.DataFrame({"x": np.array(x), "y": 2.0 * np.array(x)}) for x in (np.int8([1, 2, 3]), [0.5, 300.25])]
    for name, frame in zip("ab", frames, strict=True):
        frame.to_parquet(tmp_path / f"{name}.parquet")
    fit = json.loads(command("train", "a.parquet", "b.parquet", "--target", "y", "--json"))
    assert (fit["rows"], fit["coefficients"]["x"]) == (5, pytest.approx(2, rel=1e-12))


class Tensor:
    """An array that offers only DLPack. It can claim to be on a GPU, or to hold the bfloat16 of these bits."""

    def __init__(self, array, *, is_on_gpu=False, is_bfloat16=False):
        self._array, self.shape, self._is_on_gpu, self._is_bfloat16 = array, array.shape, is_on_gpu, is_bfloat16

    def __dlpack_device__(self):
        return (2 if self._is_on_gpu else 1), 0

    def __dlpack__(self, *, dl_device=None, **_):
        if self._is_on_gpu and dl_device != (1, 0):
            raise BufferError("the memory of a GPU was asked for")
        capsule = self._array.__dlpack__()
        if self._is_bfloat16:
            prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            tensor = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            # The type's code follows a pointer, the device and the number of axes.
            ctypes.c_uint8.from_address(tensor + ctypes.sizeof(ctypes.c_void_p) + 12).value = 4
        return capsule


@pytest.mark.parametrize("is_on_gpu", [False, True])
@pytest.mark.parametrize("is_bfloat16", [False, True])
def test_tensors_come_through_dlpack(is_on_gpu, is_bfloat16):
    x, y = whole_numbers(np.float32)
    weights = 1 + x[:, 0] % 3

    def tensor(array):
        stored = (array.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16) if is_bfloat16 else array
        return Tensor(stored, is_on_gpu=is_on_gpu, is_bfloat16=is_bfloat16)

    for model in (downslope.LogisticRegressionCV(Cs=2, scoring="f1"), downslope.Ridge()):
        found, expected = clone(model).fit(tensor(x), tensor(y), tensor(weights)), clone(model).fit(x, y, weights)
        assert_allclose(found.coef_, expected.coef_, rtol=1e-6)
        assert found.score(tensor(x), tensor(y)) == pytest.approx(expected.score(x, y))
    assert_array_equal(np.asarray(downslope.to_device(tensor(x))[5:9]), x[5:9])


@pytest.fixture
def resident(gpu):
    x, y = whole_numbers(np.float16, 24_000, 12)
    return downslope.to_device(x, "gpu"), x, y


def was_resident(model):
    return model.report_["seconds"]["upload"] == 0 and model.report_["gpu_passes"] > 0


@pytest.mark.parametrize(
    "model",
    [
        downslope.Ridge(),
        downslope.Lasso(0.01),
        downslope.PoissonRegressor(),
        downslope.HuberRegression(),
        downslope.LogisticRegression(class_weight="balanced"),
        downslope.LogisticRegressionCV(Cs=[1e-6, 1e-2], cv=2, scoring="roc_auc"),
        downslope.LassoCV(alphas=[0.1, 0.001]),
        downslope.RidgeCV([1, 1e9]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_estimator_takes_a_view_of_one_upload(model, resident):
    on_gpu, x, y = resident
    rows = np.random.default_rng(0).permutation(len(x))[:23_000]
    found, expected = clone(model).fit(on_gpu[rows], y[rows]), clone(model).fit(x[rows], y[rows])
    assert was_resident(found)
    assert_allclose(found.coef_, expected.coef_, atol=1e-3 * np.abs(expected.coef_).max())
    assert found.score(on_gpu[::2], y[::2]) == pytest.approx(expected.score(x[::2], y[::2]), abs=1e-3)


@pytest.mark.parametrize("far_rows", [1, 900, 2000])
def test_far_values_in_other_rows_cost_a_prediction_no_digit(gpu, far_rows):
    random = np.random.default_rng(0)
    x = random.standard_normal((3000, 4), dtype=np.float32)
    x[:, 0] = x[:, 0] > 2
    model = downslope.Ridge().fit(x, x @ random.standard_normal((4, 6)))
    x[:far_rows, 0] = 1e12
    assert_allclose(model.predict(downslope.to_device(x, "gpu")), model.predict(x), rtol=1e-5, atol=1e-5)


def test_a_far_value_in_a_test_fold_costs_the_other_rows_no_digit(gpu):
    x, y = whole_numbers(np.float32, 80_000)
    x[:, 0] = y & (x[:, 0] < 10)
    x[np.argmax(y), 0] = 1e12
    found, expected = (downslope.LogisticRegressionCV(Cs=[1], cv=2, device=on).fit(x, y) for on in ("gpu", "cpu"))
    assert_allclose(found.scores_[True], expected.scores_[True], atol=1e-3)


def test_a_small_view_is_fitted_as_its_own_rows(resident):
    on_gpu, x, y = resident
    found, expected = (downslope.LogisticRegression().fit(own[:200], y[:200]) for own in (on_gpu, x))
    assert_array_equal(found.coef_, expected.coef_)


def test_searches_upload_nothing(resident):
    on_gpu, x, y = resident
    model = downslope.LogisticRegression()
    results = cross_validate(model, on_gpu, y, cv=3, return_estimator=True)
    assert all(map(was_resident, results["estimator"]))
    assert_allclose(results["test_score"], cross_val_score(model, x, y, cv=3), atol=1e-3)
    search = GridSearchCV(model, {"C": [1e-9, 1]}, cv=2, scoring="neg_log_loss").fit(on_gpu, y)
    assert search.best_params_ == {"C": 1}
    assert was_resident(search.best_estimator_)


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_matrix])
def test_a_device_matrix_selects_as_an_array_does(convert, data):
    x, y = data
    matrix = downslope.to_device(convert(x))
    mask = y > y.mean()
    for select in (lambda x: x[mask], lambda x: x[[5, -1, 5], ...], lambda x: x[10:50, :][::-3]):
        found = select(matrix)
        assert (type(found), found.shape) == (downslope.DeviceMatrix, select(x).shape)
        for values in (found.to_host(), pickle.loads(pickle.dumps(found)).to_host()):
            assert_array_equal(values.toarray() if sparse.issparse(values) else values, select(x))
    assert_allclose(downslope.Ridge().fit(matrix[mask], y[mask]).coef_, downslope.Ridge().fit(x[mask], y[mask]).coef_)
    assert pickle.loads(pickle.dumps(matrix[:0])).shape == x[:0].shape
    with pytest.raises(IndexError):
        matrix[[300]]
    with pytest.raises(ValueError, match="0 rows"):
        downslope.Ridge().fit(matrix[:0], np.ones(1))


def test_other_tools_see_its_values(data):
    x, y = data
    matrix = downslope.to_device(x)
    for key in (3, (slice(2, 9), 1), (slice(None), [0, 2]), (..., [0, 2]), ([1, 2], [3, 4])):
        assert_array_equal(matrix[key], x[key])
    pipeline = make_pipeline(StandardScaler(), downslope.Ridge())
    assert_allclose(clone(pipeline).fit(matrix, y).predict(matrix), pipeline.fit(x, y).predict(x))


def test_changing_the_array_afterwards_changes_nothing(gpu, data):
    x, y = data
    matrix, expected = downslope.to_device(x, "gpu"), downslope.Ridge().fit(x, y)
    x[:] = matrix.to_host()[:] = matrix[0][:] = 0
    assert_allclose(downslope.Ridge().fit(matrix, y).coef_, expected.coef_)


def fit_and_drop(holder, y):
    assert downslope.Ridge().fit(holder.pop(), y).report_["device"]["kind"] == "cpu"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")
def test_a_forked_child_uses_the_copy_on_the_host(gpu, data):
    x, y = data
    child = multiprocessing.get_context("fork").Process(target=fit_and_drop, args=([downslope.to_device(x, "gpu")], y))
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_the_corpus_on_the_gpu(gpu):
    # These seeds cover each loss and each kind of difficulty together. Every new width costs a compilation.
    for problem in map(make, range(77)):
        if problem.x.size < 100_000:
            outcome = run(problem, "gpu")
            assert outcome.verdict in allowed_verdicts(problem), f"seed {problem.seed}, {problem}: {outcome.detail}"
