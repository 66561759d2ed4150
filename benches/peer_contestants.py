"""The contestants of `peers.py`, each written as someone who cares about speed would write it."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import downslope

# Small enough to be stable on every problem, and to leave each far from converged.
LEARNING_RATE = 1e-3
SHORT_DESCENT = 2


@dataclass
class Problem:
    x: np.ndarray
    y: np.ndarray

    def first_iterates(self) -> np.ndarray:
        return numpy_descent(self, SHORT_DESCENT)


@dataclass
class Contestant:
    name: str
    run: Callable[[], Any]
    """A least-squares fit or a descent returns the slopes, then the intercept."""


def missing_peers() -> list[str]:
    return [name for name in ("glum", "torch") if not find_spec(name)]


def has_hardware_gpu() -> bool:
    return any(gpu["kind"] != "software" for gpu in downslope.adapters())


def torch_devices() -> list[str]:
    if not find_spec("torch"):
        return []
    import torch

    return ["cpu"] + ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.backends.mps.is_available()


def fitted(estimator: Any, problem: Problem) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        estimator.fit(problem.x, problem.y)
    return np.append(estimator.coef_, estimator.intercept_)


def numpy_normal_equations(problem: Problem) -> np.ndarray:
    """No centred copy is made: the means come off the Gram matrix afterwards."""
    x, y = problem.x, problem.y
    y_mean = y.mean(dtype=np.float64)
    means = (np.ones_like(y) @ x).astype(np.float64) / len(y)
    gram = x.T @ x - len(y) * np.outer(means, means)
    slopes = np.linalg.solve(gram, x.T @ (y - y.dtype.type(y_mean)))
    return np.append(slopes, y_mean - means @ slopes)


def numpy_descent(problem: Problem, iterations: int) -> np.ndarray:
    x, y = problem.x, problem.y
    slopes, intercept = np.zeros(x.shape[1], x.dtype), 0.0
    for _ in range(iterations):
        residuals = x @ slopes
        residuals -= y
        residuals += intercept
        slopes -= LEARNING_RATE / len(y) * (x.T @ residuals)
        intercept -= LEARNING_RATE * float(residuals.mean())
    return np.append(slopes, intercept)


def on_torch(problem: Problem, device: str) -> tuple[Any, Any]:
    import torch

    return torch.from_numpy(problem.x).to(device), torch.from_numpy(problem.y).to(device)


def torch_normal_equations(problem: Problem, device: str) -> np.ndarray:
    import torch

    x, y = on_torch(problem, device)
    wide = torch.float32 if device == "mps" else torch.float64
    means, y_mean = x.mean(0).to(wide), y.mean()
    gram = (x.T @ x).to(wide) - len(y) * torch.outer(means, means)
    slopes = torch.linalg.solve(gram, (x.T @ (y - y_mean)).to(wide))
    return np.append(slopes.cpu().numpy(), float(y_mean - means @ slopes))


def torch_lbfgs(problem: Problem, device: str, iterations: int) -> np.ndarray:
    import torch

    x, y = on_torch(problem, device)
    theta = torch.zeros(x.shape[1] + 1, dtype=x.dtype, device=device)
    optimiser = torch.optim.LBFGS([theta], max_iter=iterations, history_size=20, tolerance_grad=0, tolerance_change=0)

    def closure() -> Any:
        residuals = x @ theta[:-1] + theta[-1] - y
        theta.grad = torch.cat([x.T @ residuals, residuals.sum()[None]]) / len(y)
        return residuals @ residuals / len(y) / 2

    optimiser.step(closure)
    return np.asarray(theta.cpu().numpy())


def torch_descent(problem: Problem, device: str, iterations: int) -> np.ndarray:
    import torch

    x, y = on_torch(problem, device)
    slopes, intercept = (torch.zeros(size, dtype=x.dtype, device=device) for size in (x.shape[1], 1))
    for _ in range(iterations):
        residuals = torch.addmv(intercept - y, x, slopes)
        slopes.addmv_(x.T, residuals, alpha=-LEARNING_RATE / len(y))
        intercept.sub_(residuals.mean(), alpha=LEARNING_RATE)
    return np.append(slopes.cpu().numpy(), float(intercept))


def downslope_descent(problem: Problem, device: str, iterations: int) -> np.ndarray:
    estimator = downslope.LinearRegression(learning_rate=LEARNING_RATE, max_iter=iterations, tol=0, device=device)
    parameters = fitted(estimator, problem)
    if estimator.n_iter_ != iterations or (device == "gpu" and estimator.report_["gpu_passes"] < iterations):
        raise AssertionError(f"the descent ended early, or left the GPU: {estimator.report_['stop']}")
    return parameters


def fitters(problem: Problem, everyone: bool) -> Iterator[list[Contestant]]:
    """Yield each contestant's settings, from the loosest to the strictest. downslope comes first."""

    def estimator(name: str, model: Any) -> Contestant:
        return Contestant(name, partial(fitted, model, problem))

    yield [estimator("downslope", downslope.LinearRegression())]
    if has_hardware_gpu():
        yield [estimator("downslope, device gpu", downslope.LinearRegression(device="gpu"))]
    yield [Contestant("NumPy normal equations", partial(numpy_normal_equations, problem))]
    yield [estimator("scikit-learn Ridge", linear_model.Ridge(alpha=1e-8, solver="cholesky"))]
    for device in torch_devices():
        if device != "mps" or problem.x.dtype == np.float32:
            yield [Contestant(f"PyTorch normal equations, {device}", partial(torch_normal_equations, problem, device))]
        if everyone and device == "cuda":
            limits = (25, 50, 100, 200, 400)
            yield [Contestant(f"PyTorch L-BFGS, {device}", partial(torch_lbfgs, problem, device, n)) for n in limits]
    if everyone:
        yield [estimator("scikit-learn LinearRegression", linear_model.LinearRegression())]
    if everyone and find_spec("glum"):
        from glum import GeneralizedLinearRegressor

        tolerances = (1e-2, 1e-4, 1e-6)
        yield [estimator("glum", GeneralizedLinearRegressor(alpha=0, gradient_tol=tol)) for tol in tolerances]


def iterators(problem: Problem) -> Iterator[tuple[Contestant, Contestant, int]]:
    """Yield a long and a short descent of each contestant, and the iterations between them."""
    descents: list[tuple[str, Callable[[int], np.ndarray], int]] = [
        ("downslope, cpu", partial(downslope_descent, problem, "cpu"), 20),
        ("NumPy, two products", partial(numpy_descent, problem), 8),
    ]
    if has_hardware_gpu():
        descents.append(("downslope, gpu", partial(downslope_descent, problem, "gpu"), 1000))
    for device in torch_devices():
        if device != "mps" or problem.x.dtype == np.float32:
            iterations = 8 if device == "cpu" else 1000
            descents.append((f"PyTorch, two products, {device}", partial(torch_descent, problem, device), iterations))
    for name, descend, iterations in descents:
        long, short = (Contestant(name, partial(descend, SHORT_DESCENT + extra)) for extra in (iterations, 0))
        yield long, short, iterations


def predictors(problem: Problem) -> list[Contestant]:
    ours, theirs = downslope.LinearRegression().fit(problem.x, problem.y), linear_model.LinearRegression()
    theirs.coef_, theirs.intercept_ = ours.coef_.astype(problem.x.dtype), ours.intercept_
    theirs.n_features_in_ = ours.n_features_in_
    models = {"downslope": ours, "scikit-learn": theirs}
    return [Contestant(name, partial(model.predict, problem.x)) for name, model in models.items()]
