"""R² and D², which measure a model against the best intercept together with any offset."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import mean_tweedie_deviance, r2_score
from sklearn.utils import column_or_1d

from ._arrays import has_identity_link

#: Rates that agree to this relative tolerance differ only by the rounding of their exposures.
_ROUNDING_ERROR = 1e-12


def explained_fraction(
    y: ArrayLike, predictions: Any, weights: Any, offset: ArrayLike | None, loss: str, power: float
) -> float:
    """Return the fraction of the null model's Tweedie deviance that `predictions` explain. A `power` of 0 gives R²."""
    if offset is not None:
        y, predictions, weights = _without_offset(y, predictions, weights, offset, loss, power)
    if power == 0:
        return float(r2_score(y, predictions, sample_weight=weights))
    targets = column_or_1d(y, dtype=np.float64)
    deviance = mean_tweedie_deviance(targets, predictions, sample_weight=weights, power=power)
    counted = targets if weights is None else targets[np.asarray(weights) > 0]
    if np.ptp(counted) <= _ROUNDING_ERROR * counted.max():
        # As in scikit-learn's R², a constant target is explained entirely or not at all.
        return float(deviance == 0)
    means = np.full(len(targets), np.average(targets, weights=weights))
    return float(1 - deviance / mean_tweedie_deviance(targets, means, sample_weight=weights, power=power))


def _without_offset(
    y: ArrayLike, predictions: Any, weights: ArrayLike | None, offset: ArrayLike, loss: str, power: float
) -> tuple[Any, Any, Any]:
    """Return targets, predictions and weights that have the same deviances, but whose null model is a constant."""
    if predictions.ndim == 2 and predictions.shape[1] > 1:
        offsets = np.reshape(offset, (-1, 1))
        return np.asarray(y) - offsets, predictions - offsets, weights
    targets, predictions = column_or_1d(y, dtype=np.float64), predictions.ravel()
    offsets = np.broadcast_to(np.asarray(offset, np.float64), predictions.shape)
    if has_identity_link(loss):
        return targets - offsets, predictions - offsets, weights
    # The deviance of an amount is that of its rate, weighted by exposure ** (2 - power).
    # Rows with no exposure are predicted as 0 by every model.
    exposed = np.isfinite(offsets)
    exposures = np.exp(offsets[exposed] - np.median(offsets[exposed]))
    rate_weights = exposures ** (2 - power) * (1 if weights is None else np.asarray(weights)[exposed])
    return targets[exposed] / exposures, predictions[exposed] / exposures, rate_weights
