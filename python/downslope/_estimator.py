"""What all the estimators share: the scikit-learn protocol around the core's fit."""

import json
import os
import sys
import warnings
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self, TypeVar, cast, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import validate_data

from . import _core
from ._arrays import as_matrix, as_row_values, as_slice, has_identity_link, scores
from ._cluster import Cluster
from ._dlpack import in_numpy_types
from ._inputs import Data, Metadata, Options
from ._lazy import is_lazy
from ._search import Search
from ._threads import thread_count

# scikit-learn's solvers all minimise the same objective, so their names all mean "auto".
_SOLVERS = "auto gd svd cholesky lsqr sparse_cg sag saga lbfgs liblinear newton-cg newton-cholesky".split()  # noqa: SIM905

_Class = TypeVar("_Class")


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def parameters(cls: type[_Class]) -> type[_Class]:
    """Give an estimator the constructor that its annotated parameters, and those of its bases, call for.

    Each default stays an attribute of the class, so a pickle from before a parameter existed reads its default.
    """
    return dataclass(cls, kw_only=True, repr=False, eq=False)


def check_number(value: Any, name: str, most: float = np.inf) -> float:
    """Return `value`, if it is a finite number from 0 to `most`."""
    if not (isinstance(value, Real) and 0 <= float(value) <= most and np.isfinite(float(value))):
        limits = "of 0 or more" if most == np.inf else f"from 0 to {most}"
        raise ValueError(f"{name} must be a finite number {limits}, not {value!r}")
    return float(value)


@parameters
class LinearEstimator(BaseEstimator):
    """The parameters and attributes of every estimator, which :class:`LinearRegression` describes."""

    fit_intercept: bool = True
    solver: str = "auto"
    learning_rate: float | None = None
    max_iter: int | None = None
    tol: float | None = None
    tol_gap: float | None = None
    random_state: int | np.random.RandomState | None = None
    device: str = "auto"
    n_jobs: int | None = None
    verbose: int = 0

    #: Whether scikit-learn adds this estimator's penalty to the sum of the losses, rather than to their mean.
    _against_sum: ClassVar[bool] = False
    #: The offsets of the rows that a scorer is about to predict, since it cannot pass them itself.
    _scoring_offsets = cast(ArrayLike | None, None)

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, *, offset: ArrayLike | None = None
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Contiguous arrays of float64, float32, float16, bfloat16, int8, uint8 and bool, and CSR matrices,
            are used in place and never changed. So are tensors on the CPU, and a :class:`DeviceMatrix`.
            A Dask array or frame is fitted on its cluster.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            For a classifier, labels. A class whose rows have no weight is left out of ``classes_``.
        sample_weight : array-like of shape (n_samples,), optional
        offset : array-like of shape (n_samples,), optional
            A known part of each row's score. For an exposure, pass its logarithm.
            For two classes it is a part of the log-odds; more classes take none.

        Returns
        -------
        self
        """
        self._fit_rows(X, in_numpy_types(y), sample_weight, offset, Metadata())
        return self

    @property
    def report_(self) -> dict[str, Any]:
        """The fields of ``downslope train --json``. Naming a million coefficients takes a while, so it waits."""
        self._check_fitted()
        return {**json.loads(self._model.parameters()), **self._account}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as the JSON that ``downslope predict`` and :func:`downslope.load` read."""
        self._check_fitted()
        self._present_model().save(path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _fit_rows(self, X: Any, y: Any, sample_weight: Any, offset: Any, metadata: Metadata) -> None:
        """Do the work of ``fit``, whose signature differs between estimators."""
        raise NotImplementedError

    def _cluster(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Cluster | None:
        """Put the partitions of a Dask collection on their workers."""
        if is_lazy(X) and hasattr(self, "cv"):
            raise ValueError(f"{type(self).__name__} needs all the rows on one machine; call X.compute() first")
        return Cluster(X, y, sample_weight, offset, is_classifier(self)) if is_lazy(X) else None

    def _features(self, X: ArrayLike, y: ArrayLike) -> Any:
        """Check the parameters, note the columns, and return X as the core takes it."""
        self._check_parameters()
        x = as_matrix(X, self)
        if hasattr(X, "columns") or y is None:
            validate_data(self, X if hasattr(X, "columns") else x, y, skip_check_array=True)
        else:
            # Asking scikit-learn whether an array has column names takes a third of a small fit's time.
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = x.shape[1]
        return x

    def _data(
        self, x: Any, y: ArrayLike, targets: NDArray[Any], weights: ArrayLike | None, offset: ArrayLike | None
    ) -> Data:
        """Put a data set together. `targets` are the numbers that `y` stands for."""
        columns, rows = targets.reshape(len(targets), -1), x.shape[0]
        unnamed = [getattr(y, "name", None) or "y"] if columns.shape[1] == 1 else range(columns.shape[1])
        return Data(
            x=x,
            y=columns,
            weights=as_row_values(weights, "sample_weight", rows),
            offsets=as_row_values(offset, "offset", rows),
            feature_names=self.feature_names_in_.tolist() if hasattr(self, "feature_names_in_") else None,
            target_names=[str(name) for name in getattr(y, "columns", unnamed)],
            classes=[],
        )

    def _options(self, loss: tuple[str, float | None], penalty: tuple[float, float] = (0.0, 0.0)) -> Options:
        descends = self.solver == "gd" or self.learning_rate is not None
        std_errors = getattr(self, "std_errors", None)
        return Options(
            loss=loss,
            penalty=penalty,
            against_sum=self._against_sum,
            intercept=bool(self.fit_intercept),
            positive=bool(getattr(self, "positive", False)),
            std_errors="classical" if std_errors is True else std_errors or None,
            frequency_weights=getattr(self, "weight_type", None) == "frequency",
            start=None,
            gradient_descent=descends,
            learning_rate=self.learning_rate,
            max_iter=self.max_iter,
            # scikit-learn's direct solvers ignore `tol`, and code that sets it expects an exact answer all the same.
            tol=self.tol if descends else None,
            tol_gap=self.tol_gap,
            seed=0 if self.random_state is None else int(check_random_state(self.random_state).randint(2**31 - 1)),
            device=self.device,
            threads=thread_count(self.n_jobs),
        )

    def _with_warm_start(self, options: Options, data: Data) -> Options:
        """Return `options`, starting from the last fit if that was asked for and its parameters suit `data`."""
        if not (getattr(self, "warm_start", False) and hasattr(self, "_model")):
            return options
        coefficients, (loss, _) = np.atleast_2d(self._dense_coef()), options.loss
        outputs = len(data.classes) if loss == "multinomial" else data.y.shape[1]
        has_same_link = has_identity_link(loss) == has_identity_link(self._model.loss)
        if not has_same_link or coefficients.shape != (outputs, data.x.shape[1]):
            return options
        return replace(options, start=np.column_stack([coefficients, np.zeros(outputs) + self.intercept_]))

    def _train(self, data: Data, options: Options, search: Search | None = None) -> None:
        """Fit, and set the attributes. Those of the parameters have a row for each output."""
        if data.cluster:
            data.cluster.begin(data, options, self.n_jobs)
        fit = _core.fit(data, options, search, _show_progress if self.verbose else None)
        account: dict[str, Any] = json.loads(fit.account)
        if self.verbose:
            print(f"{fit.stop}; {account['passes']} passes on {account['device']['name']}", file=sys.stderr)
        if not account["converged"]:
            message = "; ".join([f"The fit did not converge: {fit.stop}", *account["notices"]])
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        else:
            for notice in fit.warnings:
                warnings.warn(notice, stacklevel=5)
        self._model: _core.Model = fit.model
        self._account = account
        self.intercept_: Any = fit.model.intercepts
        self.coef_: NDArray[np.float64] = fit.model.coefficients.reshape(len(self.intercept_), -1)
        # The fit of a sample that solver "auto" starts from counts as an iteration, if none follows.
        self.n_iter_: Any = max(account["iterations"], int(options.start is None and options.max_iter != 0))
        self._gap: Any = fit.gap
        self.loss_curve_: list[Any] = fit.history
        self._estimates = np.reshape(fit.estimates, (len(self.coef_), -1, 4)) if fit.estimates else None

    def _train_each(self, data: Data, options: Options, penalties: list[tuple[float, float]]) -> None:
        """As `_train`, for targets that cannot share their passes."""
        if data.cluster:
            raise ValueError("on a cluster, several targets must share one l2 penalty; fit each by itself")
        fits = []
        for k, (name, penalty) in enumerate(zip(data.target_names, penalties, strict=True)):
            alone = replace(data, y=data.y[:, k : k + 1], target_names=[name])
            start = None if options.start is None else options.start[k : k + 1]
            self._train(alone, replace(options, penalty=penalty, start=start))
            fits.append((self.coef_[0], self.intercept_[0], self.n_iter_, self.loss_curve_, self._account, self._gap))
        coefficients, intercepts, iterations, curves, accounts, gaps = zip(*fits, strict=True)
        self.coef_, self.intercept_, self.n_iter_ = np.array(coefficients), np.array(intercepts), np.array(iterations)
        self._model = self._model.replace(data.target_names, intercepts, self.coef_.ravel())
        self.loss_curve_, self._account, self._gap = list(curves), _merge(accounts), np.array(gaps)

    def _scores(self, X: ArrayLike, offset: ArrayLike | None) -> NDArray[Any]:
        """Return a column of scores for each output. They follow ``coef_``, which users may change."""
        self._check_fitted()
        if hasattr(X, "columns"):
            validate_data(self, X, reset=False, skip_check_array=True)
        x = as_matrix(X, self)
        is_usual = x.shape[1] == self.coef_.shape[-1] and not hasattr(self, "feature_names_in_")
        if not (is_usual or hasattr(X, "columns")):
            validate_data(self, x, reset=False, skip_check_array=True)
        needs_offset = hasattr(self, "_model") and self._model.has_offset
        offset = self._scoring_offsets if offset is None else offset
        return scores(x, self._dense_coef(), self.intercept_, offset, needs_offset, thread_count(self.n_jobs))

    def _dense_coef(self) -> NDArray[np.float64]:
        coefficients: Any = self.coef_
        return as_slice(coefficients.toarray() if sparse.issparse(coefficients) else coefficients, np.float64)

    def _adopt(self, parameters: NDArray[np.float64], offsets: ArrayLike | None = None) -> None:
        """Take on the `parameters` of one fit of a path, for a scorer of rows that have these `offsets`."""
        own = parameters[0] if len(parameters) == 1 and not is_classifier(self) else parameters
        self.coef_, self.intercept_, self._scoring_offsets = own[..., :-1], own[..., -1], offsets

    def _present_model(self) -> _core.Model:
        intercepts = np.zeros(len(self._model.intercepts)) + self.intercept_
        coefficients = self._dense_coef().ravel()
        return self._model.replace(self._model.targets, intercepts.tolist(), coefficients)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")

    def _check_parameters(self) -> None:
        for name in ("fit_intercept", "positive"):
            check_scalar(getattr(self, name, False), name, (bool, np.bool_))
        check_scalar(self.device, "device", str)
        for name, kind in (("learning_rate", Real), ("tol", Real), ("tol_gap", Real), ("max_iter", Integral)):
            if getattr(self, name) is not None:
                check_scalar(getattr(self, name), name, kind, min_val=0)
        if self.n_jobs is not None:
            check_scalar(self.n_jobs, "n_jobs", Integral)
        if self.solver not in _SOLVERS:
            raise ValueError(f"solver must be one of {', '.join(_SOLVERS)}, not {self.solver!r}")
        if self.solver == "liblinear" and self.fit_intercept:
            message = 'solver="liblinear" means "auto" here; liblinear would have penalised the intercept too'
            warnings.warn(message, stacklevel=5)
        if (kind_of_errors := getattr(self, "std_errors", None)) not in (None, False, True, "classical", "robust"):
            raise ValueError(f'std_errors must be None, "classical" or "robust", not {kind_of_errors!r}')
        if (weight_type := getattr(self, "weight_type", "variance")) not in ("variance", "frequency"):
            raise ValueError(f'weight_type must be "variance" or "frequency", not {weight_type!r}')


@parameters
class WithStdErrors(LinearEstimator):
    """The parameters of standard errors, and the attributes that they bring."""

    std_errors: str | bool | None = None
    weight_type: str = "variance"

    @property
    def std_errors_(self) -> NDArray[np.float64]:
        """The standard error of each entry of ``coef_``, or NaN where it cannot be estimated."""
        return self._figures()[:, :-1, 0].reshape(self.coef_.shape)

    @property
    def p_values_(self) -> NDArray[np.float64]:
        """The two-sided p-value of each entry of ``coef_``."""
        return self._figures()[:, :-1, 1].reshape(self.coef_.shape)

    @property
    def intervals_(self) -> NDArray[np.float64]:
        """The 95% confidence interval of each entry of ``coef_``, along one more axis."""
        return self._figures()[:, :-1, 2:].reshape(*self.coef_.shape, 2)

    @property
    def intercept_std_error_(self) -> Any:
        """The standard error of ``intercept_``. Its p-value and its interval are in ``report_``."""
        errors = self._figures()[:, -1, 0]
        return errors if np.ndim(self.intercept_) else errors.item()

    def _figures(self) -> NDArray[np.float64]:
        self._check_fitted()
        if self._estimates is None:
            raise AttributeError('there are no standard errors; fit with std_errors="classical" or "robust"')
        return self._estimates


def _show_progress(iteration: int, objective: float) -> None:
    print(f"iteration {iteration}: J = {objective:.9g}", file=sys.stderr)


def _merge(accounts: tuple[dict[str, Any], ...]) -> dict[str, Any]:
    """Make one account of the fits of several targets. Its metrics and penalties are their means."""
    merged = dict(min(accounts, key=lambda account: account["converged"]))
    for key in ("objective", "iterations", "passes", "gpu_passes"):
        merged[key] = sum(account[key] for account in accounts)
    for key in ("l1", "l2"):
        merged[key] = float(np.mean([account[key] for account in accounts]))
    known = [key for key in merged["metrics"] if all(account["metrics"].get(key) is not None for account in accounts)]
    merged["metrics"] = {key: float(np.mean([account["metrics"][key] for account in accounts])) for key in known}
    merged["notices"] = list(dict.fromkeys(notice for account in accounts for notice in account["notices"]))
    merged["seconds"] = {key: sum(account["seconds"][key] for account in accounts) for key in merged["seconds"]}
    return merged
