"""The classifiers: logistic regression for two classes, and its multinomial form for more."""

from dataclasses import field, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score, check_scoring
from sklearn.utils.class_weight import compute_class_weight

from ._arrays import as_classes, as_row_values, likeliest, responses
from ._estimator import LinearEstimator, WithStdErrors, check_number, parameters
from ._inputs import Data
from ._lazy import lazily, predictions_with_rows
from ._search import Paths, Penalty, Search


@parameters
class _Classifier(ClassifierMixin, LinearEstimator):
    class_weight: dict[Any, float] | str | None = None
    dual: bool = False
    intercept_scaling: float = 1

    _against_sum = True

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, *, offset: ArrayLike | None = None
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Contiguous float32 and float64 arrays, and CSR matrices, are used in place and never changed.
            A Dask array or frame is fitted on its cluster.
        y : array-like of shape (n_samples,)
            Labels. A class whose rows have no weight is left out of ``classes_``.
        sample_weight : array-like of shape (n_samples,), optional
        offset : array-like of shape (n_samples,), optional
            For two classes: a known part of each row's log-odds.

        Returns
        -------
        self
        """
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
        data = replace(data, classes=[str(label) for label in self.classes_], cluster=cluster)
        self._fit(data, (self._link(), None))
        return self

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
        predictions, y, weights, _ = predictions_with_rows(self, "predict", X, y, sample_weight, offset)
        return float(accuracy_score(y, predictions, sample_weight=weights))

    def _link(self) -> str:
        return "logistic" if len(self.classes_) <= 2 else "multinomial"

    def _fit(self, data: Data, loss: tuple[str, None]) -> None:
        raise NotImplementedError

    def _adopt(self, parameters: NDArray[np.float64]) -> None:
        """Take on the `parameters` of one fit of a path."""
        self.coef_, self.intercept_ = parameters[:, :-1], parameters[:, -1]


@parameters
class LogisticRegression(_Classifier, WithStdErrors):
    """Logistic or multinomial regression, in place of :class:`sklearn.linear_model.LogisticRegression`.

    It minimises `C` times the summed log loss, plus ``l1_ratio * ||w||_1 + (1 - l1_ratio) * ||w||^2 / 2``.

    Parameters
    ----------
    C : float, default=1.0
        ``np.inf`` is no penalty, which standard errors need.
    l1_ratio : float, default=0.0
    penalty : {"l2", "l1", "elasticnet", None}, optional
        The older way to say the same. "l2" and "l1" override `l1_ratio`, and None overrides `C`.
    class_weight : dict or "balanced", optional
    warm_start : bool, default=False
        Start from the last fit.
    dual, intercept_scaling : optional
        Have no effect: they belong to liblinear, and the intercept is never penalised.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)

    The other parameters and attributes are those of :class:`LinearRegression`.

    Examples
    --------
    >>> LogisticRegression().fit([[1], [2], [8], [9]], ["low", "low", "high", "high"]).predict([[3], [7]]).tolist()
    ['low', 'high']
    """

    penalty: str | None = field(default="deprecated", kw_only=False)
    C: float = 1.0
    l1_ratio: float | None = 0.0
    warm_start: bool = False

    def _fit(self, data: Data, loss: tuple[str, None]) -> None:
        (ratio,) = _ratios(self.penalty, None if self.l1_ratio is None else [self.l1_ratio], "l1_ratio")
        self._train(data, self._options(loss, _penalty(np.inf if self.penalty is None else self.C, ratio)))
        self.n_iter_ = np.array([self.n_iter_], dtype=np.int32)


@parameters
class LogisticRegressionCV(_Classifier):
    """:class:`LogisticRegression` at the best `C`, in place of scikit-learn's estimator of this name.

    Parameters
    ----------
    Cs : int or array-like, default=10
        The values, or how many to take from 1e-4 to 1e4.
    l1_ratios : array-like, optional
    cv : int, splitter or iterable of splits, optional
        By default, 5 stratified folds.
    scoring : str or callable, optional
        By default, the accuracy. That and "neg_log_loss" are the fastest.
    refit : bool, default=True
        If not, ``coef_`` is the mean of each fold's best fit. ``report_`` is of a fit at ``C_`` either way.
    use_legacy_attributes : bool, default=True
        As in scikit-learn 1.9: if so, the attributes below have an entry for each class.

    Attributes
    ----------
    C_, l1_ratio_ : float
    Cs_, l1_ratios_ : ndarray
    scores_, n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_cs)
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_cs, n_classes or 1, n_features + fit_intercept)

    The other parameters and attributes are those of :class:`LogisticRegression`.
    """

    Cs: int | ArrayLike = 10
    l1_ratios: ArrayLike | None = None
    penalty: str = "deprecated"
    cv: Any = None
    scoring: Any = None
    refit: bool = True
    use_legacy_attributes: bool = True

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, *, offset: ArrayLike | None = None
    ) -> float:
        """Return what `scoring` makes of `X` and `y`."""
        if self.scoring is None or offset is not None:
            return super().score(X, y, sample_weight, offset=offset)
        extra = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(check_scoring(self, self.scoring)(self, X, y, **extra))

    def _fit(self, data: Data, loss: tuple[str, None]) -> None:
        if self.penalty is None:
            raise ValueError("penalty=None leaves nothing to search for; use LogisticRegression")
        ratios = np.array(_ratios(self.penalty, self.l1_ratios, "l1_ratios"))
        cs = np.logspace(-4, 4, int(self.Cs)) if isinstance(self.Cs, Integral) else np.ravel(self.Cs)
        if not cs.size:
            raise ValueError("Cs must give at least one value")
        order = np.argsort(cs, kind="stable")
        penalties = [_penalty(c, ratio) for ratio in ratios for c in cs[order]]
        means = []

        def arranged(values: NDArray[Any]) -> NDArray[Any]:
            return values.reshape(len(values), len(ratios), len(cs), *values.shape[2:])[:, :, np.argsort(order)]

        def choose(paths: Paths) -> Penalty:
            scores, fits = arranged(self._fold_scores(paths, data)), arranged(paths.parameters)
            # Of equal scores, the first C wins.
            judged = (scores.sum(axis=0, keepdims=True) if self.refit else scores).swapaxes(1, 2)
            best_cs, best_ratios = np.unravel_index(judged.reshape(len(judged), -1).argmax(axis=1), judged.shape[1:])
            means.append(fits[np.arange(len(fits)), best_ratios, best_cs].mean(axis=0))
            self.C_: Any = float(cs[best_cs].mean())
            self.l1_ratio_: Any = float(ratios[best_ratios].mean())
            self.scores_: Any = scores
            self.coefs_paths_: Any = fits if self.fit_intercept else fits[..., :-1]
            means.append(arranged(paths.iterations))
            return _penalty(self.C_, self.l1_ratio_)

        self._train(data, self._options(loss), Search(self.cv, data, len(penalties), lambda _: penalties, choose))
        (mean_fit, self.n_iter_), self.Cs_, self.l1_ratios_ = means, cs, ratios
        if not self.refit:
            self._adopt(mean_fit)
        if self.use_legacy_attributes:
            self._repeat_for_classes()

    def _fold_scores(self, paths: Paths, data: Data) -> NDArray[np.float64]:
        # The core weighs the test rows by their classes too, which scikit-learn does not.
        if self.class_weight is None and self.scoring in (None, "accuracy", "neg_log_loss"):
            return -paths.losses if self.scoring == "neg_log_loss" else paths.accuracies
        labels = self.classes_[data.y[:, 0].astype(np.intp)]
        return paths.scores(self, self.scoring or "accuracy", data, labels, data.weights)

    def _repeat_for_classes(self) -> None:
        def turned(values: NDArray[Any]) -> NDArray[Any]:
            return values[:, 0] if self.l1_ratios is None else values.swapaxes(1, 2)

        labels = self.classes_[-len(self.coef_) :]
        self.C_, self.l1_ratio_ = np.full(len(labels), self.C_), np.full(len(labels), self.l1_ratio_)
        self.scores_ = {label: turned(self.scores_) for label in labels}
        self.coefs_paths_ = {label: turned(self.coefs_paths_[..., k, :]) for k, label in enumerate(labels)}
        self.n_iter_ = turned(self.n_iter_)[np.newaxis]


def _ratios(penalty: str | None, given: ArrayLike | None, name: str) -> list[float]:
    """Return the shares of l1 that `penalty` and the `given` ones call for."""
    if penalty not in ("deprecated", "l1", "l2", "elasticnet", None):
        raise ValueError(f'penalty must be "l1", "l2", "elasticnet" or None, not {penalty!r}')
    if penalty == "elasticnet" and given is None:
        raise ValueError(f'penalty="elasticnet" needs {name}')
    if penalty in ("l1", "l2") or given is None:
        return [float(penalty == "l1")]
    return [check_number(ratio, name, 1) for ratio in np.ravel(given).tolist()]


def _penalty(c: Any, ratio: float) -> Penalty:
    if not (isinstance(c, Real) and float(c) > 0):
        raise ValueError(f"C must be a number above 0, not {c!r}")
    return ratio / float(c), (1 - ratio) / float(c)
