"""The estimators of the squared loss."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._estimator import LinearEstimator


class LinearRegression(LinearEstimator):
    """Ordinary least squares, in place of :class:`sklearn.linear_model.LinearRegression`.

    Where columns are collinear, it returns the fit whose standardised coefficients are smallest.

    Parameters
    ----------
    fit_intercept : bool, default=True
    copy_X : bool, default=True
        Has no effect: X is never changed.
    tol : float, optional
        Solver "gd" stops when the gradient is this share of its size at zero (default 1e-6; 0 is off).
        Solver "auto" always runs to its full accuracy.
    n_jobs : int, optional
        CPU threads. By default, ``OMP_NUM_THREADS`` or one a core. Results do not depend on it.
    positive : bool, default=False
        Allow no negative coefficient.
    solver : str, default="auto"
        "gd" is textbook gradient descent. "auto", or any of scikit-learn's names, needs no tuning.
    learning_rate : float, optional
        The step of "gd", which it selects, in the data's own units. By default a safe one is picked.
    max_iter : int, optional
        The most iterations (default 100,000). Reaching it gives a ``ConvergenceWarning``.
    random_state : int or RandomState, optional
        Seeds the sample of rows that "auto" learns curvature from. Fits repeat exactly without it.
    device : {"auto", "gpu", "gpu:N", "cpu", "reference"}, default="auto"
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
        J, which is half the mean squared error plus any penalty, at each iteration from 0.
    report_ : dict
        The fields of ``downslope train --json``: the device and why, the stop reason, passes, notices.

    Examples
    --------
    >>> model = LinearRegression().fit([[0, 1], [1, 0], [1, 1], [2, 1]], [4, 3, 6, 8])
    >>> model.coef_.round(9), round(model.intercept_, 9)
    (array([2., 3.]), 1.0)
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float | None = None,
        n_jobs: int | None = None,
        positive: bool = False,
        solver: str = "auto",
        learning_rate: float | None = None,
        max_iter: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        device: str = "auto",
        verbose: int = 0,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive
        self.solver = solver
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.random_state = random_state
        self.device = device
        self.verbose = verbose


class Ridge(LinearEstimator):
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

    def __init__(
        self,
        alpha: ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float | None = None,
        solver: str = "auto",
        positive: bool = False,
        random_state: int | np.random.RandomState | None = None,
        learning_rate: float | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.learning_rate = learning_rate
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _alphas(self, targets: int) -> list[float]:
        alphas = np.ravel(self.alpha)
        if alphas.dtype.kind not in "iuf" or not all(0 <= alpha < np.inf for alpha in alphas):
            raise ValueError(f"alpha must be a finite number of 0 or more, not {self.alpha!r}")
        if len(alphas) not in (1, targets):
            raise ValueError(f"alpha has {len(alphas)} values but y has {targets} targets")
        return [float(alpha) for alpha in alphas] * (targets // len(alphas))

    def _keeps_target_axis(self, y: NDArray[Any]) -> bool:
        # scikit-learn's Ridge, unlike its LinearRegression, flattens a y of one column.
        return y.ndim == 2 and y.shape[1] > 1
