"""Dask's arrays and frames: telling them apart, lining up their partitions, and predicting from them lazily."""

import copy
import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils.validation import validate_data

_Method = TypeVar("_Method", bound=Callable[..., Any])


def is_lazy(values: Any) -> bool:
    """Tell without importing Dask, which most programs do not have."""
    return "dask" in sys.modules and bool(sys.modules["dask"].is_dask_collection(values))


def aligned(X: Any, **others: Any) -> list[Any]:
    """Return `X` and the `others` as Dask arrays whose blocks are whole rows, and the same rows. None stays None."""
    import dask.array as da

    def as_array(values: Any) -> Any:
        array = values.to_dask_array() if hasattr(values, "to_dask_array") else values
        return array.rechunk({1: -1}) if array.ndim == 2 and array.numblocks[1] > 1 else array

    x, arrays = as_array(X), []
    if x.ndim != 2:
        raise ValueError(f"X must have two dimensions, not {x.ndim}")
    for name, values in others.items():
        array = as_array(values) if is_lazy(values) else values
        if is_lazy(array) and np.isnan([x.shape[0], array.shape[0]]).any() and array.numblocks[0] == x.numblocks[0]:
            # Counting the rows of each would read them twice. They are compared where they are computed.
            arrays.append(array)
        elif array is None or np.isscalar(array):
            arrays.append(array)
        else:
            x, array = _counted(x), _counted(array) if is_lazy(array) else da.from_array(np.asarray(array), chunks=-1)
            if array.shape[0] != x.shape[0]:
                raise ValueError(f"X has {x.shape[0]} rows but {name} has {array.shape[0]}")
            arrays.append(array.rechunk({0: x.chunks[0]}))
    return [x, *arrays]


def _counted(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array


def computed(*values: Any) -> tuple[Any, ...]:
    """Return `values`, with any lazy ones in memory."""
    return tuple(value.compute() if is_lazy(value) else value for value in values)


def lazily(method: _Method) -> _Method:
    """Let an estimator's `method` of X and an offset take Dask's collections, for which it returns a Dask array."""

    @functools.wraps(method)
    def dispatch(self: Any, X: Any, *, offset: Any = None) -> Any:
        if not is_lazy(X):
            return method(self, X, offset=offset)
        import dask.array as da

        self._check_fitted()
        validate_data(
            self, X._meta if hasattr(X, "columns") else np.empty((0, X.shape[-1])), reset=False, skip_check_array=True
        )
        unnamed, (x, offsets) = copy.deepcopy(self), aligned(X, offset=offset)
        vars(unnamed).pop("feature_names_in_", None)
        dtype = np.float32 if x.dtype == np.float32 else np.float64
        form = method(unnamed, np.zeros((1, x.shape[1]), dtype), offset=None if offset is None else 0)[:0]
        added = {"k": form.shape[1]} if form.ndim == 2 else {}
        work = functools.partial(_on_block, unnamed, method.__name__, form)
        indexed = (x, "ij", offsets, "i" if is_lazy(offsets) else None)
        return da.blockwise(
            work, "ik"[: form.ndim], *indexed, new_axes=added, meta=form, concatenate=True, align_arrays=False
        )

    return cast(_Method, dispatch)


def _on_block(estimator: Any, name: str, form: Any, x: Any, offset: Any) -> Any:
    return getattr(estimator, name)(x, offset=offset) if x.shape[0] else form
