"""What one fit is given, in the form that the core takes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Metadata:
    """The keyword arguments for the splitter and the scorer of a search."""

    splitter: dict[str, Any] = field(default_factory=dict)
    #: None if the scorer's own requests do not decide them. It then gets the rows' weights, if it takes any.
    scorer: dict[str, Any] | None = None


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
    metadata: Metadata = field(default_factory=Metadata)

    def counted_rows(self) -> NDArray[np.bool_]:
        """Tell for each row whether it has weight."""
        counted = np.ones(len(self.y), bool)
        for weights in (self.weights, self.class_weights):
            if weights is not None:
                counted &= weights != 0
        return counted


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
    #: For each output, the coefficients and then the intercept to start from.
    start: NDArray[np.float64] | None
    gradient_descent: bool
    learning_rate: float | None
    max_iter: int | None
    tol: float | None
    tol_gap: float | None
    seed: int
    device: str
    threads: int | None
