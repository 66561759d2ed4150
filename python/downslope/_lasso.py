"""Least squares with an l1 penalty."""

from dataclasses import field
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import MultiOutputMixin
from sklearn.utils.metadata_routing import UNUSED

from ._dlpack import in_numpy_types
from ._estimator import check_number, parameters
from ._inputs import Data, Metadata
from ._regressor import LinearRegressor
from ._routing import SearchEstimator
from ._search import Paths, Penalty, Search, splits_of


@parameters
class _WithL1(LinearRegressor):
    positive: bool = False
    precompute: Any = False
    copy_X: bool = True
    selection: str = "cyclic"

    @property
    def sparse_coef_(self) -> Any:
        """``coef_`` as a sparse matrix."""
        return sparse.csr_matrix(self.coef_)

    @property
    def dual_gap_(self) -> Any:
        """For each target, the solver's estimate of how far the objective is above its optimum.

        It is infinite if the fit ended without such an estimate, as at ``max_iter`` or with solver "gd".
        """
        self._check_fitted()
        return np.zeros(self.coef_.shape[:-1]) + self._gap


@parameters
class Lasso(MultiOutputMixin, _WithL1):
    """Least squares with an l1 penalty, in place of :class:`sklearn.linear_model.Lasso`.

    It minimises ``||y - Xw - b||^2 / (2 n) + alpha * ||w||_1``. Coefficients that are left out are exactly 0.

    Parameters
    ----------
    alpha : float, default=1.0
    warm_start : bool, default=False
        Start from the last fit.
    precompute, selection : optional
        Have no effect: they do not change the optimum.

    The other parameters, and the attributes, are those of :class:`LinearRegression`.

    Examples
    --------
    >>> Lasso(alpha=0.5).fit([[-1, 0], [1, 0], [0, 1], [0, -1]], [-4, 4, 0.5, -0.5]).coef_.round(9)
    array([3., 0.])
    """

    alpha: float = field(default=1.0, kw_only=False)
    warm_start: bool = False

    __metadata_request__fit: ClassVar = {"check_input": UNUSED}

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        check_input: bool = True,
        *,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Fit the model, as :meth:`LinearRegression.fit` does.

        `check_input` has no effect, because the fit's own first pass does the checks.
        """
        self._fit_rows(X, in_numpy_types(y), sample_weight, offset, Metadata())
        return self

    def _penalties(self, targets: int) -> list[Penalty]:
        alpha, ratio = check_number(self.alpha, "alpha"), check_number(getattr(self, "l1_ratio", 1), "l1_ratio", 1)
        return [(alpha * ratio, alpha * (1 - ratio))] * targets


@parameters
class ElasticNet(Lasso):
    """Least squares with both penalties, in place of :class:`sklearn.linear_model.ElasticNet`.

    The penalty is ``alpha * (l1_ratio * ||w||_1 + (1 - l1_ratio) * ||w||^2 / 2)``. All else is as for :class:`Lasso`.
    """

    l1_ratio: float = 0.5


@parameters
class LassoCV(SearchEstimator, _WithL1):
    """:class:`Lasso` at the best penalty of a path, in place of :class:`sklearn.linear_model.LassoCV`.

    Parameters
    ----------
    alphas : int or array-like, default=100
        The penalties, or how many to take from the least that leaves no coefficient down to `eps` times that.
    eps : float, default=1e-3
    cv : int, splitter or iterable of splits, optional
        By default, 5 folds.

    Attributes
    ----------
    alpha_ : float
    alphas_ : ndarray of shape (n_alphas,)
    mse_path_ : ndarray of shape (n_alphas, n_folds)

    The other parameters and attributes are those of :class:`Lasso`.
    """

    alphas: int | ArrayLike = 100
    eps: float = 1e-3

    def _fit(self, data: Data) -> None:
        ratios = [check_number(ratio, "l1_ratio", 1) for ratio in np.ravel(getattr(self, "l1_ratio", 1)).tolist()]
        is_automatic = isinstance(self.alphas, Integral)
        if is_automatic and not (all(ratios) and check_number(self.eps, "eps") > 0):
            raise ValueError("with an l1_ratio or an eps of 0 there is no path to find; give alphas")
        given = [] if is_automatic else [check_number(alpha, "alphas") for alpha in np.ravel(self.alphas).tolist()]
        count = np.asarray(self.alphas).item() if is_automatic else len(given)
        if count < 1 or not ratios:
            raise ValueError("alphas and l1_ratio must each give at least one value")
        grid = np.empty((len(ratios), count))

        def penalties(largest: float) -> list[Penalty]:
            for alphas, ratio in zip(grid, ratios, strict=True):
                alphas[:] = sorted(given, reverse=True) or _path(largest / ratio, self.eps, count)
            return [(a * ratio, a * (1 - ratio)) for alphas, ratio in zip(grid, ratios, strict=True) for a in alphas]

        def choose(paths: Paths) -> Penalty:
            errors = 2 * paths.losses.T.reshape(*grid.shape, -1)
            best = np.unravel_index(errors.mean(axis=-1).argmin(), grid.shape)
            self.alpha_, ratio = float(grid[best]), ratios[best[0]]
            self.alphas_, self.mse_path_ = grid if is_automatic and len(grid) > 1 else grid[0], errors.squeeze()
            if hasattr(self, "l1_ratio"):
                self.l1_ratio_ = ratio
            return self.alpha_ * ratio, self.alpha_ * (1 - ratio)

        search = Search(splits_of(self.cv, data), data.x.shape[1], grid.size, penalties, choose, is_automatic)
        self._train(data, self._options(self._loss()), search)


@parameters
class ElasticNetCV(LassoCV):
    """:class:`ElasticNet` at the best penalty, in place of :class:`sklearn.linear_model.ElasticNetCV`.

    `l1_ratio` may be several, each with a path of its own. ``l1_ratio_`` is then the best, and
    ``alphas_`` and ``mse_path_`` gain a first axis. All else is as for :class:`LassoCV`.
    """

    l1_ratio: ArrayLike = 0.5


def _path(largest: float, share: float, count: int) -> NDArray[np.float64]:
    least = float(np.finfo(np.float64).resolution)
    return np.geomspace(largest, largest * share, count) if largest > least else np.full(count, least)
