"""Cross-validation over one resident copy of the data: the core fits the paths, and an estimator chooses."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv

from ._inputs import Data
from ._scoring import Scorer

Penalty = tuple[float, float]

#: As in scikit-learn.
_DEFAULT_FOLDS = 5


class Split(NamedTuple):
    train: NDArray[np.uintp]
    #: Only rows that have weight.
    test: NDArray[np.uintp]


def splits_of(cv: Any, data: Data, labels: NDArray[Any] | None = None) -> list[Split]:
    """Return the splits of `cv` that have weight on both sides. `labels` are the classes, if there are any."""
    y, metadata = data.y[:, 0] if data.y.shape[1] == 1 else data.y, data.metadata.splitter
    if cv is None or isinstance(cv, Integral):
        if "groups" in metadata:
            cv = (StratifiedGroupKFold if data.classes else GroupKFold)(_DEFAULT_FOLDS if cv is None else cv)
    elif labels is not None:
        y = labels[y.astype(np.intp)]
    rows, pairs = np.arange(len(y), dtype=np.uintp), check_cv(cv, y, classifier=bool(data.classes))
    splits = [Split(rows[train], rows[test]) for train, test in pairs.split(data.x, y, **metadata)]
    if not splits:
        raise ValueError("cv gave no splits; a generator can be used only once")
    counted = data.counted_rows()
    splits = [
        Split(train, test[counted[test]]) for train, test in splits if counted[train].any() and counted[test].any()
    ]
    if not splits:
        raise ValueError("no split of cv has rows with weight on both sides; use fewer folds, or shuffle them")
    return splits


@dataclass
class Paths:
    """The fits. The first two axes of each array are the split and the penalty."""

    splits: list[Split]
    #: The weighted means of the loss and of the accuracy, on the test rows.
    losses: NDArray[np.float64]
    accuracies: NDArray[np.float64]
    iterations: NDArray[np.int32]
    converged: NDArray[np.bool_]
    #: Then come the output, and its coefficients with the intercept last.
    parameters: NDArray[np.float64]

    def fold_scores(self, fold: int, models: list[Any], scorer: Scorer, x: Any, offsets: Any) -> list[float]:
        """Return what `scorer` makes of each fit of one fold. `models` has an unfitted estimator for each penalty."""
        test = self.splits[fold].test
        for model, parameters in zip(models, self.parameters[fold], strict=True):
            model._adopt(parameters, None if offsets is None else offsets[test])
        return scorer.on_rows(models, x[test], test)


class Search:
    """Some `splits`, a path of `length` penalties, and the choice of one of them.

    `penalties` gets the least l1 at which all coefficients are 0, if it `needs_largest_l1`.
    """

    def __init__(
        self,
        splits: list[Split],
        features: int,
        length: int,
        penalties: Callable[[float], list[Penalty]],
        choice: Callable[[Paths], Penalty],
        needs_largest_l1: bool = False,
    ) -> None:
        self.splits, self.length, self.penalties, self.needs_largest_l1 = splits, length, penalties, needs_largest_l1
        self._choice, self._width = choice, features + 1

    def choose(self, figures: NDArray[np.float64], parameters: NDArray[np.float64]) -> Penalty:
        shape = (len(self.splits), self.length)
        losses, accuracies, iterations, converged = np.moveaxis(figures.reshape(*shape, 4), -1, 0)
        parameters = parameters.reshape(*shape, -1, self._width)
        paths = Paths(self.splits, losses, accuracies, iterations.astype(np.int32), converged > 0, parameters)
        chosen = self._choice(paths)
        if not paths.converged.all():
            message = f"{np.sum(~paths.converged)} of the {converged.size} fits to the folds did not converge."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return chosen
