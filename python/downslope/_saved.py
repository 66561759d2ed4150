"""Models from files."""

import os
import warnings
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import accuracy_score
from sklearn.utils import assert_all_finite, column_or_1d

from . import _core
from ._arrays import as_matrix, as_row_values, check_no_missing_label, likeliest, responses, scores
from ._metrics import explained_fraction
from ._threads import thread_count


def load(path: str | os.PathLike[str]) -> "SavedModel":
    """Read a model that ``downslope train -o`` or an estimator's ``save`` wrote."""
    return SavedModel(_core.Model.load(path))


class SavedModel:
    """A fitted model that knows its columns, text and dates included. :func:`load` returns one.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_outputs, n_features)
        It has a row for each of several targets, or of the classes of the multinomial loss.
    intercept_ : float or ndarray of shape (n_outputs,)
    feature_names_ : list of str
        The name of each coefficient. A text column has one for each level, ``column=level``.
    target_ : str or list of str
    loss_ : str
    classes_ : ndarray
        Numbers or booleans if all the labels spell one. It is empty unless the model classifies.
    """

    def __init__(self, model: _core.Model) -> None:
        self._model = model
        intercepts, targets = model.intercepts, model.targets
        self.intercept_: Any = intercepts.item() if len(intercepts) == 1 else intercepts
        self.target_ = targets[0] if len(targets) == 1 else targets
        self.loss_, self.classes_ = model.loss, _labels(model.classes)

    # Sparse rows can have millions of features that never occur, so these two are made only when they are used.
    @cached_property
    def coef_(self) -> NDArray[np.float64]:
        return self._model.coefficients.reshape(*np.shape(self.intercept_), -1)

    @cached_property
    def feature_names_(self) -> list[str]:
        return self._model.feature_names

    def __repr__(self) -> str:
        return f"<SavedModel of {self.target_!r} from {self._model.width} features>"

    def predict(self, X: Any, *, offset: ArrayLike | None = None) -> NDArray[Any]:
        """Predict from a pandas or Polars frame of raw columns, or from an array of features and any `offset`.

        A frame is read as ``downslope predict`` reads a file: columns are matched by name, an unseen
        level gets its column's average effect and a warning, and a row with a gap gets NaN.
        The label of such a row is None.
        """
        found = self._scores(X, offset)
        if self.classes_.size:
            labels, gaps = self.classes_[likeliest(found)], np.isnan(found[:, 0])
            return np.where(gaps, np.array(None), labels) if gaps.any() else labels
        return responses(found, self.loss_).reshape(len(found), *np.shape(self._model.intercepts.squeeze()))

    def predict_proba(self, X: Any, *, offset: ArrayLike | None = None) -> NDArray[Any]:
        """Return a column of probabilities for each of ``classes_``."""
        if not self.classes_.size:
            raise ValueError(f"a model of the {self.loss_} loss has no classes; use predict")
        return responses(self._scores(X, offset), self.loss_)

    def score(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, *, offset: ArrayLike | None = None
    ) -> float:
        """Return the accuracy on `X` and `y` if the model classifies, and otherwise R².

        R² gives the model no credit for what its offset explains.
        """
        if self.classes_.size:
            found = self._scores(X, offset)
            if np.isnan(found).any():
                raise ValueError("some rows of X have a missing value, and so no prediction; remove those rows")
            return float(accuracy_score(self._class_numbers(y), likeliest(found), sample_weight=sample_weight))
        predictions = self.predict(X, offset=offset)
        if self._model.has_offset and _has_names(X):
            position, _ = self._model.find_columns(list(X.columns))[-1]
            column = _numbers(X[X.columns[position]])
            with np.errstate(divide="ignore"):
                offset = np.log(column) if self._model.has_exposure else column
        return explained_fraction(y, predictions, sample_weight, offset, self.loss_, power=0)

    def _class_numbers(self, y: ArrayLike) -> NDArray[np.intp]:
        """Match the labels `y` to the classes as ``downslope eval`` does."""
        labels = column_or_1d(np.asarray(y, dtype=object))
        check_no_missing_label(labels)
        distinct, codes, counts = np.unique(labels.astype(str), return_inverse=True, return_counts=True)
        counted = list(zip(distinct.tolist(), counts.tolist(), strict=True))
        numbers, notices = self._model.class_numbers(counted)
        for notice in notices:
            warnings.warn(notice, stacklevel=3)
        return np.asarray(numbers, dtype=np.intp)[codes]

    def _scores(self, X: Any, offset: ArrayLike | None) -> NDArray[Any]:
        model = self._model
        if not _has_names(X):
            x = as_matrix(X)
            if not isinstance(x, np.ndarray) and "coef_" not in vars(self):
                return self._sparse_scores(x, offset)
            return scores(x, self.coef_, self.intercept_, offset, model.has_offset, thread_count(None))
        if offset is not None:
            raise ValueError("a frame carries the offset as a column, under the name that the model knows it by")
        found = model.find_columns(list(X.columns))
        columns = [X[X.columns[position]] for position, _ in found]
        cells = [
            _numbers(column) if numeric else _texts(column) for column, (_, numeric) in zip(columns, found, strict=True)
        ]
        values, notices = model.score_columns(cells, thread_count(None))
        for notice in notices:
            warnings.warn(notice, stacklevel=3)
        return values.reshape(-1, len(model.intercepts))

    def _sparse_scores(self, x: Any, offset: ArrayLike | None) -> NDArray[Any]:
        offsets = as_row_values(offset, "offset", x.shape[0])
        if offsets is not None:
            assert_all_finite(offsets, input_name="offset")
        listed = None if offsets is None else offsets.tolist()
        found = self._model.scores(x, listed, thread_count(None))
        return np.asarray(
            found + (self.intercept_ - self._model.intercepts),
            dtype=np.float32 if x.dtype == np.float32 else np.float64,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model again."""
        self._model.save(path)


def _has_names(X: Any) -> bool:
    return hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns)


def _labels(names: list[str]) -> NDArray[Any]:
    if names and all(name.lower() in ("true", "false") for name in names):
        return np.array([name.lower() == "true" for name in names])
    for kind in (int, float):
        with suppress(ValueError):
            if [str(value) for value in map(kind, names)] == names:
                return np.array([kind(name) for name in names])
    return np.array(names)


def _gaps(column: Any) -> NDArray[np.bool_]:
    return np.asarray(column.isna() if hasattr(column, "isna") else column.is_null())


def _numbers(column: Any) -> NDArray[np.float64]:
    values = column.to_numpy()
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "s")
    return np.where(_gaps(column), np.nan, values).astype(np.float64)


def _texts(column: Any) -> list[str | None]:
    return [None if gap else str(value) for value, gap in zip(column.to_list(), _gaps(column), strict=True)]
