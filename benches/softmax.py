"""Time an iteration of multinomial gradient descent on a GPU, against PyTorch on the same one.

python benches/softmax.py [--rows N] [--columns N] [--classes 3,10,100]
"""

import argparse
from functools import partial
from warnings import catch_warnings

import numpy as np
import torch
from peer_contestants import LEARNING_RATE, SHORT_DESCENT, Contestant, torch_devices
from peers import race

import downslope


def ours(x: np.ndarray, y: np.ndarray, iterations: int) -> np.ndarray:
    model = downslope.LogisticRegression(
        C=np.inf, learning_rate=LEARNING_RATE, max_iter=iterations, tol=0, device="gpu"
    )
    with catch_warnings(action="ignore"):
        model.fit(x, y)
    if model.report_["gpu_passes"] < iterations:
        raise AssertionError("the descent ended early, or left the GPU")
    return model.coef_


def theirs(x: torch.Tensor, y: torch.Tensor, iterations: int) -> np.ndarray:
    slopes = x.new_zeros(int(y.max()) + 1, x.shape[1])
    intercepts, less_one = x.new_zeros(len(slopes)), x.new_full((len(y), 1), -1)
    for _ in range(iterations):
        residuals = torch.addmm(intercepts, x, slopes.T).softmax(1).scatter_add_(1, y[:, None], less_one)
        slopes.addmm_(residuals.T, x, alpha=-LEARNING_RATE / len(y))
        intercepts.sub_(residuals.mean(0), alpha=LEARNING_RATE)
    return np.asarray(slopes.cpu().numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--columns", type=int, default=512)
    parser.add_argument("--classes", default="3,10,100")
    options = parser.parse_args()
    random, device = np.random.default_rng(0), torch_devices()[-1]
    x = random.standard_normal((options.rows, options.columns), np.float32)
    print(f"{downslope.adapters()[0]['name']}, and PyTorch on {device}")
    for classes in map(int, options.classes.split(",")):
        y, extra = random.integers(classes, size=len(x)), 6000 // (classes + 5)
        descents = [
            partial(ours, x, y),
            partial(theirs, torch.from_numpy(x).to(device), torch.from_numpy(y).to(device)),
        ]
        np.testing.assert_allclose(descents[0](SHORT_DESCENT), descents[1](SHORT_DESCENT), rtol=1e-2, atol=1e-9)
        runs = [Contestant("", partial(descend, SHORT_DESCENT + more)) for descend in descents for more in (extra, 0)]
        times = 1e3 * np.reshape(race(runs, rounds=3, budget=10), (2, 2))
        own, peer = (times[:, 0] - times[:, 1]) / extra
        print(f"{classes:5} classes: downslope {own:.2f} ms, PyTorch {peer:.2f} ms, {peer / own:.2f}x")


if __name__ == "__main__":
    main()
