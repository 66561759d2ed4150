"""Cross-validation over one resident copy of the data: the core fits the paths, and an estimator chooses."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv

from ._inputs import Data

Penalty = tuple[float, float]


@dataclass
class Paths:
    """The fits. The first two axes of each array are the split and the penalty."""

    splits: list[list[NDArray[np.uintp]]]
    #: The weighted means of the loss and of the accuracy, on the test rows.
    losses: NDArray[np.float64]
    accuracies: NDArray[np.float64]
    iterations: NDArray[np.int32]
    #: Then come the output, and its coefficients with the intercept last.
    parameters: NDArray[np.float64]

    def scores(self, estimator: Any, scoring: Any, data: Data, y: NDArray[Any], weights: Any) -> NDArray[np.float64]:
        """Return what one of scikit-learn's scorers makes of each fit on its test rows."""
        if data.offsets is not None:
            raise ValueError(f"scoring={scoring!r} cannot take the offset into account; use the default scoring")
        candidate, scorer = copy.copy(estimator), check_scoring(estimator, scoring)
        for name in ("feature_names_in_", "_model"):
            vars(candidate).pop(name, None)
        scores = np.empty(self.losses.shape)
        for k, (_, test) in enumerate(self.splits):
            rows, extra = (data.x[test], y[test]), {} if weights is None else {"sample_weight": weights[test]}
            for step, parameters in enumerate(self.parameters[k]):
                candidate._adopt(parameters)
                scores[k, step] = scorer(candidate, *rows, **extra)
        return scores


class Search:
    """The splits of `cv`, a path of `length` penalties, and the choice of one of them.

    `penalties` gets the least l1 at which all coefficients are 0, if it `needs_largest_l1`.
    """

    def __init__(
        self,
        cv: Any,
        data: Data,
        length: int,
        penalties: Callable[[float], list[Penalty]],
        choice: Callable[[Paths], Penalty],
        needs_largest_l1: bool = False,
    ) -> None:
        y = data.y[:, 0] if data.y.shape[1] == 1 else data.y
        rows, pairs = np.arange(len(y), dtype=np.uintp), check_cv(cv, y, classifier=bool(data.classes)).split(data.x, y)
        self.splits = [[rows[train], rows[test]] for train, test in pairs]
        if not self.splits:
            raise ValueError("cv gave no splits; a generator can be used only once")
        self.length, self.penalties, self.needs_largest_l1 = length, penalties, needs_largest_l1
        self._choice, self._width = choice, data.x.shape[1] + 1

    def choose(self, figures: NDArray[np.float64], parameters: NDArray[np.float64]) -> Penalty:
        shape = (len(self.splits), self.length)
        losses, accuracies, iterations, converged = np.moveaxis(figures.reshape(*shape, 4), -1, 0)
        if not converged.all():
            message = f"{np.sum(converged == 0)} of the {converged.size} fits to the folds did not converge."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        parameters = parameters.reshape(*shape, -1, self._width)
        return self._choice(Paths(self.splits, losses, accuracies, iterations.astype(np.int32), parameters))
