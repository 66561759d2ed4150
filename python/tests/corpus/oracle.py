"""An oracle that shares no code with the solver: it looks for a better point, and judges it in extended precision.

A Newton step from the solver's answer is not enough, because one far-out row can hide a better point from it.
The search therefore also starts from the parameters that the data was drawn from, also steps without the rows
whose curvature would not survive the step, and lengthens each step for as long as that helps.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import svd
from scipy.optimize import linprog

EXTENDED = np.longdouble
EPSILON = np.finfo(float).eps


def terms(loss, parameter, scores, y):
    """Return each row's loss, and the first and second derivatives by each score."""
    if loss == "multinomial":
        shifted = scores - scores.max(axis=1, keepdims=True)
        is_label, is_top = y[:, None] == np.arange(scores.shape[1]), np.zeros(scores.shape, bool)
        is_top[np.arange(len(y)), shifted.argmax(axis=1)] = True
        log_p = shifted - np.log1p(np.where(is_top, 0, np.exp(shifted)).sum(axis=1, keepdims=True))
        return -log_p[is_label], np.where(is_label, np.expm1(log_p), np.exp(log_p)), np.exp(log_p)
    z = scores[:, 0]
    if loss in ("squared", "huber"):
        delta = parameter or np.inf
        first = np.clip(z - y, -delta, delta)
        value, second = first * (z - y - first / 2), np.abs(z - y) <= delta
    elif loss == "logistic":
        wrong = (1 - 2 * y) * z
        value, first = np.logaddexp(0, wrong), (1 - 2 * y) / (1 + np.exp(-wrong))
        second = np.abs(first) / (1 + np.exp(wrong))
    else:
        power = {"poisson": 1.0, "gamma": 2.0}.get(loss, parameter)
        a, b, log_y = 2 - power, 1 - power, np.log(np.where(y > 0, y, 1))
        rising, falling = (np.expm1(rate * (z - log_y)) / rate if rate else z - log_y for rate in (a, b))
        unit, at_zero = np.exp(a * log_y), np.exp(a * z)
        value = np.where(y > 0, unit * (rising - falling), at_zero / (a or 1))
        first = np.where(y > 0, unit * (a * rising - b * falling), at_zero)
        second = a * at_zero - np.where(y > 0, b * unit * (1 + b * falling), 0)
    return value, first[:, None], second[:, None]


class Oracle:
    """J of `problem` on some `rows`, at a penalty. Its points have the intercept of the centred columns last."""

    def __init__(self, problem, l1, l2, rows=slice(None)):
        weights = np.ones(len(problem.y)) if problem.weights is None else problem.weights
        kept = np.arange(len(weights))[rows][weights[rows] > 0]
        x = problem.x[kept].astype(float)
        self.problem, self.y = problem, problem.y[kept].astype(EXTENDED)
        self.shares = weights[kept].astype(EXTENDED) / weights[kept].astype(EXTENDED).sum()
        self.offsets = 0 if problem.offsets is None else problem.offsets[kept, None]
        self.centres = np.median(x, axis=0) * problem.intercept
        self.x = np.column_stack([x.astype(EXTENDED) - self.centres, np.full(len(x), float(problem.intercept))])
        self.rounded = self.x.astype(float)
        self.sizes = np.median(np.abs(self.rounded), axis=0)
        self.sizes = np.where(self.sizes > 0, self.sizes, 1)
        self.is_slope = np.arange(self.x.shape[1]) < x.shape[1]
        self.l1, self.l2 = l1 * self.is_slope, l2 * self.is_slope
        self.is_positive = self.is_slope & (problem.penalty == "positive")

    def centred(self, parameters):
        point = parameters.astype(EXTENDED)
        point[:, -1] = (point[:, -1] + point[:, :-1] @ self.centres) * self.problem.intercept
        return point

    def scores(self, point):
        used = point.any(axis=0)
        return np.dot(self.x if used.all() else self.x[:, used], point[:, used].T) + self.offsets

    def terms(self, scores):
        return terms(self.problem.loss, self.problem.parameter, scores, self.y)

    def value(self, point):
        penalty = (self.l1 * np.abs(point) + self.l2 * point**2 / 2).sum()
        return self.shares @ self.terms(self.scores(point))[0] + penalty

    def rounding(self, parameters):
        """Return how much J can rise when each parameter and each target is rounded to float64 a few times."""
        sizes = np.abs(self.rounded[:, :-1] + self.centres) @ np.abs(parameters[:, :-1].T) + np.abs(parameters[:, -1])
        second = self.terms(self.scores(self.centred(parameters)))[2]
        return float(self.shares @ (second * (4 * EPSILON * (sizes + np.abs(self.offsets) + 1)) ** 2).sum(axis=1))

    def _directions(self, second, slope, free):
        """Return the Newton direction in the `free` variables, and the descent direction that has no curvature."""
        outputs, columns = np.nonzero(free)
        roots = np.sqrt(self.shares[:, None] * second).astype(float)
        if len(free) == 1:
            rows = roots * self.rounded[:, columns]
        else:
            # diag(p) - p p' is B'B, where B = diag(sqrt p) (I - 1 p').
            spread = (np.arange(len(free))[:, None] == outputs) - second[:, None, outputs].astype(float)
            rows = (roots[:, :, None] * spread * self.rounded[:, None, columns]).reshape(-1, len(columns))
        ridge, slope = self.l2[columns], slope[free].astype(float)
        scales = np.sqrt((rows**2).sum(axis=0) + ridge)
        scales[scales == 0] = 1
        if len(columns) > 2 * len(rows) and ridge.any():
            # The slopes' Hessian is the ridge outside the span of the rows, so a basis of that span suffices.
            is_slope = self.is_slope[columns]
            basis = np.linalg.qr(np.column_stack([(rows * is_slope).T, slope * is_slope]))[0] * is_slope[:, None]
            basis = np.column_stack([basis, np.arange(len(columns))[:, None] == np.flatnonzero(~is_slope)])
            rows = np.vstack([rows @ basis, np.sqrt(ridge.max()) * np.diag(np.linalg.norm(basis[is_slope], axis=0))])
            scales = np.maximum(np.linalg.norm(rows, axis=0), 1e-150)
        else:
            basis, rows = None, np.vstack([rows, np.diag(np.sqrt(ridge))]) if ridge.any() else rows
        rows = rows / scales
        rows = np.linalg.qr(rows, "r") if len(rows) > len(scales) else rows
        _, values, vectors = svd(np.nan_to_num(rows), full_matrices=False, lapack_driver="gesvd")
        vectors, values = vectors[values > 1e-11], values[values > 1e-11]
        scaled = (slope if basis is None else slope @ basis) / scales
        along = vectors @ scaled
        directions = np.zeros((2, *free.shape))
        for direction, part in zip(directions, ((along / values**2) @ vectors, scaled - along @ vectors), strict=True):
            direction[free] = -(part / scales if basis is None else basis @ (part / scales))
        return directions

    def _search(self, point, value, direction, slope, negligible):
        """Return the lowest of some points along `direction`. A variable with a corner at 0 stops there."""
        has_corner = (self.l1 > 0) | self.is_positive
        gain = -(slope * direction).sum()

        def moved(length):
            trial = point + length * direction
            trial[has_corner & ((trial * point < 0) | ((point == 0) & (trial * slope > 0)))] = 0
            return self.value(trial), trial

        best, length = (value, point), 1.0
        while length * gain > negligible and length > 1e-30 and not (trial := moved(length))[0] < value:
            length /= 8
        if not (length * gain > negligible and length > 1e-30):
            return best
        while trial[0] < best[0] and length < 1e9:
            best, length = trial, 4 * length
            trial = moved(length)
        return best

    def descend(self, point, negligible, iterations=30):
        """Return the lowest J that Newton's method finds from `point`."""
        value = self.value(point)
        for _ in range(iterations if np.isfinite(value) else 0):
            _, first, second = self.terms(self.scores(point))
            smooth = np.dot((self.shares[:, None] * first).T, self.x) + self.l2 * point
            at_zero = np.minimum(smooth + self.l1, 0) + np.maximum(smooth - self.l1, 0) * ~self.is_positive
            slope = np.where(point == 0, at_zero, smooth + self.l1 * np.sign(point))
            is_held = (point == 0) & ((self.l1 > 0) | self.is_positive)
            # Only the variable that is pulled hardest leaves its corner, which keeps the step a descent.
            pulls = np.abs(slope) * is_held / self.sizes
            free = ~is_held | ((pulls == pulls.max()) & (pulls > 0))
            newton, flat = self._directions(second, slope, free)
            candidates = [newton]
            if (np.abs(flat).max() > 1e-9 * np.abs(newton).max() and self.problem.loss != "squared") or self.l1.any():
                candidates.append(flat * 1e6)
            is_moved = np.ptp(np.column_stack([self.rounded @ newton.T, np.zeros(len(self.y))]), axis=1) > 0.5
            if is_moved.any() and not is_moved.all() and self.problem.loss not in ("squared", "huber"):
                candidates.append(self._directions(second * ~is_moved[:, None], slope, free)[0])
            found = (self._search(point, value, direction, slope, negligible) for direction in candidates)
            before, (value, point) = value, min(found, key=lambda own: own[0])
            if (before - value <= negligible and len(candidates) == 1) or value == before:
                break
        return value

    def excess(self, parameters, tolerance):
        """Return by how much J at `parameters` exceeds the best that is known, as a multiple of what is allowed."""
        point = self.centred(parameters)
        value = self.value(point)
        if not np.isfinite(value) or (self.is_positive * point < 0).any():
            return np.inf
        allowed = tolerance * value + min(self.rounding(parameters), max(1e-9 * value, 1e-18))
        starts = [point]
        if "far" in self.problem.modes or (self.x.size < 3000 and "wide" not in self.problem.kind):
            truth = self.centred(self.problem.truth)
            starts.append(np.where(self.is_positive, np.maximum(truth, 0), truth))
        values = [self.descend(start, allowed / 1000) for start in starts]
        return float((value - np.nanmin(values)) / allowed)

    def is_separable(self):
        """Return whether some direction improves a row's fit without end and harms none: a linear programme."""
        loss, y = self.problem.loss, self.y.astype(float)
        if loss in ("squared", "huber", "gamma") or self.l1.any() or self.l2.any():
            return False
        x = self.rounded / self.sizes
        if x.shape[1] > 2 * len(x) and not self.is_positive.any():
            x = np.linalg.qr(x.T, "r").T
        x = sparse.csr_matrix(x / np.maximum(np.abs(x).max(axis=1, keepdims=True), 1e-300))
        fixed = None
        if loss == "multinomial":
            classes = np.arange(len(self.problem.truth))
            signs = [(classes == other) - 1.0 * (y[:, None] == classes) for other in classes]
            harm = sparse.vstack([sparse.hstack([sparse.diags(sign) @ x for sign in own.T]) for own in signs])
        elif loss == "logistic":
            harm = sparse.diags(1 - 2 * y) @ x
        else:
            harm, fixed = x[y == 0], x[y > 0]
        lows = np.resize(np.where(self.is_positive, 0, -1)[-x.shape[1] :], harm.shape[1])
        equalities = {} if fixed is None else {"A_eq": fixed, "b_eq": np.zeros(fixed.shape[0])}
        bounds = np.column_stack([lows, np.ones(len(lows))])
        costs = np.asarray(harm.sum(axis=0)).ravel()
        return (linprog(costs, harm, np.zeros(harm.shape[0]), bounds=bounds, **equalities).fun or 0) < -1e-6
