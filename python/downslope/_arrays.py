"""Turning what users pass into arrays that the core can borrow, and its scores into predictions.

Nothing here reads the values of X: the core finds NaN and infinity during its own first pass.
"""

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from scipy import sparse
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from . import _core
from ._device_matrix import DeviceMatrix
from ._dlpack import BFLOAT16, in_numpy_types, on_host

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
#: The other types that a dense X is used in as it is.
_NARROW = (np.dtype(np.float16), np.dtype(np.int8), np.dtype(np.uint8), np.dtype(np.bool_))


def as_matrix(X: Any, estimator: object = None) -> Any:
    """Return `X` itself if the core can borrow it, or else a converted copy."""
    if isinstance(X, DeviceMatrix):
        return X
    X = on_host(X)
    if isinstance(X, np.ndarray) and X.dtype == BFLOAT16:
        # Its bits tell as well as its values would whether its shape is right.
        return _checked(X.view(np.uint16), "X", (np.dtype(np.uint16),), (2,), estimator).view(BFLOAT16)
    x = _checked(X, "X", _FLOATS if sparse.issparse(X) else _FLOATS + _NARROW, (2,), estimator)
    if sparse.issparse(x) and x.dtype not in _FLOATS:
        return as_matrix(x, estimator)
    return x.view(np.uint8) if x.dtype == np.bool_ else x


def to_device(X: Any, device: str = "auto", *, copy: bool = True) -> DeviceMatrix:
    """Upload `X` once, for fits with any target, loss, weights and estimator, and for predictions.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        It keeps its type, if that is float64, float32, float16, bfloat16, int8, uint8 or bool. Column names are lost.
    device : str, default="auto"
        "auto" is the best hardware GPU, or else the CPU. "gpu" and "gpu:N" raise :class:`GpuError` instead.
    copy : bool, default=True
        The host keeps the values too, because some steps of a fit need float64. With False it keeps `X` itself
        where it can, which must then never be changed.

    Returns
    -------
    DeviceMatrix
    """
    x = as_matrix(X._values() if isinstance(X, DeviceMatrix) else X)
    if copy:
        x = x.copy(order="K") if isinstance(x, np.ndarray) else x.copy()
    return DeviceMatrix(x, device)


def as_floats(values: ArrayLike, name: str, estimator: object = None) -> Any:
    """Return `values` itself if it is an array of floats with one or two axes, or else a converted copy."""
    return _checked(in_numpy_types(values), name, _FLOATS, (1, 2), estimator)


def _checked(values: Any, name: str, dtypes: tuple[Any, ...], dimensions: tuple[int, ...], estimator: object) -> Any:
    """Return `values` in one of `dtypes`, and with one of so many `dimensions`. Only a matrix may be sparse."""
    is_matrix = dimensions == (2,)
    if type(values) is np.ndarray and values.dtype in dtypes and values.ndim in dimensions and values.size:
        array = values
    elif np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values; remove those rows or fill them in")
    else:
        array = check_array(
            values,
            accept_sparse=["csr", "csc"] if is_matrix else False,
            dtype=list(dtypes),
            ensure_2d=is_matrix,
            ensure_all_finite=False,
            input_name=name,
            estimator=estimator,
        )
    if isinstance(array, np.ndarray):
        return array if array.flags.aligned else array.copy()
    matrix = copy.copy(array)
    matrix.data, matrix.indices, matrix.indptr = map(as_slice, (array.data, array.indices, array.indptr))
    return matrix


def as_slice(values: ArrayLike, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Return `values` contiguous and aligned. Arrays that came over a network can start at any byte."""
    return np.require(np.asarray(values, dtype), requirements=("C_CONTIGUOUS", "ALIGNED"))


def as_row_values(values: ArrayLike | None, name: str, rows: int) -> NDArray[Any] | None:
    """Return a float for each row, from as many or from one for all."""
    if values is None:
        return None
    if np.isscalar(values):
        return np.full(rows, values, dtype=np.float64)
    array: NDArray[Any] = as_floats(values, name)
    if array.shape != (rows,):
        raise ValueError(f"{name}.shape == {array.shape}, expected {(rows,)}")
    return array


def check_no_missing_label(labels: NDArray[np.object_]) -> None:
    """Raise if a label is None, NaN or pandas' NA, which is neither equal nor unequal to itself."""
    missing = {label for label in set(labels) if label is None or str(label == label) != "True"}
    if missing:
        row = next(row for row, label in enumerate(labels) if label in missing)
        raise ValueError(f"y has a missing label in row {row} (None, NaN or NA); remove the rows that have none")


def as_classes(y: ArrayLike) -> tuple[NDArray[Any], NDArray[np.integer[Any]]]:
    """Return the sorted labels, and the position among them of each row's."""
    labels = column_or_1d(y, warn=True)
    # Comparing or counting small whole numbers takes far less time than sorting them.
    if labels.dtype.kind in "biuf" and labels.size and (low := labels.min()) >= -1 and (high := labels.max()) < 1 << 16:
        if labels.dtype.kind != "f" and int(high) - int(low) == 1:
            return np.array([low, high]), (labels == high).view(np.uint8)
        codes = labels.astype(np.intp)
        if labels.dtype.kind != "f" or np.array_equal(codes, labels):
            codes += 1
            present = np.bincount(codes) > 0
            return (np.flatnonzero(present) - 1).astype(labels.dtype), (present.cumsum() - 1).take(codes)
    if labels.dtype.kind == "O":
        check_no_missing_label(labels)
    assert_all_finite(labels, input_name="y")
    check_classification_targets(labels)
    return np.unique(labels, return_inverse=True)


def scores(
    x: Any, coef: ArrayLike, intercept: ArrayLike, offset: ArrayLike | None, needs_offset: bool, threads: int | None
) -> NDArray[Any]:
    """Return ``x @ coef.T + intercept + offset``, with a column for each output."""
    if needs_offset and offset is None:
        raise ValueError("the model was fitted with an offset; pass offset= here too, or offset=0 for none")
    coefficients = np.atleast_2d(as_slice(coef, np.float64))
    intercepts = np.zeros(len(coefficients)) + np.asarray(intercept, np.float64)
    found = _core.scores(x, coefficients, intercepts, x.dtype == np.float32, threads)
    if (offsets := as_row_values(offset, "offset", len(found))) is not None:
        assert_all_finite(offsets, input_name="offset")
        found += offsets[:, np.newaxis]
    return found


def has_identity_link(loss: str) -> bool:
    return loss in ("squared", "huber")


def responses(scores: NDArray[Any], loss: str) -> NDArray[Any]:
    """Turn `scores` into expected targets, or into a column of probabilities for each class."""
    if has_identity_link(loss):
        return scores
    found = np.hstack([-scores, scores], dtype=np.float64) if loss == "logistic" else scores.astype(np.float64)
    _core.respond(loss, found.reshape(-1, found.shape[1] if loss == "multinomial" else 1))
    return found.astype(scores.dtype, copy=False)


def likeliest(scores: NDArray[Any]) -> NDArray[np.intp]:
    """Return the position of each row's likeliest class."""
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else np.asarray(scores.argmax(axis=1))
