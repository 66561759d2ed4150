"""Turning what users pass into arrays that the core can borrow.

Nothing here reads the values: the core finds NaN and infinity during its own first pass.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def as_floats(values: ArrayLike, name: str, *, ensure_2d: bool, estimator: object = None) -> NDArray[Any]:
    """Return `values` itself if it is an array of float32 or float64, and otherwise a converted copy."""
    dimensions = (2,) if ensure_2d else (1, 2)
    if type(values) is np.ndarray and values.dtype in _FLOATS and values.ndim in dimensions and values.size:
        array = values
    elif np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values; remove those rows or fill them in")
    else:
        array = check_array(
            values,
            dtype=list(_FLOATS),
            ensure_2d=ensure_2d,
            ensure_all_finite=False,
            input_name=name,
            estimator=estimator,
        )
    return array if array.flags.aligned else array.copy()


def as_weights(sample_weight: ArrayLike | None, rows: int) -> NDArray[Any] | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        return np.full(rows, sample_weight, dtype=np.float64)
    weights = as_floats(sample_weight, "sample_weight", ensure_2d=False)
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(rows,)}")
    return weights
