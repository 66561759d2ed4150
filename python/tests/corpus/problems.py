"""The problems. Each is made from its seed alone, and crosses a loss and a penalty with one kind of difficulty."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

LOSSES = ("squared", "huber", "logistic", "multinomial", "poisson", "gamma", "tweedie")
PENALTIES = ("none", "ridge", "weak-ridge", "lasso", "elastic-net", "positive")
KINDS = (
    "ordinary",
    "far-value",
    "far-row",
    "collinear",
    "nearly-collinear",
    "nearly-separable",
    "rare-levels",
    "wide",
    "very-wide",
    "exact",
    "unscaled",
)
COUNTS = ("poisson", "gamma", "tweedie")
CLASSES = ("logistic", "multinomial")


@dataclass
class Problem:
    seed: int
    loss: str
    penalty: str
    kind: str
    x: np.ndarray
    y: np.ndarray
    #: The parameters that the targets were drawn from: a row for each output, with the intercept last.
    truth: np.ndarray
    #: Huber's delta, or Tweedie's power.
    parameter: float | None = None
    l1: float = 0.0
    l2: float = 0.0
    intercept: bool = True
    weights: np.ndarray | None = None
    offsets: np.ndarray | None = None
    #: Any of "sparse", "far", "warm" (a start from another fit) and "path" (penalties in turn, on some rows).
    modes: list[str] = field(default_factory=list)

    def __str__(self):
        extras = [name for name in ("weights", "offsets") if getattr(self, name) is not None]
        extras += self.modes + ["no-intercept"] * (not self.intercept)
        shape = "x".join(map(str, self.x.shape))
        return " ".join([self.loss, self.penalty, self.kind, shape, self.x.dtype.name, *extras])


def _shape(kind, loss, random):
    if kind == "very-wide":
        # Both sides of the sizes at which the solver changes its preconditioner.
        return int(random.integers(16, 40)), int(random.choice([300, 700, 800, 1000, 4000, 4200, 8000, 8400]))
    if kind == "wide":
        rows = int(random.integers(16, 120))
        return rows, int(rows * random.choice([0.6, 0.95, 1.05, 1.9, 2.2, 5.0]))
    if kind != "rare-levels" and random.random() < 0.04:
        # These start from the diagonal, or from a block for each class.
        return int(random.integers(250, 500)), int(random.integers(40, 60) if loss == "multinomial" else 500)
    # A quarter are large enough that only a sample of their rows is factored.
    rows = int(
        random.integers(6000, 12_000 if loss == "multinomial" else 40_000)
        if random.random() < 0.25
        else random.integers(60, 1500)
    )
    return rows, int(random.integers(3, 60 if rows > 400 and random.random() < 0.25 and loss != "multinomial" else 14))


def _features(kind, rows, columns, is_sparse, dtype, random):
    x = random.standard_normal((rows, columns)) + random.choice([0, 0.5, 3]) * random.standard_normal((rows, 1))
    if is_sparse:
        x *= random.random(x.shape) < max(0.3 if columns < 500 else 0.02, 3 / columns)
    if kind == "collinear":
        # Multiples of 1/64 keep these relations exact in float32 too.
        x = np.round(64 * x) / 64
        x[:, 2] = [10 * x[:, 0], x[:, 0] + x[:, 1], x[:, 1] + 2][random.integers(3)]
    elif kind == "nearly-collinear":
        x[:, 1] = x[:, 0] + x[:, 1] * 10 ** random.uniform(-4 if dtype == np.float32 else -7, -2)
    elif kind == "rare-levels":
        levels = np.minimum(random.geometric(random.uniform(0.3, 0.8), rows), columns) - 1
        x[:, 1:] = levels[:, None] == np.arange(1, columns)
    elif kind == "unscaled" or ("wide" in kind and random.random() < 0.4):
        x = np.round(np.abs(x) * 10 ** random.uniform(0, 4, columns))
        if kind == "unscaled" and dtype == np.float64:
            x[:, 0] += 1.7e9
    return x.astype(dtype)


def _targets(loss, kind, scores, random):
    rows, score = len(scores), scores[:, 0]
    noise = 0.0 if kind == "exact" else 10 ** random.uniform(-2, 0)
    if loss == "logistic":
        labels = (random.random(rows) < expit(score)).astype(float)
        labels[np.argsort(score)[[0, 1, -2, -1]]] = [0, 0, 1, 1]
        return labels
    if loss == "multinomial":
        labels = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
        labels[: scores.shape[1]] = np.arange(scores.shape[1])
        return labels.astype(float)
    if loss not in COUNTS:
        return score + noise * random.standard_t(3, rows)
    mean = np.exp(np.minimum(score, 18))
    if kind == "exact":
        return mean
    if loss == "gamma":
        return mean * random.gamma(2, 0.5, rows)
    counts = random.poisson(mean).astype(float)
    counts[np.argmax(score)] += 1
    return counts * (random.gamma(2, 0.5, rows) if loss == "tweedie" else 1)


def _place_far_values(problem, random):
    """Put a placeholder such as 999999999 into one row. Mostly the trend then predicts its target with certainty."""
    x, slopes = problem.x, problem.truth[:, :-1]
    row, columns = int(random.integers(10, len(x))), [0, 1, 2] if problem.kind == "far-row" else [0]
    sign = -np.sign(slopes[0, columns].sum()) if problem.loss in COUNTS else 1
    x[row, columns] = sign * (10 ** int(random.integers(3, 13)) - 1)
    if random.random() < 0.8:
        trend = slopes[:, columns].sum(axis=1)
        agreeing = {"logistic": trend[0] > 0, "multinomial": trend.argmax(), "poisson": 0, "tweedie": 0}
        problem.y[row] = agreeing.get(problem.loss, problem.y[row])


def make(seed):
    """Return problem number `seed`. Any 462 consecutive seeds cover each loss, penalty and kind together."""
    random = np.random.default_rng(seed)
    loss, penalty, kind = LOSSES[seed % 7], PENALTIES[seed % 6], KINDS[seed % 11]
    rows, columns = _shape(kind, loss, random)
    modes = [mode for mode, chance in (("sparse", 0.2), ("warm", 0.15), ("path", 0.15)) if random.random() < chance]
    dtype = np.float32 if random.random() < 0.4 else np.float64
    x = _features(kind, rows, columns, "sparse" in modes, dtype, random)

    outputs = int(random.integers(3, 6 if "wide" in kind or rows > 2000 else 13)) if loss == "multinomial" else 1
    deviations = x.std(axis=0, dtype=float)
    slopes = random.standard_normal((outputs, columns)) / np.where(deviations > 0, deviations, 1)
    spread = random.uniform(4, 12) if kind == "nearly-separable" else random.uniform(0.5, 2)
    slopes *= (spread / 3 if loss in COUNTS else spread) / max((x @ slopes.T).std(axis=0).max(), 1e-3)
    levels = random.normal(0, 2.5 if kind in ("rare-levels", "nearly-separable") else 0.5, outputs)
    levels += 10 * (kind == "unscaled" and loss not in CLASSES)
    truth = np.column_stack([slopes, levels - (x @ slopes.T).mean(axis=0)])
    has_offsets = loss in (*COUNTS, "logistic") and random.random() < 0.25
    offsets = random.normal(0, random.choice([0.3, 2]), rows) if has_offsets else None
    scores = x @ slopes.T + truth[:, -1] + (offsets[:, None] if has_offsets else 0)

    problem = Problem(seed, loss, penalty, kind, x, _targets(loss, kind, scores, random), truth, offsets=offsets)
    problem.modes, problem.intercept = modes, kind in ("unscaled", "exact") or random.random() < 0.9
    problem.parameter = {"huber": 10 ** random.uniform(-2, 0.3), "tweedie": random.uniform(1.1, 1.9)}.get(loss)
    if random.random() < 0.3:
        problem.weights = random.lognormal(0, random.choice([0.5, 2]), rows)
        problem.weights[20:] *= random.random(rows)[20:] < 0.9
    if kind.startswith("far") or random.random() < 0.03:
        problem.modes += ["far"]
        _place_far_values(problem, random)
    size = np.median(deviations[deviations > 0]) * (problem.y.mean() if loss == "poisson" else 1)
    if penalty in ("lasso", "elastic-net"):
        problem.l1 = size * 10 ** random.uniform(-2.5 if "wide" in kind else -4, -1)
    if "ridge" in penalty or penalty == "elastic-net":
        problem.l2 = 10 ** (random.uniform(-9, -5) if penalty == "weak-ridge" else random.uniform(-4, 0))
    return problem
