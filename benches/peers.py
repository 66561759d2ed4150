"""Time downslope against NumPy, scikit-learn, glum and PyTorch, per iteration and per fit.

    python benches/peers.py [--size MIB] [--columns 32,256] [--kinds f32,f64] [--json FILE] [--chart FILE]
    python benches/peers.py --tasks models [--models logistic,lasso,fashion] [--shape 5000x40]

Contestants take turns on the same arrays, and the median counts. A fit is timed from the array in host
memory to the fitted model. downslope runs at its defaults. A peer counts only if it comes within 1e-6 of
the best objective, and an iterative one gets the loosest tolerance that does.
"""

import argparse
import json
import statistics
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
from peer_chart import draw
from peer_contestants import Contestant, Problem, fitters, has_hardware_gpu, iterators, missing_peers, predictors
from peer_models import MODELS, TOLERANCES, Match, fashion, power_law
from sklearn.base import clone

import downslope

KINDS = ("f32", "f64", "column-major", "heavy-tailed", "weighted")
CLOSE_ENOUGH = 1e-6


@dataclass
class Result:
    task: str
    problem: str
    contestant: str
    seconds: float
    distance: float | None = None

    def counts(self) -> bool:
        return self.distance is None or self.distance <= CLOSE_ENOUGH


def make_problem(rows: int, columns: int, kind: str, seed: int) -> Problem:
    """Correlated columns, with singular values over a range of 30, and a noisy linear target."""
    dtype = np.dtype(np.float64 if kind == "f64" else np.float32)
    random = np.random.default_rng(seed)
    rotation = np.linalg.qr(random.standard_normal((columns, columns)))[0]
    mixing = (np.geomspace(1, 1 / 30, columns)[:, None] * rotation).astype(dtype)
    centres = (0.1 * random.standard_normal(columns)).astype(dtype)
    x = np.empty((rows, columns), dtype, order="F" if kind == "column-major" else "C")
    for block in np.array_split(x, 64):
        tails = np.sqrt(3 / random.chisquare(3, (len(block), 1))).astype(dtype) if kind == "heavy-tailed" else 1
        block[:] = random.standard_normal(block.shape, np.float32) @ mixing * tails + centres
    signal = x @ random.standard_normal(columns).astype(dtype)
    return Problem(x, (signal + 0.5 * signal.std() * random.standard_normal(rows) + 1).astype(dtype))


def objective(problem: Problem, parameters: np.ndarray) -> float:
    """Half the mean squared error, in float64."""
    blocks = zip(np.array_split(problem.x, 256), np.array_split(problem.y, 256), strict=True)
    slopes, intercept = parameters[:-1].astype(np.float64), float(parameters[-1])
    return sum(float(np.sum((x @ slopes + intercept - y) ** 2)) for x, y in blocks) / len(problem.y) / 2


def race(contestants: list[Contestant], rounds: int, budget: float) -> list[float]:
    """Return each one's median time. One that has used its `budget` of seconds sits out later rounds."""
    times: list[list[float]] = [[] for _ in contestants]
    for _ in range(rounds):
        for contestant, seconds in zip(contestants, times, strict=True):
            if sum(seconds) < budget:
                # BLAS and OpenMP threads spin after their work, and would slow whoever runs next.
                time.sleep(0.15)
                started, calls = time.perf_counter(), 0
                while (elapsed := time.perf_counter() - started) < 0.02 or not calls:
                    contestant.run()
                    calls += 1
                seconds.append(elapsed / calls)
    return [statistics.median(seconds) for seconds in times]


def time_fits(name: str, problem: Problem, options: argparse.Namespace) -> list[Result]:
    entered: list[Contestant] = []
    objectives: list[float] = []
    for settings in fitters(problem, options.all):
        for contestant in settings:
            reached = objective(problem, contestant.run())
            if reached <= min([reached, *objectives]) * (1 + CLOSE_ENOUGH):
                break
        entered.append(contestant)
        objectives.append(reached if np.isfinite(reached) else np.inf)
    times = race(entered, options.rounds, budget=2.0)
    distances = [reached / min(objectives) - 1 for reached in objectives]
    return [Result("fit", name, *row) for row in zip((c.name for c in entered), times, distances, strict=True)]


def time_match(name: str, match: Match, options: argparse.Namespace) -> list[Result]:
    """Time each peer at the loosest tolerance that counts. One that is already far too slow gets no stricter one."""
    optimum = match.objective(match.fit(match.ours), match.penalty(match.ours))

    def distance(fitted: object) -> float:
        penalty = match.penalty(fitted)
        best = match.objective(match.fit(match.refit(fitted)), penalty) if match.refit else optimum
        # A search must also choose well: within 1e-4 of the lowest held-out loss.
        return max(match.objective(fitted, penalty) / best - 1, match.regret(match.ours, fitted) / 100 or -1)

    entered, distances = [Contestant("downslope", partial(match.fit, match.ours))], [distance(match.ours)]
    for device in ("cpu", "gpu") if has_hardware_gpu() else ():
        placed = clone(match.ours).set_params(device=device)
        entered.append(Contestant(f"downslope, device {device}", partial(match.fit, placed)))
        distances.append(distance(match.fit(placed)))
    slow: dict[str, float] = {}
    quickest = np.inf
    for peer, make in match.peers.items():
        for tolerance in TOLERANCES:
            started = time.perf_counter()
            fitted = match.fit(make(tol=tolerance))
            seconds, reached = time.perf_counter() - started, distance(fitted)
            if reached <= CLOSE_ENOUGH or seconds > min(options.patience, 5 * quickest + 1):
                break
        quickest = min(quickest, seconds if reached <= CLOSE_ENOUGH else np.inf)
        entered.append(Contestant(f"{peer}, tol {tolerance:g}", partial(match.fit, make(tol=tolerance))))
        distances.append(reached)
        if seconds > 4:
            slow[entered[-1].name] = seconds
    quick = [contestant for contestant in entered if contestant.name not in slow]
    times = slow | dict(zip((c.name for c in quick), race(quick, options.rounds, budget=3.0), strict=True))
    return [
        Result("fit", name, c.name, times[c.name], d - min(distances)) for c, d in zip(entered, distances, strict=True)
    ]


def matches(kind: str, options: argparse.Namespace) -> Iterator[tuple[str, Match]]:
    for model in options.models.split(","):
        if model == "fashion":
            yield from fashion()
            continue
        make, *shape = MODELS[model]
        rows, columns = map(int, options.shape.split("x")) if options.shape else shape
        size = (rows, columns, kind, options.seed)
        x = power_law(*size) if model.startswith("sparse") else make_problem(*size).x
        match = make(x, random := np.random.default_rng(options.seed + 1))
        if kind == "weighted":
            weights = random.exponential(size=rows)
            match.weights = (weights / weights.mean()).astype(x.dtype)
        if not options.all:
            slow = ("sag", "saga", "primal", "glum") if "cv" in model or "sparse" in model else ()
            match.peers = {name: peer for name, peer in match.peers.items() if not name.endswith(slow)}
        yield f"{model}, {rows:,} x {columns:,}, {kind}", match


def measurements(kind: str, options: argparse.Namespace) -> Iterator[list[Result]]:
    measures = {"iteration": time_iterations, "fit": time_fits, "predict": time_predictions}
    tasks = [measures[task] for task in options.tasks.split(",") if task != "models"]
    for columns in map(int, options.columns.split(",") if tasks else ()):
        rows = max(int(options.size * 2**20) // (columns * (8 if kind == "f64" else 4)), 2)
        problem = make_problem(rows, columns, kind, options.seed)
        yield from (measure(f"{rows:,} x {columns:,}, {kind}", problem, options) for measure in tasks)
    if "models" in options.tasks:
        yield from (time_match(name, match, options) for name, match in matches(kind, options))


def time_iterations(name: str, problem: Problem, options: argparse.Namespace) -> list[Result]:
    """Time an iteration as the difference between a long descent and a short one, which removes the set-up."""
    results = []
    for long, short, iterations in iterators(problem):
        if not np.allclose(short.run(), problem.first_iterates(), rtol=1e-2, atol=1e-7):
            raise AssertionError(f"{short.name} does not follow the formula")
        slow, fast = race([long, short], options.rounds, budget=2.0)
        results.append(Result("iteration", name, long.name, (slow - fast) / iterations))
    return results


def time_predictions(name: str, problem: Problem, options: argparse.Namespace) -> list[Result]:
    ours, theirs = contestants = predictors(problem)
    if not np.allclose(ours.run(), theirs.run(), atol=1e-3):
        raise AssertionError("the predictions differ")
    times = race(contestants, options.rounds, budget=2.0)
    return [Result("predict", name, c.name, seconds) for c, seconds in zip(contestants, times, strict=True)]


def show(results: list[Result]) -> None:
    ours = next(result.seconds for result in results if result.contestant.startswith("downslope"))
    print(f"\n{results[0].task}: {results[0].problem}")
    for result in sorted(results, key=lambda result: result.seconds):
        distance = "" if result.distance is None else f"  J + {result.distance:.0e}"
        verdict = "" if result.counts() else "  (too far to count)"
        line = (
            f"  {result.contestant:42}{1e3 * result.seconds:11.3f} ms{result.seconds / ours:8.2f}x{distance}{verdict}"
        )
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=float, default=512, help="MiB of X (default 512)")
    parser.add_argument("--columns", default="32,256,2048")
    parser.add_argument("--kinds", default="f32", help=f"any of {','.join(KINDS)}; the last is for the models")
    parser.add_argument("--tasks", default="iteration,fit", help="any of iteration,fit,predict,models")
    parser.add_argument("--models", default=",".join([*MODELS, "fashion"]), help="any of %(default)s")
    parser.add_argument("--shape", help="ROWSxCOLUMNS for the models, in place of each one's own")
    parser.add_argument("--patience", type=float, default=60, help="seconds after which a peer gets no stricter try")
    parser.add_argument("--fastest", dest="all", action="store_false", help="skip the peers that are never the fastest")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, default=Path("peers.json"))
    parser.add_argument("--chart", type=Path, default=Path("peers.svg"))
    options = parser.parse_args()
    if unknown := set(options.kinds.split(",")) - set(KINDS):
        parser.error(f"unknown kinds: {', '.join(unknown)}")

    print("GPUs:", ", ".join(f"{gpu['name']} ({gpu['kind']})" for gpu in downslope.adapters()) or "none")
    for peer in missing_peers():
        print(f"{peer} is not installed, and is skipped")
    results: list[Result] = []
    for kind in options.kinds.split(","):
        for measured in measurements(kind, options):
            show(measured)
            results += measured
    options.json.write_text(json.dumps([asdict(result) for result in results], indent=1) + "\n")
    if bars := [(r.problem, r.contestant, r.seconds) for r in results if r.task == "fit" and r.counts()]:
        options.chart.write_text(draw(bars), encoding="utf-8")


if __name__ == "__main__":
    main()
