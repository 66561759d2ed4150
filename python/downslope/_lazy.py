"""Dask's arrays and frames: telling them apart, lining up their partitions, and predicting from them lazily."""

import copy
import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils.validation import validate_data

from ._dlpack import in_numpy_types

_Method = TypeVar("_Method", bound=Callable[..., Any])

#: The tasks with which Dask shuffles the rows of a frame, for a merge, a sort or a new index.
_SHUFFLE_TASKS = ("diskshuffle-", "taskshuffle-", "simpleshuffle-", "shuffle-transfer-", "hash-join-transfer-")


def is_lazy(values: Any) -> bool:
    """Tell without importing Dask, which most programs do not have."""
    return "dask" in sys.modules and bool(sys.modules["dask"].is_dask_collection(values))


def aligned(X: Any, **others: Any) -> list[Any]:
    """Return `X` and the `others` as Dask arrays whose blocks are whole rows, and the same rows. None stays None.

    Their rows are in the same order only if they are computed together, because a shuffle's order is not repeatable.
    """
    import dask.array as da

    x, *converted = _as_arrays([X, *others.values()])
    if x.ndim != 2:
        raise ValueError(f"X must have two dimensions, not {x.ndim}")
    arrays = []
    for name, array in zip(others, converted, strict=True):
        if is_lazy(array):
            _check_shuffled_together(x, array, name)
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


def _as_arrays(values: list[Any]) -> list[Any]:
    """Return `values` with each Dask collection as a Dask array that has one block across its columns."""
    frames = {position: value for position, value in enumerate(values) if hasattr(value, "to_dask_array")}
    converted = dict(zip(frames, _frames_as_arrays(list(frames.values())), strict=True)) if frames else {}
    arrays = [converted.get(position, value) for position, value in enumerate(values)]
    return [a.rechunk({1: -1}) if is_lazy(a) and a.ndim == 2 and a.numblocks[1] > 1 else a for a in arrays]


def _frames_as_arrays(frames: list[Any]) -> list[Any]:
    """Return Dask's `frames` and series as arrays that share the tasks which their lineages have in common.

    ``to_dask_array`` optimises each frame by itself. That gives each its own merge or sort, of only the columns that
    it needs, and the rows then come out in different orders.
    """
    import dask.array as da
    from dask.base import collections_to_expr, tokenize
    from dask.highlevelgraph import HighLevelGraph

    joint = collections_to_expr(frames).optimize()
    shared_name, shared_tasks = f"frames-{tokenize(joint)}", joint.__dask_graph__()
    arrays = []
    for position, (frame, keys) in enumerate(zip(frames, joint.__dask_keys__(), strict=True)):
        name, meta = f"values-{tokenize(shared_name, position)}", _values(frame._meta)
        tasks = {(name, block, 0)[: 1 + meta.ndim]: (_values, key) for block, key in enumerate(keys)}
        graph = HighLevelGraph({shared_name: shared_tasks, name: tasks}, {shared_name: set(), name: {shared_name}})
        arrays.append(da.Array(graph, name, ((np.nan,) * len(keys), *((size,) for size in meta.shape[1:])), meta=meta))
    return arrays


def _values(partition: Any) -> Any:
    return partition.to_numpy()


def _check_shuffled_together(x: Any, other: Any, name: str) -> None:
    """Refuse arrays that each come from their own shuffle of a frame, since nothing says which rows belong together."""
    of_x, of_other = _shuffles(x), _shuffles(other)
    if of_x - of_other and of_other - of_x:
        raise ValueError(
            f"X and {name} were made arrays separately after a merge, sort or shuffle, so their rows may be in "
            "different orders; pass the Dask frame and its columns themselves, or persist the frame before "
            "taking arrays from it"
        )


def _shuffles(array: Any) -> set[str]:
    # The tasks of a frame are always in a materialised layer, so no other layer needs to be expanded.
    keys = (key for layer in array.dask.layers.values() if layer.is_materialized() for key in layer)
    names = {key[0] for key in keys if isinstance(key, tuple)}
    return {name for name in names if isinstance(name, str) and name.startswith(_SHUFFLE_TASKS)}


def _counted(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array


def predictions_with_rows(
    estimator: Any, method: str, X: Any, offset: Any, **others: Any
) -> tuple[Any, dict[str, Any]]:
    """Return what `method` gives for `X`, and the `offset` and the `others` by name: all in memory, and row for row."""
    rows = {name: in_numpy_types(values) for name, values in {**others, "offset": offset}.items()}
    if is_lazy(X):
        predictions, *values = sys.modules["dask"].compute(*_predict_lazily(estimator, method, X, **rows))
        return predictions, dict(zip(rows, values, strict=True))
    if any(map(is_lazy, rows.values())):
        rows = dict(zip(rows, sys.modules["dask"].compute(*rows.values(), traverse=False), strict=True))
    return getattr(estimator, method)(X, offset=rows["offset"]), rows


def lazily(method: _Method) -> _Method:
    """Let an estimator's `method` of X and an offset take Dask's collections, for which it returns a Dask array."""

    @functools.wraps(method)
    def dispatch(self: Any, X: Any, *, offset: Any = None) -> Any:
        if not is_lazy(X):
            return method(self, X, offset=offset)
        return _predict_lazily(self, method.__name__, X, offset=offset)[0]

    return cast(_Method, dispatch)


def _predict_lazily(estimator: Any, method: str, X: Any, **others: Any) -> list[Any]:
    """Return a Dask array of what `method` gives for `X`, and then the `others`, which end with the offset."""
    import dask.array as da

    estimator._check_fitted()
    no_rows = X._meta if hasattr(X, "columns") else np.empty((0, X.shape[-1]))
    validate_data(estimator, no_rows, reset=False, skip_check_array=True)
    x, *arrays = aligned(X, **others)
    offset = arrays[-1]
    unnamed = copy.deepcopy(estimator)
    vars(unnamed).pop("feature_names_in_", None)
    one_row = np.zeros((1, x.shape[1]), np.float32 if x.dtype == np.float32 else np.float64)
    form = getattr(unnamed, method)(one_row, offset=None if offset is None else 0)[:0]
    added = {"k": form.shape[1]} if form.ndim == 2 else {}
    work = functools.partial(_on_block, unnamed, method, form)
    indexed = (x, "ij", offset, "i" if is_lazy(offset) else None)
    predictions = da.blockwise(
        work, "ik"[: form.ndim], *indexed, new_axes=added, meta=form, concatenate=True, align_arrays=False
    )
    return [predictions, *arrays]


def _on_block(estimator: Any, name: str, form: Any, x: Any, offset: Any) -> Any:
    return getattr(estimator, name)(x, offset=offset) if x.shape[0] else form
