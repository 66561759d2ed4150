"""Time the `downslope` command against a script using Polars and scikit-learn, as whole processes.

    python benches/files.py [--rows 1000000] [--command target/release/downslope]

It writes a table of 50 features and a target as CSV and as Parquet in a temporary folder, then trains and
predicts from each. It prints the median time and the peak memory, and checks that the results agree. Unix only.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WRITE = """
import sys, numpy as np, polars as pl
random = np.random.default_rng(0)
slopes, rows = random.standard_normal(50), int(sys.argv[1])
with open("data.csv", "wb") as out:
    for first in range(0, rows, 100_000):
        x = random.standard_normal((min(100_000, rows - first), 50)) * 3
        frame = pl.DataFrame(x).with_columns(y=x @ slopes + random.standard_normal(len(x)))
        frame.write_csv(out, include_header=first == 0, float_precision=5)
pl.scan_csv("data.csv").sink_parquet("data.parquet")
"""
TRAIN = """
import json, sys, polars as pl
from sklearn.linear_model import Ridge
frame = getattr(pl, "read_" + sys.argv[1])("data." + sys.argv[1])
model = Ridge(alpha=1e-8, copy_X=False).fit(frame.drop("y").to_numpy(writable=True), frame["y"].to_numpy())
json.dump([model.intercept_, *model.coef_], open("peer.json", "w"))
"""
PREDICT = """
import json, sys, polars as pl
intercept, *slopes = json.load(open("peer.json"))
score = pl.sum_horizontal(pl.col(f"column_{j}") * slope for j, slope in enumerate(slopes)) + intercept
getattr(pl, "scan_" + sys.argv[1])("data." + sys.argv[1]).select(prediction=score).sink_csv("peer.csv")
"""


def run(command: list[str], folder: Path) -> tuple[float, float]:
    """Return the seconds and the peak megabytes of a command."""
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder).pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def check_agreement(folder: Path) -> None:
    model, theirs = (json.loads((folder / name).read_text()) for name in ("model.json", "peer.json"))
    pairs = list(
        zip([model["intercept"], *(column["coefficient"] for column in model["columns"])], theirs, strict=True)
    )
    with open(folder / "ours.csv") as our_lines, open(folder / "peer.csv") as their_lines:
        lines = zip(our_lines, their_lines, strict=True)
        next(lines)
        if any(abs(a - b) > 1e-6 for a, b in pairs) or any(abs(float(a) - float(b)) > 1e-5 for a, b in lines):
            sys.exit("the results differ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--command", type=Path, default=Path("target/release/downslope"))
    options = parser.parse_args()
    ours = str(options.command.resolve())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run([sys.executable, "-c", WRITE, str(options.rows)], folder)
        for kind in ("csv", "parquet"):
            data = f"data.{kind}"
            tasks = {
                "train": ([ours, "train", data, "--target", "y", "-q", "-o", "model.json"], TRAIN),
                "predict": ([ours, "predict", "model.json", data, "-o", "ours.csv"], PREDICT),
            }
            for task, (command, script) in tasks.items():
                pair = (command, [sys.executable, "-c", script, kind])
                rounds = [[run(contestant, folder) for contestant in pair] for _ in range(options.rounds)]
                seconds = [statistics.median(runs[k][0] for runs in rounds) for k in (0, 1)]
                peaks = [max(runs[k][1] for runs in rounds) for k in (0, 1)]
                print(
                    f"{task:8}{kind:8}{(folder / data).stat().st_size / 1e6:6.0f} MB:"
                    f"  downslope {seconds[0]:5.2f} s, {peaks[0]:5.0f} MB"
                    f"  Polars {seconds[1]:5.2f} s, {peaks[1]:5.0f} MB  {seconds[1] / seconds[0]:4.1f}x",
                    flush=True,
                )
            check_agreement(folder)


if __name__ == "__main__":
    main()
