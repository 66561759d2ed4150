"""scikit-learn's linear models, faster, on any GPU or on the CPU.

>>> from downslope import LinearRegression
>>> LinearRegression().fit([[1.0], [2.0], [3.0]], [3.0, 5.0, 7.0]).predict([[10.0]])
array([21.])
"""

import importlib
import json
from typing import TYPE_CHECKING, Any

from . import _core
from ._core import DivergenceError, GpuError

if TYPE_CHECKING:
    from ._least_squares import LinearRegression, Ridge
    from ._saved import SavedModel, load

__version__: str = _core.VERSION
__all__ = ["DivergenceError", "GpuError", "LinearRegression", "Ridge", "SavedModel", "adapters", "load"]

# These import scikit-learn, which takes longer than most runs of the `downslope` command.
_MODULES = {"LinearRegression": "_least_squares", "Ridge": "_least_squares", "SavedModel": "_saved", "load": "_saved"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__


def adapters() -> list[dict[str, Any]]:
    """List this machine's GPUs, best first. The ``index`` of one is the N of ``device="gpu:N"``."""
    found: list[dict[str, Any]] = json.loads(_core.adapters())
    return found
