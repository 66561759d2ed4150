"""A matrix that is uploaded once, for any number of fits."""

import copy
import json
import operator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from . import _core
from ._dlpack import in_numpy_types


class DeviceMatrix:
    """X on a GPU, as :func:`to_device` returns it. Every estimator takes it in place of an array.

    ``X[rows]`` is a view, which uploads nothing, so splitters and searches use the same copy.
    A pickle holds the values, and uploads them again when it is loaded.
    """

    ndim = 2

    def __init__(self, host: Any, device: str) -> None:
        self._host, self._device = host, device
        self._copy = _core.DeviceCopy(host, device)
        #: The rows of a view.
        self._rows: NDArray[np.uintp] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self._host.shape[0] if self._rows is None else len(self._rows), self._host.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that the values are stored in."""
        stored: np.dtype[Any] = self._host.dtype
        return stored

    @property
    def placement(self) -> dict[str, Any]:
        """Where it is and why, with the fields of ``report_["device"]``."""
        found: dict[str, Any] = json.loads(self._copy.placement)
        return found

    def to_host(self) -> Any:
        """Return a copy of the values, as an array or a sparse matrix. bfloat16 becomes float32."""
        return in_numpy_types(self._host.copy() if self._rows is None else self._values())

    def _values(self) -> Any:
        """Return the values in their stored type, which nobody may change."""
        return self._host if self._rows is None else self._host[self._rows]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """Select rows, as a view. One row, or only some columns, come as an array on the host."""
        rows, *columns = key if isinstance(key, tuple) else (key,)
        selected = (np.arange(len(self), dtype=np.uintp) if self._rows is None else self._rows)[rows]
        takes_all = all(part is Ellipsis or (isinstance(part, slice) and part == slice(None)) for part in columns)
        if selected.ndim != 1 or not takes_all:
            if isinstance(rows, slice) or rows is Ellipsis:
                return in_numpy_types(self._host[selected][(slice(None), *columns)])
            return in_numpy_types(self._host[(selected, *columns)].copy())
        view = copy.copy(self)
        view._rows = np.ascontiguousarray(selected)
        return view

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if sparse.issparse(self._host):
            raise TypeError("this DeviceMatrix is sparse; call to_host() to get a sparse matrix")
        if copy is False:
            raise ValueError("a DeviceMatrix cannot be an array without a copy, for that could then be changed")
        return np.asarray(self.to_host(), dtype)

    def __copy__(self) -> Self:
        view = object.__new__(type(self))
        view.__dict__.update(self.__dict__)
        return view

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if len(self) == 0:
            # An empty matrix cannot be uploaded, so it comes back as an empty view of one row.
            return operator.getitem, (DeviceMatrix(self._host[:1], "cpu"), slice(0))
        return DeviceMatrix, (self._values(), self._device)

    def __repr__(self) -> str:
        name = (self.dtype.names or [self.dtype.name])[0]
        return f"<DeviceMatrix of {self.shape[0]} x {self.shape[1]} {name} on {self.placement['name']}>"
