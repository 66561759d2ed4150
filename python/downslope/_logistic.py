"""The classifiers: logistic regression for two classes, and its multinomial form for more."""

import warnings
from dataclasses import field
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import check_scoring

from ._classifier import LinearClassifier
from ._dlpack import in_numpy_types
from ._estimator import WithStdErrors, check_number, parameters
from ._inputs import Data
from ._lazy import is_lazy, predictions_with_rows
from ._routing import SearchEstimator
from ._scoring import Scorer, comparable, has_scores, knowing_classes, scorer_arguments
from ._search import Paths, Penalty, Search, splits_of


@parameters
class LogisticRegression(LinearClassifier, WithStdErrors):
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
        Start from the last fit, if it had as many features and classes.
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
        if self.penalty is None and self.C not in (1, np.inf):
            warnings.warn(f"Setting penalty=None will ignore the C of {self.C}", stacklevel=4)
        if self.l1_ratio and self.l1_ratio != ratio:
            warnings.warn(f"Setting penalty={self.penalty!r} will ignore the l1_ratio of {self.l1_ratio}", stacklevel=4)
        options = self._options(loss, _penalty(np.inf if self.penalty is None else self.C, ratio))
        self._train(data, self._with_warm_start(options, data))
        self.n_iter_ = np.array([self.n_iter_], dtype=np.int32)


@parameters
class LogisticRegressionCV(SearchEstimator, LinearClassifier):
    """:class:`LogisticRegression` at the best `C`, in place of scikit-learn's estimator of this name.

    Parameters
    ----------
    Cs : int or array-like, default=10
        The values, or how many to take from 1e-4 to 1e4.
    l1_ratios : array-like, optional
    cv : int, splitter or iterable of splits, optional
        By default, 5 stratified folds, or as many as the largest class has rows if that is fewer.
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
    scoring: Any = None
    refit: bool = True
    use_legacy_attributes: bool = True

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        **params: Any,
    ) -> float:
        """Return what `scoring` makes of `X` and `y`. `params` is any metadata that the scorer has requested."""
        metadata = self._route("score", sample_weight, params)
        if self.scoring is None:
            return super().score(X, y, sample_weight, offset=offset)
        self._check_fitted()
        model = self._unfitted(np.ravel(self.C_)[0], np.ravel(self.l1_ratio_)[0])
        scorer = knowing_classes(check_scoring(self, self.scoring), self.classes_, for_folds=False)
        arguments = scorer_arguments(scorer, metadata, sample_weight)
        if is_lazy(X):
            # Only the rows' scores are gathered, and a model that passes them through stands in for this one.
            scores, rows = predictions_with_rows(self, "decision_function", X, offset, y=y, **arguments)
            X, y, outputs = scores.reshape(len(scores), -1), rows["y"], self.coef_.shape[0]
            arguments = {name: rows[name] for name in arguments}
            model._adopt(np.eye(outputs, outputs + 1))
        else:
            for name in vars(self).keys() & {"coef_", "intercept_", "n_features_in_", "feature_names_in_", "_model"}:
                setattr(model, name, getattr(self, name))
            model._scoring_offsets = offset
        return float(scorer(model, X, in_numpy_types(y), **arguments))

    def _scores_with_scorer(self) -> bool:
        return True

    def _unfitted(self, c: float, ratio: float) -> LogisticRegression:
        """Return the plain estimator that a scorer is shown. This one's ``score`` would call the scorer again."""
        model = LogisticRegression(C=c, l1_ratio=ratio, fit_intercept=self.fit_intercept, n_jobs=self.n_jobs)
        model.classes_ = self.classes_
        return model

    def _fit(self, data: Data, loss: tuple[str, None]) -> None:
        if self.penalty is None:
            raise ValueError("penalty=None leaves nothing to search for; use LogisticRegression")
        ratios = np.array(_ratios(self.penalty, self.l1_ratios, "l1_ratios"))
        cs = np.logspace(-4, 4, int(self.Cs)) if isinstance(self.Cs, Integral) else np.ravel(self.Cs)
        if not cs.size:
            raise ValueError("Cs must give at least one value")
        order = np.argsort(cs, kind="stable")
        settings = [(c, ratio) for ratio in ratios for c in cs[order]]
        penalties = [_penalty(c, ratio) for c, ratio in settings]
        splits = splits_of(self.cv, data, self.classes_)
        means = []

        def arranged(values: NDArray[Any]) -> NDArray[Any]:
            return values.reshape(len(values), len(ratios), len(cs), *values.shape[2:])[:, :, np.argsort(order)]

        def choose(paths: Paths) -> Penalty:
            lacks_a_class = paths.settle_unseen_classes(data) if self.fit_intercept else np.zeros(len(splits), bool)
            scores = arranged(self._fold_scores(paths, data, settings, lacks_a_class))
            fits = arranged(paths.parameters)
            if self.refit:
                judged, averaged = comparable(scores).sum(axis=0, keepdims=True), fits
            else:
                # The mean with a fit that gives some class no chance would give it none either.
                folds = has_scores(scores) & (~lacks_a_class | lacks_a_class.all())
                judged, averaged = comparable(scores[folds]), fits[folds]
            # Of equal scores, the first C wins.
            judged = judged.swapaxes(1, 2)
            best_cs, best_ratios = np.unravel_index(judged.reshape(len(judged), -1).argmax(axis=1), judged.shape[1:])
            means.append(averaged[np.arange(len(averaged)), best_ratios, best_cs].mean(axis=0))
            self.C_: Any = float(cs[best_cs].mean())
            self.l1_ratio_: Any = float(ratios[best_ratios].mean())
            self.scores_: Any = scores
            self.coefs_paths_: Any = fits if self.fit_intercept else fits[..., :-1]
            means.append(arranged(paths.iterations))
            return _penalty(self.C_, self.l1_ratio_)

        search = Search(splits, data.x.shape[1], len(penalties), lambda _: penalties, choose)
        self._train(data, self._options(loss), search)
        (mean_fit, self.n_iter_), self.Cs_, self.l1_ratios_ = means, cs, ratios
        if not self.refit:
            self._adopt(mean_fit)
        if self.use_legacy_attributes:
            self._repeat_for_classes()

    def _fold_scores(
        self, paths: Paths, data: Data, settings: list[tuple[float, float]], lacks_a_class: NDArray[np.bool_]
    ) -> NDArray[np.float64]:
        """Return the score of each fold at each C and l1 ratio of `settings`."""
        # The core weighs the test rows by their classes too, which scikit-learn does not.
        if self.class_weight is None and self.scoring in (None, "accuracy"):
            return paths.accuracies
        scores = -paths.losses
        is_known = ~lacks_a_class & (self.class_weight is None and self.scoring == "neg_log_loss")
        if not is_known.all():
            function = check_scoring(self, "accuracy" if self.scoring is None else self.scoring)
            function = knowing_classes(function, self.classes_, for_folds=True)
            labels = self.classes_[data.y[:, 0].astype(np.intp)]
            scorer = Scorer(function, labels, scorer_arguments(function, data.metadata, data.weights))
            models = [self._unfitted(c, ratio) for c, ratio in settings]
            for fold in np.flatnonzero(~is_known).tolist():
                scores[fold] = paths.fold_scores(fold, models, scorer, data.x, data.offsets)
        return scores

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
