"""Taking the arrays of PyTorch, JAX, CuPy and others through DLPack, and bfloat16, which NumPy lacks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core

#: The bits of a bfloat16. As a record, they cannot be mistaken for an integer.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])

#: DLPack's numbers for the host's memory, and for the part of it that CUDA has pinned.
_HOST, _PINNED = 1, 3


class _HostExport:
    """A tensor as NumPy can take it: on the host, and with any bfloat16 labelled as uint16."""

    def __init__(self, tensor: Any) -> None:
        self.tensor, self.is_bfloat16 = tensor, False

    def __dlpack_device__(self) -> tuple[int, int]:
        return _HOST, 0

    def __dlpack__(self, **options: Any) -> Any:
        if self.tensor.__dlpack_device__()[0] not in (_HOST, _PINNED):
            options |= {"dl_device": (_HOST, 0), "copy": True}
        capsule = self.tensor.__dlpack__(**options)
        self.is_bfloat16 = _core.relabel_bfloat16(capsule)
        return capsule


def on_host(values: Any) -> Any:
    """Return a tensor of another library as a NumPy array, which is a copy only if the tensor is on a device.

    Anything else is returned as it is, except that the bfloat16 of ``ml_dtypes`` becomes `BFLOAT16`.
    """
    if isinstance(values, np.ndarray):
        return values.view(BFLOAT16) if values.dtype.type.__name__ == "bfloat16" else values
    if not (hasattr(values, "__dlpack__") and hasattr(values, "shape")):
        return values
    # PyTorch exports no tensor that tracks its gradient.
    export = _HostExport(values.detach() if getattr(values, "requires_grad", False) else values)
    array = np.from_dlpack(export)
    return array.view(BFLOAT16) if export.is_bfloat16 else array


def in_numpy_types(values: Any) -> Any:
    """As `on_host`, with any bfloat16 widened to float32."""
    values = on_host(values)
    if not (isinstance(values, np.ndarray) and values.dtype == BFLOAT16):
        return values
    widened: NDArray[np.float32] = (values["bfloat16"].astype(np.uint32) << 16).view(np.float32)
    return widened
