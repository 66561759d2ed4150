"""Time a fit on a local Dask cluster against dask-glm, and measure what a pass costs and sends.

    pip install dask-glm && python benches/cluster.py [--shape 2000000x64] [--workers 2] [--partitions 8]

Both fit unpenalised logistic regression to correlated float64 columns that are already on the workers.
Each of dask-glm's solvers gets the loosest tolerance that comes within 1e-6 of the best objective.
"""

import argparse
import statistics
import time
import warnings
from functools import partial
from types import SimpleNamespace
from typing import Any

import dask.array as da
import numpy as np
from dask_glm import algorithms
from dask_glm.families import Logistic
from distributed import Client, LocalCluster, wait
from peer_models import TOLERANCES, logistic
from peers import CLOSE_ENOUGH, make_problem

import downslope
from downslope._cluster import Cluster


def timed(work: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def traffic(x: Any, y: Any) -> list[tuple[int, int, float]]:
    """Return the bytes of each question of a fit, those of all its answers, and its seconds."""
    questions = []

    class Watched(Cluster):
        def ask(self, request: bytes) -> list[bytes]:
            answers, seconds = timed(partial(super().ask, request))
            questions.append((len(request), sum(map(len, answers)), seconds))
            return list(answers)

    class Estimator(downslope.LogisticRegression):
        def _cluster(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Cluster:
            return Watched(X, y, sample_weight, offset, has_classes=True)

    Estimator(C=np.inf).fit(x, y)
    return questions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shape", default="2000000x64")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--partitions", type=int, default=8)
    parser.add_argument("--patience", type=float, default=30, help="seconds after which a solver gets no stricter try")
    options = parser.parse_args()
    rows, columns = map(int, options.shape.split("x"))
    match = logistic(make_problem(rows, columns, "f64", 7).x, np.random.default_rng(8))

    warnings.simplefilter("ignore", FutureWarning)
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 40}
    with LocalCluster(n_workers=options.workers, **settings) as cluster, Client(cluster) as client:

        def spread(values: np.ndarray) -> Any:
            pieces = np.array_split(values, options.partitions)
            homes = sorted(client.nthreads())
            held = [client.scatter(own, [homes[k % len(homes)]], hash=False) for k, own in enumerate(pieces)]
            whole = da.concatenate(
                [da.from_delayed(f, own.shape, own.dtype) for f, own in zip(held, pieces, strict=True)]
            )
            return wait(whole := whole.persist()) and whole

        # dask-glm takes the intercept as a column, which is made before its clock starts.
        x, with_ones, y = spread(match.x), spread(np.column_stack([match.x, np.ones(rows)])), spread(match.y)
        ours = downslope.LogisticRegression(C=np.inf)
        seconds = statistics.median(timed(lambda: ours.fit(x, y))[1] for _ in range(5))
        best = match.objective(ours, (0, 0))
        print(f"downslope: {seconds:.2f} s, {ours.report_['passes']} passes")
        _, sample, *passes = traffic(x, y)
        print(f"  bytes: {sample[1]:,} of sample; a pass sends {passes[-1][0]:,} a worker, and gets {passes[-1][1]:,}")
        empty = traffic(*(spread(values[: 100 * columns]) for values in (match.x, match.y)))[2:]
        times = [1e3 * statistics.median(question[2] for question in own) for own in (passes, empty)]
        print(f"  a pass takes {times[0]:.1f} ms, and {times[1]:.1f} ms over next to no rows")

        solvers = {
            "newton": algorithms.newton,
            "lbfgs": partial(algorithms.lbfgs, regularizer=None),
            "admm": lambda *data, tol, **rest: algorithms.admm(*data, lamduh=0, abstol=tol, reltol=tol, **rest),
        }
        for name, solve in solvers.items():
            for tolerance in TOLERANCES:
                theta, theirs = timed(partial(solve, with_ones, y, family=Logistic, tol=tolerance, max_iter=100))
                theta = np.asarray(theta)
                distance = match.objective(SimpleNamespace(coef_=theta[:-1], intercept_=theta[-1]), (0, 0)) / best - 1
                if distance <= CLOSE_ENOUGH or theirs > options.patience:
                    break
            print(
                f"dask-glm {name}, tol {tolerance:g}: {theirs:.2f} s, {theirs / seconds:.1f}x, J {distance:+.0e}",
                flush=True,
            )


if __name__ == "__main__":
    main()
