"""Models from files."""

import os
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import r2_score

from . import _core
from ._arrays import as_floats


def load(path: str | os.PathLike[str]) -> "SavedModel":
    """Read a model that ``downslope train -o`` or an estimator's ``save`` wrote."""
    return SavedModel(_core.Model.load(path))


class SavedModel:
    """A fitted model that knows its columns, text and dates included. :func:`load` returns one.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_ : float
    feature_names_ : list of str
        The name of each coefficient. A text column has one for each level, ``column=level``.
    target_ : str
    """

    def __init__(self, model: _core.Model) -> None:
        self._model = model
        self.coef_ = model.coefficients
        self.intercept_ = model.intercept
        self.feature_names_ = model.feature_names
        self.target_ = model.target

    def __repr__(self) -> str:
        return f"<SavedModel of {self.target_!r} from {len(self.coef_)} features>"

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict from a pandas or Polars frame of raw columns, or from an array of features.

        A frame is read as ``downslope predict`` reads a file: columns are matched by name, an unseen
        level gets its column's average effect and a warning, and a row with a gap gets NaN.
        """
        if not (hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns)):
            return _core.predict(
                as_floats(X, "X", ensure_2d=True), self._model.coefficients, self._model.intercept, None
            )
        found = self._model.find_columns(list(X.columns))
        columns = [X[X.columns[position]] for position, _ in found]
        cells = [
            _numbers(column) if numeric else _texts(column) for column, (_, numeric) in zip(columns, found, strict=True)
        ]
        predictions, notices = self._model.predict_columns(cells)
        for notice in notices:
            warnings.warn(notice, stacklevel=2)
        return predictions

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R² on `X` and `y`."""
        return float(r2_score(y, self.predict(X), sample_weight=sample_weight))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model again."""
        self._model.save(path)


def _gaps(column: Any) -> NDArray[np.bool_]:
    return np.asarray(column.isna() if hasattr(column, "isna") else column.is_null())


def _numbers(column: Any) -> NDArray[np.float64]:
    return np.where(_gaps(column), np.nan, column.to_numpy()).astype(np.float64)


def _texts(column: Any) -> list[str | None]:
    return [None if gap else str(value) for value, gap in zip(column.to_list(), _gaps(column), strict=True)]
