"""What one fit is given, in the form that the core takes."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from . import _core


@dataclass(frozen=True)
class Data:
    x: Any
    #: A column for each target. A class is its position among `classes`.
    y: NDArray[Any]
    weights: NDArray[Any] | None
    offsets: NDArray[Any] | None
    feature_names: list[str] | None
    target_names: list[str]
    classes: list[str]
    #: If there is one, it holds the rows, and those here only show their form.
    cluster: Any = None
    #: For each row, the weight of its class. It multiplies the row's own, but counts no observations.
    class_weights: NDArray[Any] | None = None


@dataclass
class Options:
    #: Its name, and its parameter if it has one.
    loss: tuple[str, float | None]
    #: The l1 and the l2.
    penalty: tuple[float, float]
    #: Whether the penalty goes with the sum of the losses, rather than with their mean.
    against_sum: bool
    intercept: bool
    positive: bool
    std_errors: str | None
    frequency_weights: bool
    start: _core.Model | None
    gradient_descent: bool
    learning_rate: float | None
    max_iter: int | None
    tol: float | None
    seed: int
    device: str
    threads: int | None
