"""Least squares, with and without a ridge."""

from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin
from sklearn.metrics import check_scoring

from . import _core
from ._estimator import WithStdErrors, check_number, parameters
from ._inputs import Data
from ._regressor import LinearRegressor
from ._routing import SearchEstimator
from ._scoring import Scorer, comparable, scorer_arguments
from ._search import Paths, Penalty, Search, splits_of


@parameters
class LinearRegression(MultiOutputMixin, LinearRegressor, WithStdErrors):
    """Ordinary least squares, in place of :class:`sklearn.linear_model.LinearRegression`.

    Where columns are collinear, it returns the fit whose standardised coefficients are smallest.

    Parameters
    ----------
    fit_intercept : bool, default=True
    copy_X : bool, default=True
        Has no effect: X is never changed.
    tol : float, optional
        Solver "gd" stops when the gradient is this share of its size at zero (default 1e-6; 0 is off).
        Solver "auto" ignores it.
    tol_gap : float, optional
        Solver "auto" stops once the objective is within this fraction of its optimum. The default is 1e-9 for
        float32 data and 1e-13 for float64, and 1e-6 for the folds of a search.
    n_jobs : int, optional
        CPU threads; -1 is one for each core that the process may use. The default is the same, within
        ``OMP_NUM_THREADS`` and threadpoolctl's limit. Results do not depend on it.
    positive : bool, default=False
        Allow no negative coefficient.
    std_errors : {"classical", "robust"}, optional
        Estimate the uncertainty of the coefficients. "robust" is White's sandwich, HC0.
    weight_type : {"variance", "frequency"}, default="variance"
        What `sample_weight` means to `std_errors`: that a row's variance is inversely proportional to its
        weight, or that a weight of 3 counts as three observations.
    solver : str, default="auto"
        "gd" is textbook gradient descent. "auto", or any of scikit-learn's names, needs no tuning.
    learning_rate : float, optional
        The step of "gd", which it selects, in the data's own units. By default a safe one is picked.
    max_iter : int, optional
        The most iterations (default 100,000). Reaching it gives a ``ConvergenceWarning``.
    random_state : int or RandomState, optional
        Seeds the sample of rows that "auto" learns curvature from. Fits repeat exactly without it.
    device : {"auto", "gpu", "gpu:N", "gpu:all", "cpu", "reference"}, default="auto"
        "auto" takes a GPU only for jobs that repay its start-up and upload.
    verbose : int, default=0
        Print progress to standard error.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        Always float64.
    intercept_ : float or ndarray of shape (n_targets,)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had names.
    n_iter_ : int or ndarray of shape (n_targets,)
    loss_curve_ : list
        J, which is the mean loss plus any penalty, at each iteration from 0.
    report_ : dict
        The fields of ``downslope train --json``: the device and why, the stop reason, passes, notices.
    std_errors_, p_values_, intervals_, intercept_std_error_ : ndarray
        Only with `std_errors`.

    Examples
    --------
    >>> model = LinearRegression().fit([[0, 1], [1, 0], [1, 1], [2, 1]], [4, 3, 6, 8])
    >>> model.coef_.round(9), model.intercept_.round(9)
    (array([2., 3.]), np.float64(1.0))
    """

    copy_X: bool = True
    positive: bool = False

    _keeps_one_column = True


@parameters
class Ridge(MultiOutputMixin, LinearRegressor):
    """Least squares with an l2 penalty, in place of :class:`sklearn.linear_model.Ridge`.

    It minimises ``||y - Xw - b||^2 + alpha * ||w||^2``.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1.0
        The strength of the penalty.

    The other parameters, and the attributes, are those of :class:`LinearRegression`.

    Examples
    --------
    >>> Ridge(alpha=2.0).fit([[-1], [0], [1]], [-1, 0, 1]).coef_
    array([0.5])
    """

    alpha: ArrayLike = field(default=1.0, kw_only=False)
    copy_X: bool = True
    positive: bool = False

    _against_sum = True

    @property
    def solver_(self) -> str:
        """The solver that ran: "auto" or "gd"."""
        self._check_fitted()
        return str(self._account["solver"])

    def _penalties(self, targets: int) -> list[Penalty]:
        alphas = [check_number(alpha, "alpha") for alpha in np.ravel(self.alpha).tolist()]
        if len(alphas) not in (1, targets):
            raise ValueError(f"alpha has {len(alphas)} values but y has {targets} targets")
        return [(0.0, alpha) for alpha in alphas] * (targets // len(alphas))


@parameters
class RidgeCV(MultiOutputMixin, SearchEstimator, LinearRegressor):
    """:class:`Ridge` at the best of some penalties, in place of :class:`sklearn.linear_model.RidgeCV`.

    Parameters
    ----------
    alphas : array-like, default=(0.1, 1.0, 10.0)
    cv : int, splitter or iterable of splits, optional
        By default each row is left out in turn, which costs about three products ``X'X``.
        If ``fit`` is given ``groups``, the default is 5 folds that keep each group together.
    scoring : str or callable, optional
        By default, the negated mean squared error without `cv`, and R² with it unless some fold has only one row.
    store_cv_results : bool, default=False
        Without `cv`: keep each row's squared error or, with a `scoring`, its prediction.
    alpha_per_target : bool, default=False
        Without `cv`: choose for each target by itself.
    gcv_mode : optional
        Has no effect: the shape of X decides.

    Attributes
    ----------
    alpha_, best_score_ : float or ndarray of shape (n_targets,)
    cv_results_ : ndarray of shape (n_samples, n_alphas) or (n_samples, n_targets, n_alphas)

    The other parameters and attributes are those of :class:`LinearRegression`.
    """

    alphas: ArrayLike = field(default=(0.1, 1.0, 10.0), kw_only=False)
    scoring: Any = None
    store_cv_results: bool = False
    alpha_per_target: bool = False
    gcv_mode: str | None = None

    _against_sum = True

    def _fit(self, data: Data) -> None:
        alphas = np.array([check_number(alpha, "alphas") for alpha in np.ravel(self.alphas).tolist()])
        leaves_one_out = self.cv is None and not data.metadata.splitter
        if not alphas.size or (leaves_one_out and not alphas.all()):
            raise ValueError(f"alphas must be one or more numbers, and above 0 unless cv is given, not {self.alphas!r}")
        if leaves_one_out:
            self._choose_by_rows(data, alphas)
            return super()._fit(data)
        if self.store_cv_results or self.alpha_per_target:
            raise ValueError("store_cv_results and alpha_per_target need cv=None, and no groups")
        order = np.argsort(-alphas, kind="stable")

        def choose(paths: Paths) -> Penalty:
            scores = comparable(self._fold_scores(paths, data, alphas[order])).mean(axis=0)[np.argsort(order)]
            best = np.argmax(scores)
            self.alpha_: Any = float(alphas[best])
            self.best_score_: Any = float(scores[best])
            return 0.0, self.alpha_

        penalties = [(0.0, alpha) for alpha in alphas[order]]
        search = Search(splits_of(self.cv, data), data.x.shape[1], len(alphas), lambda _: penalties, choose)
        self._train(data, self._options(self._loss()), search)

    def _penalties(self, targets: int) -> list[Penalty]:
        return [(0.0, alpha) for alpha in np.broadcast_to(self.alpha_, targets).tolist()]

    def _scorer(self, data: Data, y: Any) -> Scorer:
        function = check_scoring(self, "r2" if self.scoring is None else self.scoring)
        return Scorer(function, y, scorer_arguments(function, data.metadata, data.weights))

    def _fold_scores(self, paths: Paths, data: Data, alphas: Any) -> Any:
        y, offsets = data.y[:, 0] if data.y.shape[1] == 1 else data.y, data.offsets
        if self.scoring is None:
            if any(len(split.test) == 1 for split in paths.splits):
                # One row has no variance, and so no R².
                return -2 * paths.losses / data.y.shape[1]
            if offsets is not None:
                y, offsets = y - offsets, None
            if y.ndim == 1:
                weights = np.ones(len(y)) if data.weights is None else data.weights
                variances = np.array([[np.cov(y[test], aweights=weights[test], ddof=0)] for _, test in paths.splits])
                if variances.all():
                    return 1 - 2 * paths.losses / variances
        models = [Ridge(alpha, fit_intercept=self.fit_intercept, n_jobs=self.n_jobs) for alpha in alphas]
        scorer = self._scorer(data, y)
        return np.array([paths.fold_scores(fold, models, scorer, data.x, offsets) for fold in range(len(paths.splits))])

    def _choose_by_rows(self, data: Data, alphas: Any) -> None:
        if len(data.y) < 2:
            raise ValueError("leaving one row out needs more than 1 sample")
        results = _core.leave_one_out(data, self._options(self._loss()), alphas.tolist())
        is_single = data.y.shape[1] == 1
        groups: list[Any] = [0] if is_single else [*range(data.y.shape[1])] if self.alpha_per_target else [slice(None)]
        if self.scoring is None:
            results **= 2
            if data.weights is not None:
                results *= data.weights[:, np.newaxis, np.newaxis]
            means = results.mean(axis=0)
            scores = np.array([-np.atleast_2d(means[group]).mean(axis=0) for group in groups])
        else:
            results, rows = data.y[..., np.newaxis] - results, np.flatnonzero(data.counted_rows())
            scores = np.empty((len(groups), len(alphas)))
            for group, own_scores in zip(groups, scores, strict=True):
                scorer, predictions = self._scorer(data, data.y[:, group]), np.moveaxis(results[rows, group], -1, 0)
                found = [scorer.on_rows([_Echo()], step, rows) for step in predictions]
                own_scores[:] = comparable(np.transpose(found))
        best = alphas[scores.argmax(axis=1)], scores.max(axis=1)
        self.alpha_ = best[0] if len(groups) > 1 else best[0].item()
        self.best_score_ = best[1] if len(groups) > 1 else best[1].item()
        if self.store_cv_results:
            self.cv_results_ = results

    def _drop_target_axis(self) -> None:
        super()._drop_target_axis()
        if self.store_cv_results:
            self.cv_results_ = self.cv_results_[:, 0]


class _Echo(LinearRegressor):
    """Lets a scorer judge predictions that are already made."""

    def predict(self, X: Any, *, offset: ArrayLike | None = None) -> Any:
        return X
