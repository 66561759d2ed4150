"""Models from files."""

import os
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import accuracy_score

from . import _core
from ._arrays import as_floats, likeliest, responses, scores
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
        self._model, intercepts, targets = model, model.intercepts, model.targets
        self.coef_ = model.coefficients if len(intercepts) == 1 else model.coefficients.reshape(len(intercepts), -1)
        self.intercept_: Any = intercepts.item() if len(intercepts) == 1 else intercepts
        self.feature_names_ = model.feature_names
        self.target_ = targets[0] if len(targets) == 1 else targets
        self.loss_, self.classes_ = model.loss, _labels(model.classes)

    def __repr__(self) -> str:
        return f"<SavedModel of {self.target_!r} from {len(self.feature_names_)} features>"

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
        return responses(found, self.loss_).reshape(len(found), *self.coef_.shape[:-1])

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
        predictions = self.predict(X, offset=offset)
        if self.classes_.size:
            labels = np.asarray(y).astype(self.classes_.dtype.type)
            return float(accuracy_score(labels, predictions, sample_weight=sample_weight))
        if self._model.has_offset and _has_names(X):
            position, _ = self._model.find_columns(list(X.columns))[-1]
            column = _numbers(X[X.columns[position]])
            with np.errstate(divide="ignore"):
                offset = np.log(column) if self._model.has_exposure else column
        return explained_fraction(y, predictions, sample_weight, offset, self.loss_, power=0)

    def _scores(self, X: Any, offset: ArrayLike | None) -> NDArray[Any]:
        model = self._model
        if not _has_names(X):
            x = as_floats(X, "X", ensure_2d=True)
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
    return np.where(_gaps(column), np.nan, column.to_numpy()).astype(np.float64)


def _texts(column: Any) -> list[str | None]:
    return [None if gap else str(value) for value, gap in zip(column.to_list(), _gaps(column), strict=True)]
