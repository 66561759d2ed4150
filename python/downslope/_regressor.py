"""What the estimators of amounts share."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import column_or_1d, get_tags

from ._arrays import as_floats, responses
from ._estimator import LinearEstimator
from ._inputs import Data, Metadata
from ._lazy import lazily, predictions_with_rows
from ._metrics import explained_fraction
from ._search import Penalty


class LinearRegressor(RegressorMixin, LinearEstimator):
    #: scikit-learn's LinearRegression keeps the axis of a y with one column, and its other estimators do not.
    _keeps_one_column: ClassVar[bool] = False

    def _fit_rows(self, X: Any, y: Any, sample_weight: Any, offset: Any, metadata: Metadata) -> None:
        if cluster := self._cluster(X, y, sample_weight, offset):
            X, y, sample_weight, offset = cluster.X, cluster.y, None, None
        x, targets = self._features(X, y), as_floats(y, "y", self)
        if targets.ndim == 2 and not get_tags(self).target_tags.multi_output:
            targets = column_or_1d(targets, warn=True)
        self._fit(replace(self._data(x, y, targets, sample_weight, offset), cluster=cluster, metadata=metadata))
        if targets.ndim == 1 or (targets.shape[1] == 1 and not self._keeps_one_column):
            self.coef_ = self.coef_[0]
        if targets.ndim == 1:
            self._drop_target_axis()
        if not self.fit_intercept:
            self.intercept_ = 0.0

    def _drop_target_axis(self) -> None:
        """Give the attributes their shapes for a y that is a vector."""
        self.intercept_ = self.intercept_[0]

    @lazily
    def predict(self, X: ArrayLike, *, offset: ArrayLike | None = None) -> NDArray[Any]:
        """Predict the target of each row of `X`. A model that was fitted with an `offset` needs one here.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            It is float32 if `X` is. Sums are taken in float64 either way.
        """
        found = responses(self._scores(X, offset), self._loss()[0])
        return found[:, 0] if self.coef_.ndim == 1 else found

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, *, offset: ArrayLike | None = None
    ) -> float:
        """Return R² on `X` and `y`, or D² for a deviance. The null model is the best intercept with the `offset`."""
        predictions, rows = predictions_with_rows(self, "predict", X, offset, y=y, sample_weight=sample_weight)
        y, weights, offset = rows.values()
        return explained_fraction(y, predictions, weights, offset, self._loss()[0], self._power())

    def _power(self) -> float:
        """Return the power of the mean that the variance follows."""
        return 0.0

    def _loss(self) -> tuple[str, float | None]:
        return "squared", None

    def _penalties(self, targets: int) -> list[Penalty]:
        """Return the l1 and the l2 of each target."""
        return [(0.0, 0.0)] * targets

    def _fit(self, data: Data) -> None:
        penalties = self._penalties(data.y.shape[1])
        options = self._with_warm_start(self._options(self._loss(), penalties[0]), data)
        if len(penalties) > 1 and (len(set(penalties)) > 1 or penalties[0][0] > 0 or options.positive):
            self._train_each(data, options, penalties)
        else:
            self._train(data, options)
            if len(penalties) > 1:
                self.n_iter_ = np.full(len(penalties), self.n_iter_)
