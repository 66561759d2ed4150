"""What all the estimators share: the scikit-learn protocol around the core's fit."""

import json
import os
import sys
import warnings
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import validate_data

from . import _core
from ._arrays import as_floats, as_weights

# scikit-learn's solvers all minimise the same objective, so their names all mean "auto".
_SOLVERS = ("auto", "gd", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


@dataclass
class Options:
    """The options of one fit, as the core takes them."""

    alpha: float
    intercept: bool
    positive: bool
    gradient_descent: bool
    learning_rate: float | None
    max_iter: int | None
    tol: float | None
    seed: int
    device: str
    threads: int | None


class LinearEstimator(MultiOutputMixin, RegressorMixin, BaseEstimator):
    fit_intercept: bool
    positive: bool
    solver: str
    learning_rate: float | None
    max_iter: int | None
    tol: float | None
    random_state: int | np.random.RandomState | None
    device: str
    n_jobs: int | None
    verbose: int

    coef_: NDArray[np.float64]
    intercept_: float | NDArray[np.float64]
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]
    n_iter_: int | NDArray[np.int64]
    loss_curve_: list[float] | list[list[float]]
    report_: dict[str, Any]

    def _alphas(self, targets: int) -> list[float]:
        """Return scikit-learn's ridge penalty for each target."""
        return [0.0] * targets

    def _keeps_target_axis(self, y: NDArray[Any]) -> bool:
        return y.ndim == 2

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Contiguous float32 and float64 arrays are used in place and never changed.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        self
        """
        self._check_parameters()
        x = as_floats(X, "X", ensure_2d=True, estimator=self)
        validate_data(self, X if hasattr(X, "columns") else x, y, skip_check_array=True)
        targets = as_floats(y, "y", ensure_2d=False, estimator=self)
        weights = as_weights(sample_weight, len(x))
        names = self.feature_names_in_.tolist() if hasattr(self, "feature_names_in_") else None

        columns = targets.reshape(len(targets), -1).T
        models, reports, curves = [], [], []
        for column, alpha in zip(columns, self._alphas(len(columns)), strict=True):
            progress = _show_progress if self.verbose else None
            model, text, stop, curve = _core.fit(x, column, weights, names, self._options(alpha), progress)
            report = json.loads(text)
            if self.verbose:
                print(f"{stop}; {report['passes']} passes on {report['device']['name']}", file=sys.stderr)
            if not report["converged"]:
                warnings.warn(f"The fit did not converge: {stop}.", ConvergenceWarning, stacklevel=2)
            models.append(model)
            reports.append(report)
            curves.append(curve)

        # The fit of a sample that solver "auto" starts from counts as an iteration, if none follows.
        iterations = [max(report["iterations"], 1) for report in reports]
        self._model, self._target = models[0], str(getattr(y, "name", None) or "y")
        if self._keeps_target_axis(targets):
            self.coef_ = np.array([model.coefficients for model in models])
            self.n_iter_, self.loss_curve_, self.report_ = np.array(iterations), curves, _merge(reports, y)
        else:
            self.coef_ = models[0].coefficients
            self.n_iter_, self.loss_curve_, self.report_ = iterations[0], curves[0], reports[0]
        intercepts = [model.intercept for model in models]
        self.intercept_ = np.array(intercepts) if targets.ndim == 2 and self.fit_intercept else intercepts[0]
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Predict the target of each row of `X`.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            It is float32 if `X` is. Sums are taken in float64 either way.
        """
        self._check_fitted()
        if hasattr(X, "columns"):
            validate_data(self, X, reset=False, skip_check_array=True)
        x = as_floats(X, "X", ensure_2d=True, estimator=self)
        is_usual = x.shape[1] == self.coef_.shape[-1] and not hasattr(self, "feature_names_in_")
        if not (is_usual or hasattr(X, "columns")):
            validate_data(self, x, reset=False, skip_check_array=True)

        coefficients, threads = np.ascontiguousarray(self.coef_, dtype=np.float64), self._threads()
        if coefficients.ndim == 1:
            return _core.predict(x, coefficients, np.asarray(self.intercept_).item(), threads)
        intercepts = np.broadcast_to(self.intercept_, len(coefficients))
        return np.column_stack(
            [_core.predict(x, *model, threads) for model in zip(coefficients, intercepts, strict=True)]
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as the JSON that ``downslope predict`` and :func:`downslope.load` read."""
        self._check_fitted()
        if self.coef_.size != self.n_features_in_:
            raise ValueError("a model file holds one target; fit and save each by itself, or use pickle")
        self._model.replace(self._target, np.asarray(self.intercept_).item(), self.coef_.ravel().tolist()).save(path)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _check_parameters(self) -> None:
        check_scalar(self.fit_intercept, "fit_intercept", (bool, np.bool_))
        check_scalar(self.positive, "positive", (bool, np.bool_))
        check_scalar(self.device, "device", str)
        for name, kind in (("learning_rate", Real), ("tol", Real), ("max_iter", Integral)):
            if getattr(self, name) is not None:
                check_scalar(getattr(self, name), name, kind, min_val=0)
        if self.n_jobs is not None:
            check_scalar(self.n_jobs, "n_jobs", Integral)
        if self.solver not in _SOLVERS:
            raise ValueError(f"solver must be one of {', '.join(_SOLVERS)}, not {self.solver!r}")

    def _options(self, alpha: float) -> Options:
        descends = self.solver == "gd" or self.learning_rate is not None
        return Options(
            alpha=alpha,
            intercept=bool(self.fit_intercept),
            positive=bool(self.positive),
            gradient_descent=descends,
            learning_rate=self.learning_rate,
            max_iter=self.max_iter,
            # scikit-learn's direct solvers ignore `tol`, and code that sets it expects an exact answer all the same.
            tol=self.tol if descends else None,
            seed=0 if self.random_state is None else int(check_random_state(self.random_state).randint(2**31 - 1)),
            device=self.device,
            threads=self._threads(),
        )

    def _threads(self) -> int | None:
        if self.n_jobs is None or self.n_jobs == -1:
            # joblib sets this in its workers, so that together they do not oversubscribe the cores.
            limit = os.environ.get("OMP_NUM_THREADS", "")
            return int(limit) or None if limit.isdecimal() else None
        return self.n_jobs if self.n_jobs > 0 else max((os.cpu_count() or 1) + 1 + self.n_jobs, 1)


def _show_progress(iteration: int, objective: float) -> None:
    print(f"iteration {iteration}: J = {objective:.9g}", file=sys.stderr)


def _merge(reports: list[dict[str, Any]], y: ArrayLike) -> dict[str, Any]:
    """Make one report of those for several targets: what differs by target gains a level keyed by its name."""
    names = [str(name) for name in getattr(y, "columns", range(len(reports)))]
    merged = dict(min(reports, key=lambda report: report["converged"]))
    for key in ("intercept", "coefficients", "metrics"):
        merged[key] = {name: report[key] for name, report in zip(names, reports, strict=True)}
    for key in ("objective", "iterations", "passes", "gpu_passes"):
        merged[key] = sum(report[key] for report in reports)
    merged["seconds"] = {"read": 0.0, "fit": sum(report["seconds"]["fit"] for report in reports)}
    return merged
