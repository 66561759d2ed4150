"""What the classifiers share."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_class_weight

from ._arrays import as_classes, as_row_values, likeliest, responses
from ._estimator import LinearEstimator, parameters
from ._inputs import Data, Metadata
from ._lazy import lazily, predictions_with_rows


@parameters
class LinearClassifier(ClassifierMixin, LinearEstimator):
    class_weight: dict[Any, float] | str | None = None
    dual: bool = False
    intercept_scaling: float = 1

    _against_sum = True

    def _fit_rows(self, X: Any, y: Any, sample_weight: Any, offset: Any, metadata: Metadata) -> None:
        if cluster := self._cluster(X, y, sample_weight, offset):
            # One row for each label, with the weight of all that have it, tells as much of the classes.
            x, (labels, totals) = self._features(cluster.X, cluster.y), cluster.label_totals()
            codes, factors = self._find_classes(labels, np.arange(len(labels)), totals)
            cluster.labels = labels, codes, np.ones(len(labels)) if factors is None else factors
            data = self._data(x, cluster.y, np.zeros(1), None, None)
        else:
            x, (labels, codes) = self._features(X, y), as_classes(y)
            if len(codes) != x.shape[0]:
                raise ValueError(f"X has {x.shape[0]} rows but y has {len(codes)} values")
            weights = as_row_values(sample_weight, "sample_weight", len(codes))
            codes, factors = self._find_classes(labels, codes, weights)
            data = replace(self._data(x, y, codes.astype(np.float32), weights, offset), class_weights=factors)
        data = replace(data, classes=[str(label) for label in self.classes_], cluster=cluster, metadata=metadata)
        self._fit(data, (self._link(), None))

    def _find_classes(self, labels: NDArray[Any], codes: NDArray[Any], weights: Any) -> tuple[NDArray[Any], Any]:
        """Set ``classes_``. Return each row's position among them, and the weight of its class if there are any."""
        factors = None
        if self.class_weight is not None:
            with np.errstate(divide="ignore"):
                factors = compute_class_weight(
                    self.class_weight, classes=labels, y=labels[codes], sample_weight=weights
                )
            factors = np.nan_to_num(factors, posinf=0)[codes]
            weights = factors if weights is None else factors * weights
        if weights is not None and (counts := np.bincount(codes, weights != 0) > 0).any():
            labels, codes = labels[counts], np.maximum(counts.cumsum() - 1, 0)[codes]
        self.classes_ = labels
        return codes, factors

    @lazily
    def decision_function(self, X: ArrayLike, *, offset: ArrayLike | None = None) -> NDArray[Any]:
        """Return the log-odds of the later of two classes, or a column of scores for each of more."""
        scores = self._scores(X, offset)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @lazily
    def predict(self, X: ArrayLike, *, offset: ArrayLike | None = None) -> NDArray[Any]:
        """Return the likeliest class of each row."""
        positions = likeliest(self._scores(X, offset))
        return self.classes_.take(positions)

    @lazily
    def predict_proba(self, X: ArrayLike, *, offset: ArrayLike | None = None) -> NDArray[Any]:
        """Return a column of probabilities for each of ``classes_``."""
        return responses(self._scores(X, offset), self._link())

    @lazily
    def predict_log_proba(self, X: ArrayLike, *, offset: ArrayLike | None = None) -> NDArray[Any]:
        """Return the logarithms of :meth:`predict_proba`."""
        return np.asarray(np.log(self.predict_proba(X, offset=offset)))

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, *, offset: ArrayLike | None = None
    ) -> float:
        """Return the accuracy on `X` and `y`."""
        predictions, rows = predictions_with_rows(self, "predict", X, offset, y=y, sample_weight=sample_weight)
        return float(accuracy_score(rows["y"], predictions, sample_weight=rows["sample_weight"]))

    def sparsify(self) -> Self:
        """Store ``coef_`` as a sparse matrix, which saves memory after a fit with an l1 penalty."""
        self._check_fitted()
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Store ``coef_`` as an array again."""
        self._check_fitted()
        self.coef_ = self._dense_coef()
        return self

    def _link(self) -> str:
        return "logistic" if len(self.classes_) <= 2 else "multinomial"

    def _fit(self, data: Data, loss: tuple[str, None]) -> None:
        raise NotImplementedError
