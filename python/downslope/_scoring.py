"""Applying scikit-learn's scorers to the fits of a search."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import _safe_indexing

from ._inputs import Metadata


@dataclass(frozen=True)
class Scorer:
    """A scorer, with the targets and the metadata of all rows."""

    function: Any
    y: NDArray[Any]
    metadata: Mapping[str, Any]

    def on_rows(self, models: list[Any], x: Any, rows: NDArray[Any]) -> list[float]:
        """Return the score of each of `models` on `rows`, whose features are `x`."""
        y = self.y[rows]
        metadata = {
            name: _safe_indexing(value, rows.astype(np.intp)) if _has_length(value, len(self.y)) else value
            for name, value in self.metadata.items()
        }
        return [self.function(model, x, y, **metadata) for model in models]


def _has_length(value: Any, length: int) -> bool:
    if hasattr(value, "shape"):
        return bool(value.shape[:1] == (length,))
    return isinstance(value, list | tuple) and len(value) == length


def scorer_arguments(scorer: Any, metadata: Metadata, weights: Any) -> dict[str, Any]:
    """Return the keyword arguments of `scorer`: what it has requested, or else any `weights` if it takes them."""
    if metadata.scorer is not None:
        return metadata.scorer
    if weights is None:
        return {}
    parameters = _metric_parameters(scorer)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {"sample_weight": weights} if takes_any or "sample_weight" in parameters else {}


def knowing_classes(scorer: Any, classes: NDArray[Any], *, for_folds: bool) -> Any:
    """Return `scorer`, with the classes given to its metric unless the user gave them.

    On folds, which may lack some class, a metric that takes ``labels`` gets them, and takes the later of two classes
    as the positive one, as in scikit-learn's search. Any other keeps its positive label of 1 if there is such a class.
    """
    if not hasattr(scorer, "_score_func"):
        return scorer
    parameters = _metric_parameters(scorer)
    known = {"labels": classes} if for_folds and "labels" in parameters else {}
    if len(classes) == 2 and "pos_label" in parameters and (known or 1 not in classes.tolist()):
        known["pos_label"] = classes[-1]
    # scikit-learn has no public way to give more arguments to the metric of a scorer.
    informed = copy.copy(scorer)
    informed._kwargs = known | scorer._kwargs
    return informed


def _metric_parameters(scorer: Any) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of the metric that ``make_scorer`` wrapped, or else those of the function `scorer`."""
    return inspect.signature(getattr(scorer, "_score_func", scorer)).parameters


def has_scores(scores: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Tell for each fold, the first axis of `scores`, whether the scorer is defined for some fit."""
    return np.asarray(~np.isnan(scores).all(axis=tuple(range(1, scores.ndim))))


def comparable(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `scores`, whose first axis is the fold, without the folds on which the scorer is undefined for all fits.

    Any other score that is NaN becomes the worst.
    """
    is_defined = has_scores(scores)
    if not is_defined.any():
        raise ValueError("the score is NaN on every fold, so no penalty can be chosen; use another scoring or cv")
    return np.where(np.isnan(scores), -np.inf, scores)[is_defined]
