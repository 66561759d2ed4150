"""The problems and contestants of `peers.py --tasks models`: the other losses, the lasso, searches, and sparse rows."""

import gzip
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, logsumexp, xlogy
from sklearn import linear_model
from sklearn.utils import gen_batches

import downslope

FASHION = Path("/usr/share/datasets/fashion-mnist")
TOLERANCES = (1, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8)
# It penalises the intercept too, which on many rows moves J by less than the margin.
LIBLINEAR = partial(linear_model.LogisticRegression, solver="liblinear", max_iter=5000)

#: Makes an estimator, given a tolerance.
Maker = Callable[..., Any]


@dataclass
class Match:
    x: Any
    y: np.ndarray
    loss: str
    ours: Any
    peers: dict[str, Maker]
    #: The l1 and the l2 of J, which for a search depend on what a fitted estimator chose.
    penalty: Callable[[Any], tuple[float, float]]
    #: For a search: the plain estimator at that choice, whose fit is the optimum.
    refit: Callable[[Any], Any] | None = None
    #: For a search: how much higher our held-out loss is at an estimator's choice than at the best.
    regret: Callable[[Any, Any], float] = lambda ours, fitted: 0.0
    #: Their mean is 1.
    weights: np.ndarray | None = None

    def fit(self, estimator: Any) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return estimator.fit(self.x, self.y, **({} if self.weights is None else {"sample_weight": self.weights}))

    def objective(self, fitted: Any, penalty: tuple[float, float]) -> float:
        """J, in float64."""
        slopes, total = np.atleast_2d(fitted.coef_).astype(np.float64), 0.0
        for rows in gen_batches(len(self.y), 8192):
            scores, y = self.x[rows] @ slopes.T + fitted.intercept_, self.y[rows].astype(np.float64)
            losses = LOSSES[self.loss](scores if len(slopes) > 1 else scores[:, 0], y)
            total += float(np.sum(losses if self.weights is None else losses * self.weights[rows]))
        return total / len(self.y) + float(penalty[0] * np.abs(slopes).sum() + penalty[1] * np.sum(slopes**2) / 2)


LOSSES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "squared": lambda z, y: (z - y) ** 2 / 2,
    "logistic": lambda z, y: np.logaddexp(0, z) - y * z,
    "multinomial": lambda z, y: logsumexp(z, axis=1) - z[np.arange(len(y)), y.astype(int)],
    "poisson": lambda z, y: np.exp(z) - y * z + xlogy(y, y) - y,
}


def glum(family: str, alpha: float, l1_ratio: float = 0) -> dict[str, Maker]:
    if not find_spec("glum"):
        return {}
    from glum import GeneralizedLinearRegressor

    options = {"family": family, "alpha": alpha, "l1_ratio": l1_ratio}
    return {"glum": lambda tol: GeneralizedLinearRegressor(gradient_tol=tol, **options)}


def solvers(estimator: Any, names: str, **options: Any) -> dict[str, Maker]:
    return {f"scikit-learn {name}": partial(estimator, solver=name, max_iter=5000, **options) for name in names.split()}


def signal(x: Any, outputs: int, spread: float, random: np.random.Generator, share: float = 1.0) -> np.ndarray:
    """Scores of this `spread` from a `share` of the columns."""
    slopes = random.standard_normal((x.shape[1], outputs)) * (
        np.arange(x.shape[1])[:, np.newaxis] % round(1 / share) == 0
    )
    scores = x @ slopes.astype(x.dtype)
    return np.asarray((scores - scores.mean(axis=0)) * (spread / scores.std(axis=0)))


def classifier(x: Any, y: np.ndarray, names: str = "lbfgs newton-cg newton-cholesky", c: float = 1.0) -> Match:
    is_binary, l2 = y.max() == 1, 1 / (c * len(y))
    peers = solvers(linear_model.LogisticRegression, names, C=c) | (glum("binomial", l2) if is_binary else {})
    loss = "logistic" if is_binary else "multinomial"
    return Match(x, y, loss, downslope.LogisticRegression(C=c), peers, lambda _: (0, l2))


def coin_flips(x: Any, random: np.random.Generator) -> np.ndarray:
    return np.asarray(random.random(x.shape[0]) < expit(signal(x, 1, 2, random)[:, 0]), np.int64)


def logistic(x: np.ndarray, random: np.random.Generator) -> Match:
    return classifier(x, coin_flips(x, random))


def classes(x: Any, random: np.random.Generator) -> Match:
    # A full Hessian of thousands of parameters is far slower than the other two.
    names = "lbfgs newton-cg" + " newton-cholesky" * (x.shape[1] <= 128)
    return classifier(x, (signal(x, 10, 2, random) + random.gumbel(size=(x.shape[0], 10))).argmax(axis=1), names)


def ridge(x: np.ndarray, random: np.random.Generator) -> Match:
    peers = solvers(linear_model.Ridge, "cholesky lsqr")
    return Match(x, few_causes(x, random), "squared", downslope.Ridge(), peers, lambda _: (0, 1 / len(x)))


def poisson(x: np.ndarray, random: np.random.Generator) -> Match:
    y, l2 = random.poisson(np.exp(signal(x, 1, 0.7, random)[:, 0].clip(max=8))).astype(x.dtype), 1e-4
    peers = solvers(linear_model.PoissonRegressor, "lbfgs newton-cholesky", alpha=l2) | glum("poisson", l2)
    return Match(x, y, "poisson", downslope.PoissonRegressor(alpha=l2), peers, lambda _: (0, l2))


def few_causes(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return np.asarray(signal(x, 1, 2, random, share=0.2)[:, 0] + random.standard_normal(len(x)), dtype=x.dtype)


def lasso(x: np.ndarray, random: np.random.Generator) -> Match:
    y = few_causes(x, random)
    l1 = float(np.abs((y - y.mean()) @ x).max()) / len(y) / 100
    peers: dict[str, Maker] = {
        "scikit-learn, Gram matrix": partial(linear_model.Lasso, l1, precompute=True, max_iter=100_000),
        "scikit-learn": partial(linear_model.Lasso, l1, max_iter=100_000),
    }
    return Match(x, y, "squared", downslope.Lasso(l1), peers | glum("normal", l1, 1), lambda _: (l1, 0))


def excess(losses: np.ndarray, grid: np.ndarray, chosen: float) -> float:
    return float(losses[np.abs(np.log(grid / chosen)).argmin()] / losses.min() - 1)


def lasso_search(x: np.ndarray, random: np.random.Generator) -> Match:
    peers: dict[str, Maker] = {"scikit-learn": partial(linear_model.LassoCV, max_iter=100_000, n_jobs=-1)}
    if find_spec("glum"):
        from glum import GeneralizedLinearRegressorCV as Search

        peers["glum"] = lambda tol: Search(l1_ratio=1, n_alphas=100, min_alpha_ratio=1e-3, cv=5, gradient_tol=tol)
    y = few_causes(x, random)
    return Match(
        x,
        y,
        "squared",
        downslope.LassoCV(),
        peers,
        lambda f: (f.alpha_, 0),
        lambda f: downslope.Lasso(f.alpha_),
        lambda ours, f: excess(ours.mse_path_.mean(axis=1), ours.alphas_, f.alpha_),
    )


def logistic_search(x: np.ndarray, random: np.random.Generator) -> Match:
    options = {"scoring": "neg_log_loss", "use_legacy_attributes": False, "l1_ratios": [0]}
    return Match(
        x,
        coin_flips(x, random),
        "logistic",
        downslope.LogisticRegressionCV(scoring="neg_log_loss", use_legacy_attributes=False),
        solvers(linear_model.LogisticRegressionCV, "lbfgs newton-cg newton-cholesky", **options),
        lambda fitted: (0, 1 / (fitted.C_ * len(x))),
        lambda fitted: downslope.LogisticRegression(C=fitted.C_),
        lambda ours, fitted: excess(-ours.scores_.mean(axis=(0, 1)), ours.Cs_, fitted.C_),
    )


def power_law(rows: int, columns: int, kind: str, seed: int) -> Any:
    """About 40 entries a row, in columns whose frequencies fall as one over their rank."""
    random, frequencies = np.random.default_rng(seed), np.cumsum(1 / np.arange(10, columns + 10))
    starts = np.append(0, random.poisson(41, rows).cumsum()).astype(np.int32)
    ranks = np.searchsorted(frequencies, random.random(starts[-1]) * frequencies[-1])
    values = random.exponential(size=starts[-1]).astype(np.float32 if kind == "f32" else np.float64) / 9
    x = sparse.csr_matrix((values, random.permutation(columns).astype(np.int32)[ranks], starts), (rows, columns))
    x.sum_duplicates()
    return x


def sparse_logistic(x: Any, random: np.random.Generator) -> Match:
    match = classifier(x, coin_flips(x, random), "lbfgs newton-cg sag saga")
    match.peers.pop("glum", None)
    for name, dual in (("primal", False), ("dual", True)):
        match.peers[f"scikit-learn liblinear {name}"] = partial(LIBLINEAR, dual=dual)
    return match


def sparse_ridge(x: Any, random: np.random.Generator) -> Match:
    y = np.asarray(signal(x, 1, 2, random)[:, 0] + random.standard_normal(x.shape[0]), x.dtype)
    peers = solvers(linear_model.Ridge, "sparse_cg lsqr")
    return Match(x, y, "squared", downslope.Ridge(), peers, lambda _: (0, 1 / len(y)))


def sparse_l1(x: Any, random: np.random.Generator) -> Match:
    y, l1 = coin_flips(x, random), 1 / x.shape[0]
    peers: dict[str, Maker] = {"scikit-learn liblinear": partial(LIBLINEAR, l1_ratio=1)}
    if find_spec("skglm"):
        from skglm import SparseLogisticRegression

        peers["skglm"] = partial(SparseLogisticRegression, l1, max_iter=200)
    return Match(x, y, "logistic", downslope.LogisticRegression(l1_ratio=1), peers, lambda _: (l1, 0))


def fashion() -> Iterator[tuple[str, Match]]:
    """Zalando's Fashion-MNIST, from Debian's package dataset-fashion-mnist."""
    if not FASHION.exists():
        print("dataset-fashion-mnist is not installed, and is skipped")
        return
    pixels, labels = (
        gzip.decompress((FASHION / f"train-{name}-ubyte.gz").read_bytes()) for name in ("images-idx3", "labels-idx1")
    )
    x = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784) / np.float32(255)
    y = np.frombuffer(labels, np.uint8, offset=8).astype(np.int64)
    yield "Fashion-MNIST, shirt or not", classifier(x, (y == 6).astype(np.int64))
    yield "Fashion-MNIST, 10 classes, C=0.01", classifier(x, y, "lbfgs newton-cg", c=0.01)


#: Each model's match, and the rows and columns that it is held on unless others are asked for.
MODELS: dict[str, tuple[Callable[[np.ndarray, np.random.Generator], Match], int, int]] = {
    "ridge": (ridge, 400_000, 256),
    "logistic": (logistic, 400_000, 256),
    "logistic-narrow": (logistic, 3_000_000, 32),
    "poisson": (poisson, 800_000, 128),
    "classes": (classes, 100_000, 512),
    "lasso": (lasso, 100_000, 512),
    "lasso-cv": (lasso_search, 100_000, 512),
    "logistic-cv": (logistic_search, 400_000, 128),
    "sparse-logistic": (sparse_logistic, 500_000, 200_000),
    "sparse-ridge": (sparse_ridge, 500_000, 200_000),
    "sparse-classes": (classes, 100_000, 50_000),
    "sparse-l1": (sparse_l1, 500_000, 200_000),
}
