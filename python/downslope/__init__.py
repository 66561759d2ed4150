"""scikit-learn's linear models, faster, on any GPU or on the CPU.

>>> from downslope import LinearRegression
>>> LinearRegression().fit([[1.0], [2.0], [3.0]], [3.0, 5.0, 7.0]).predict([[10.0]])
array([21.])
"""

import importlib
import json
from typing import TYPE_CHECKING, Any

from . import _core, _threads
from ._core import ClusterError, DivergenceError, GpuError

if TYPE_CHECKING:
    from ._amounts import GammaRegressor, HuberRegression, PoissonRegressor, TweedieRegressor
    from ._arrays import to_device
    from ._device_matrix import DeviceMatrix
    from ._lasso import ElasticNet, ElasticNetCV, Lasso, LassoCV
    from ._least_squares import LinearRegression, Ridge, RidgeCV
    from ._logistic import LogisticRegression, LogisticRegressionCV
    from ._saved import SavedModel, load

__version__: str = _core.VERSION
__all__ = [
    "ClusterError",
    "DeviceMatrix",
    "DivergenceError",
    "ElasticNet",
    "ElasticNetCV",
    "GammaRegressor",
    "GpuError",
    "HuberRegression",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "LogisticRegressionCV",
    "PoissonRegressor",
    "Ridge",
    "RidgeCV",
    "SavedModel",
    "TweedieRegressor",
    "adapters",
    "load",
    "to_device",
]

_threads.register_with_threadpoolctl()

# These import scikit-learn, which takes longer than most runs of the `downslope` command.
_MODULES = ("_least_squares", "_logistic", "_lasso", "_amounts", "_saved", "_arrays")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (importlib.import_module(f".{module}", __name__) for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__


def adapters() -> list[dict[str, Any]]:
    """List this machine's GPUs, best first. The ``index`` of one is the N of ``device="gpu:N"``."""
    found: list[dict[str, Any]] = json.loads(_core.adapters())
    return found
