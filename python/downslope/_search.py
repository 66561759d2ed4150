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
#: The log-odds of a class that a fit has never seen. Its exponential is exactly 0 in float64.
_IMPOSSIBLE = -1000.0


class Split(NamedTuple):
    train: NDArray[np.uintp]
    #: Only rows that have weight.
    test: NDArray[np.uintp]


def splits_of(cv: Any, data: Data, labels: NDArray[Any] | None = None) -> list[Split]:
    """Return the splits of `cv` that have weight on both sides. `labels` are the classes, if there are any."""
    y, metadata = data.y[:, 0] if data.y.shape[1] == 1 else data.y, data.metadata.splitter
    if cv is None or isinstance(cv, Integral):
        cv = _default_folds(data) if cv is None else cv
        if "groups" in metadata:
            cv = (StratifiedGroupKFold if data.classes else GroupKFold)(cv)
    elif labels is not None:
        y = labels[y.astype(np.intp)]
    rows, splitter = np.arange(len(y), dtype=np.uintp), check_cv(cv, y, classifier=bool(data.classes))
    splits = [Split(rows[train], rows[test]) for train, test in splitter.split(data.x, y, **metadata)]
    if not splits:
        raise ValueError("cv gave no splits; a generator can be used only once")
    counted = data.counted_rows()
    splits = [
        Split(train, test[counted[test]]) for train, test in splits if counted[train].any() and counted[test].any()
    ]
    if not splits:
        raise ValueError(
            "no split of cv has rows with a weight above zero on both sides; check the weights, or shuffle the folds"
        )
    return splits


def _default_folds(data: Data) -> int:
    """Return the usual number of folds, or fewer if even the largest class has too few rows to be in each."""
    if not data.classes:
        return _DEFAULT_FOLDS
    return int(np.clip(np.bincount(data.y[:, 0].astype(np.intp)).max(), 2, _DEFAULT_FOLDS))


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

    def settle_unseen_classes(self, data: Data) -> NDArray[np.bool_]:
        """Put the fits of each fold whose training rows lack a class at their limit, and tell which folds those are.

        Such a fit has no optimum: the intercept of that class falls for ever, and where the solver stops is arbitrary.
        In the limit the class has a probability of 0 under every penalty, so its test rows favour none of them.
        """
        codes, counted = data.y[:, 0].astype(np.intp), data.counted_rows()
        seen = np.array([np.bincount(codes[train], counted[train], len(data.classes)) > 0 for train, _ in self.splits])
        lacks_a_class = np.asarray(~seen.all(axis=1))
        for fold in np.flatnonzero(lacks_a_class):
            coefficients, intercepts = self.parameters[fold, ..., :-1], self.parameters[fold, ..., -1]
            if len(data.classes) == 2:
                coefficients[:] = 0
                intercepts[:] = _IMPOSSIBLE if seen[fold, 0] else -_IMPOSSIBLE
                self.converged[fold] = True
            else:
                coefficients[:, ~seen[fold]] = 0
                intercepts -= intercepts[:, seen[fold]].mean(axis=1, keepdims=True)
                intercepts[:, ~seen[fold]] = _IMPOSSIBLE
        return lacks_a_class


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
