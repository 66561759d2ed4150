"""The estimators of counts, of positive amounts, and of amounts with outliers."""

from typing import Any

from ._estimator import WithStdErrors, check_number, parameters
from ._regressor import LinearRegressor
from ._search import Penalty


@parameters
class _Penalised(LinearRegressor, WithStdErrors):
    alpha: float = 1.0
    l1_ratio: float = 0.0
    warm_start: bool = False

    def _penalties(self, targets: int) -> list[Penalty]:
        alpha, ratio = check_number(self.alpha, "alpha"), check_number(self.l1_ratio, "l1_ratio", 1)
        return [(alpha * ratio, alpha * (1 - ratio))]


class _Deviance(_Penalised):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self._power() != 0 or getattr(self, "link", None) == "log"
        return tags


class PoissonRegressor(_Deviance):
    """Counts, with a log link, in place of :class:`sklearn.linear_model.PoissonRegressor`.

    It minimises half the mean deviance plus ``alpha * ||w||^2 / 2``.

    Parameters
    ----------
    alpha : float, default=1.0
        Standard errors need 0.
    l1_ratio : float, default=0.0
        The share of `alpha` that is an l1 penalty, as in :class:`ElasticNet`.
    warm_start : bool, default=False
        Start from the last fit.

    The other parameters, and the attributes, are those of :class:`LinearRegression`.

    Examples
    --------
    >>> import numpy as np
    >>> claims, years = [1, 3, 8, 16], [1, 3, 2, 4]
    >>> model = PoissonRegressor(alpha=0).fit([[0], [0], [1], [1]], claims, offset=np.log(years))
    >>> np.exp(model.coef_).round(9)
    array([4.])
    """

    def _loss(self) -> tuple[str, float | None]:
        return "poisson", None

    def _power(self) -> float:
        return 1.0


class GammaRegressor(_Deviance):
    """Positive amounts, with a log link, in place of :class:`sklearn.linear_model.GammaRegressor`.

    The parameters and the attributes are those of :class:`PoissonRegressor`.
    """

    def _loss(self) -> tuple[str, float | None]:
        return "gamma", None

    def _power(self) -> float:
        return 2.0


@parameters
class TweedieRegressor(_Deviance):
    """Amounts whose variance follows a power of their mean, in place of scikit-learn's estimator of this name.

    Parameters
    ----------
    power : float, default=0.0
        0, or from 1 to 10. Between 1 and 2 it suits amounts that are often 0.
    link : {"auto", "log", "identity"}, default="auto"
        "auto" is "identity" for a power of 0, the only one that takes it, and otherwise "log".

    The other parameters, and the attributes, are those of :class:`PoissonRegressor`.
    """

    power: float = 0.0
    link: str = "auto"

    def _loss(self) -> tuple[str, float | None]:
        power = check_number(self.power, "power")
        if self.link not in ("auto", "log") and (self.link != "identity" or power != 0):
            raise ValueError(f'link must be "auto" or "log", or "identity" with power=0, not {self.link!r}')
        return ("squared", None) if power == 0 and self.link != "log" else ("tweedie", power)

    def _power(self) -> float:
        return self.power


@parameters
class HuberRegression(_Penalised):
    """Regression that outliers sway less: the loss is squared within `delta` of the target, and linear beyond.

    It is not scikit-learn's ``HuberRegressor``, which estimates that distance too.

    Parameters
    ----------
    delta : float, default=1.0
        In the target's units. About 1.35 deviations of the usual errors is a common choice.
    alpha : float, default=0.0

    The other parameters, and the attributes, are those of :class:`PoissonRegressor`.
    """

    delta: float = 1.0
    alpha: float = 0.0

    def _loss(self) -> tuple[str, float | None]:
        return "huber", check_number(self.delta, "delta")
