"""Every figure that has a goal on a GPU, beside that goal. PyTorch, if it is installed, runs on the same card.

python benches/gpu.py [--size MIB] [--classes 10,100,1000] [--device gpu:N]
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any
from warnings import catch_warnings

import numpy as np
from peer_contestants import LEARNING_RATE, SHORT_DESCENT, Contestant, fitted, torch_devices, torch_normal_equations
from peers import CLOSE_ENOUGH, make_problem, objective, race

import downslope

#: A figure's name, its value, its goal, and the times behind it.
Figure = tuple[str, float, float, str]

FIT_COLUMNS = (32, 256, 2048)
CLASS_COLUMNS = 512
#: The iterations of a timed descent times its classes. That is a second or less on a large card.
DESCENT_WORK = 6000


def ours(x: downslope.DeviceMatrix, y: np.ndarray, iterations: int) -> np.ndarray:
    model = downslope.LogisticRegression(
        C=np.inf, learning_rate=LEARNING_RATE, max_iter=iterations, tol=0, device="gpu"
    )
    with catch_warnings(action="ignore"):
        model.fit(x, y)
    if model.report_["gpu_passes"] < iterations:
        raise AssertionError("the descent ended early, or left the GPU")
    return model.coef_


def theirs(x: Any, y: Any, iterations: int) -> np.ndarray:
    import torch

    slopes = x.new_zeros(int(y.max()) + 1, x.shape[1])
    intercepts, less_one = x.new_zeros(len(slopes)), x.new_full((len(y), 1), -1)
    for _ in range(iterations):
        residuals = torch.addmm(intercepts, x, slopes.T).softmax(1).scatter_add_(1, y[:, None], less_one)
        slopes.addmm_(residuals.T, x, alpha=-LEARNING_RATE / len(y))
        intercepts.sub_(residuals.mean(0), alpha=LEARNING_RATE)
    return np.asarray(slopes.cpu().numpy())


def milliseconds(*seconds: float) -> str:
    return " against ".join(f"{1e3 * own:.2f} ms" for own in seconds)


def own_figures(options: argparse.Namespace) -> Iterator[Figure]:
    """Yield what ``downslope bench`` measures: the card against its own limits, and against the CPU."""
    command = [sys.executable, "-m", "downslope", "bench", "--json", "--device", options.device]

    def bench(*arguments: str) -> Any:
        return json.loads(subprocess.run([*command, *arguments], stdout=subprocess.PIPE, check=True).stdout)

    passes = bench("--jobs", "iteration", "--size", str(4 * options.size), "--columns", "8,32,256,2048,4099,8192,16384")
    for shape in passes["shapes"]:
        timing, where = shape["gpu"][0], f"{shape['columns']} columns"
        reached = timing["bytes_per_second"] / timing["read_bytes_per_second"]
        yield f"A pass, of read bandwidth, {where}", reached, 0.85, milliseconds(timing["seconds_per_iteration"])
        reached = timing["upload_bytes_per_second"] / passes["copy_bytes_per_second"]
        yield f"Upload, of a pinned copy, {where}", reached, 0.8, f"{timing['upload_bytes_per_second'] / 1e9:.1f} GB/s"
    jobs = bench("--jobs", "fit", "--size", str(options.size), "--columns", "256")["jobs"]
    logistic = next(job for job in jobs if job["job"] == "logistic")
    for where, field, goal in (
        ("from host memory", "from_host_seconds", 2),
        ("on resident data", "resident_seconds", 10),
    ):
        own, cpu = logistic["gpu"][field], logistic["cpu_seconds"]
        yield f"Logistic {where}, over the CPU", cpu / own, goal, milliseconds(own, cpu)


def least_squares(options: argparse.Namespace, device: str) -> Iterator[Figure]:
    for columns in FIT_COLUMNS:
        problem = make_problem(max((options.size << 18) // columns, 2 * columns), columns, "f32", seed=7)
        runs = [
            Contestant("downslope", partial(fitted, downslope.LinearRegression(device=options.device), problem)),
            Contestant("PyTorch", partial(torch_normal_equations, problem, device)),
        ]
        own, peer = (objective(problem, contestant.run()) for contestant in runs)
        if own > peer * (1 + CLOSE_ENOUGH):
            raise AssertionError(f"the fit of {columns} columns is further from the optimum than PyTorch's")
        own, peer = race(runs, rounds=5, budget=5)
        yield f"Least squares from host memory, over PyTorch, {columns} columns", peer / own, 3, milliseconds(own, peer)


def many_classes(options: argparse.Namespace, device: str) -> Iterator[Figure]:
    import torch

    random = np.random.default_rng(0)
    x = random.standard_normal(((options.size << 19) // CLASS_COLUMNS, CLASS_COLUMNS), np.float32)
    resident, tensor = downslope.to_device(x, options.device, copy=False), torch.from_numpy(x).to(device)
    for classes in map(int, options.classes.split(",")):
        y, extra = random.permutation(len(x)) % classes, max(options.work // (classes + 5), 1)
        descents = [partial(ours, resident, y), partial(theirs, tensor, torch.from_numpy(y).to(device))]
        np.testing.assert_allclose(descents[0](SHORT_DESCENT), descents[1](SHORT_DESCENT), rtol=1e-2, atol=1e-9)
        runs = [Contestant("", partial(descend, SHORT_DESCENT + more)) for descend in descents for more in (extra, 0)]
        times = np.reshape(race(runs, rounds=3, budget=10), (2, 2))
        own, peer = (times[:, 0] - times[:, 1]) / extra
        yield f"An iteration, over PyTorch in f32, {classes} classes", peer / own, 2, milliseconds(own, peer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--size", type=int, default=512, help="MiB of X in a fit; passes take 4 and classes 2 times that"
    )
    parser.add_argument("--classes", default="10,100,1000")
    parser.add_argument("--work", type=int, default=DESCENT_WORK, help="about the iterations times the classes")
    parser.add_argument("--device", default="gpu")
    options = parser.parse_args()
    placement = downslope.to_device(np.zeros((1, 1), np.float32), options.device).placement
    device = (torch_devices() or [""])[-1]
    print(f"{placement['name']}, and PyTorch on {device}" if device else f"{placement['name']}; PyTorch is missing")
    groups = [
        own_figures(options),
        *([least_squares(options, device), many_classes(options, device)] if device else []),
    ]
    for group in groups:
        for name, value, goal, times in group:
            print(f"{name:64}{value:6.2f}  goal {goal:<5}{'met' if value >= goal else 'missed':8}{times}", flush=True)


if __name__ == "__main__":
    main()
